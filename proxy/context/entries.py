"""Building what the log keeps of a call: before it is sent, and after it ends."""

import hashlib
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from blake3 import blake3
from msgspec import msgpack
from msgspec.structs import replace

from ctxfold.policies import ENGINE_VERSION
from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.instructions import without_instructions
from ctxfold.policies.conversation.message import Message
from ctxfold.policies.formats.envelope import Envelope
from ctxfold.policies.formats.request import OWN_FIELD, Request
from ctxfold.policies.formats.usage import Usage
from ctxfold.policies.planning.plan import Plan, body_of
from ctxfold.policies.profile.profile import SOURCE_PREFIX
from ctxfold.policies.state.extras import Extras
from ctxfold.policies.state.state import State
from ctxfold.policies.text.json import unescaped
from ctxfold.proxy.context.incoming import Incoming
from ctxfold.proxy.context.inputs import PlanInputs
from ctxfold.proxy.context.served import ServedHistory
from ctxfold.storage.database import storable
from ctxfold.storage.manifest import Body, Manifest, add_body
from ctxfold.storage.pieces import Bundle, Chain
from ctxfold.storage.rows import NewRow, OutcomeRow
from ctxfold.storage.state_pieces import add_state
from ctxfold.storage.states import LABEL_PREFIX, StateRow
from ctxfold.storage.writer import Entry, Outcome, Start

_PREVIEW_CHARS = 160
_UNMANAGED = {
    "bypassed": "bypass",
    "shadowed": "shadow",
    "relayed": "increment",
    **dict.fromkeys(("carried", "unplanned"), "planning_failed"),
}


class StoredChain(NamedTuple):
    """The first `end` messages of a history are in the log, as of `epoch`."""

    end: int
    epoch: int
    chain: Chain


class _Hashed(NamedTuple):
    """SHA-256 has read a body up to the end of `end` messages. `lead` stands for all its other bytes so far."""

    end: int
    lead: bytes
    hasher: Any


@dataclass(slots=True)
class Prepared:
    """A prompt that is ready to be logged and sent."""

    incoming: Incoming
    inputs: PlanInputs
    plan: Plan | None
    body: bytes
    entry: Start
    manifest: Manifest
    is_logged: bool = True

    @property
    def row(self) -> NewRow:
        return self.entry.request

    @property
    def unmanaged(self) -> str:
        """Why the policy's folding did not apply, if it did not."""
        reason = _UNMANAGED.get(self.row["action"], "")
        return reason or ("" if self.incoming.policy.strategies else "passthrough")

    @property
    def is_all_text(self) -> bool:
        """Whether the upstream's count of it says how that upstream counts text."""
        request, history = self.incoming.request, self.inputs.history
        is_followed = self.plan and not self.incoming.policy.shadow
        sent = (history.messages[at] for at, _ in self.plan.parts) if self.plan and is_followed else history.messages
        return not (request.is_increment or request.has_hosted_tools or any(message.attachments for message in sent))


def new_request_id() -> str:
    """Starts with the time, so that the index on ids grows at its end."""
    return f"{time.time_ns() // 1_000_000:011x}{secrets.token_hex(5)}"


def prepare(incoming: Incoming, inputs: PlanInputs, planned: Plan | None, reason: str, attempt: int) -> Prepared:
    """Without a plan, the request goes out as it came, for `reason`."""
    request, history, found = incoming.request, inputs.history, inputs.found
    request_id, bundle = new_request_id(), Bundle()
    received = _received(bundle, request, inputs.received)
    followed = None if incoming.policy.shadow else planned
    body, sent = _outgoing(bundle, request, history, followed)
    planned_sha256 = (sent or received).sha256
    if planned and not followed:
        planned_sha256 = hashlib.sha256(body_of(request, history, planned)).digest()
    previous = add_state(bundle, found.state) if found.piece is None else found.piece
    state_rows = _new_states(bundle, inputs, planned, request_id)
    state, *shared = [row["piece"] for row in state_rows] or [previous]
    manifest = Manifest(
        id=request_id,
        engine=ENGINE_VERSION,
        reason=planned.reason if planned else reason,
        history=_chain(bundle, history, inputs.epoch),
        received=received,
        received_chain=None if history is inputs.received else _chain(bundle, inputs.received, inputs.epoch),
        sent=sent,
        planned_sha256=planned_sha256,
        policy=bundle.add(incoming.policy.text),
        # The row has the time. The rest rarely changes, so requests share the piece.
        extras=bundle.add(msgpack.encode(replace(inputs.extras, now=0))),
        previous=previous,
        state=state,
        also=tuple(shared),
        fresh=len(history) - min(found.logged, len(history) - 1),
        quotes=_quotes(inputs.extras, found.state) if incoming.scope.user else (),
    )
    row = _row(incoming, inputs, planned, request_id, attempt, manifest.add_to(bundle))
    return Prepared(incoming, inputs, planned, body, Entry(inputs.epoch, row, bundle, state_rows), manifest)


def outcome(
    entry: Start,
    status: int,
    error: str | None,
    reply: bytes | None,
    usage: Usage,
    times_ms: tuple[float | None, float],
    keeps: Iterable[bytes] = (),
) -> Outcome:
    """`keeps` are other pieces, which live as long as the reply does."""
    request_id, bundle = entry.request["id"], Bundle()
    refs = [bundle.add(piece) for piece in keeps]
    row: OutcomeRow = {
        "request": request_id,
        "status": status,
        "error": error and storable(error),
        "reply": bundle.add(b"%s\n%s" % (request_id.encode(), reply), refs) if reply is not None else None,
        "first_token_ms": times_ms[0],
        "total_ms": times_ms[1],
        "prompt_tokens": usage.prompt_tokens,
        "cached_tokens": usage.cached_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "completion_tokens": usage.completion_tokens,
    }
    return Entry(entry.epoch, row, bundle)


def _received(bundle: Bundle, request: Request, received: ServedHistory) -> Body:
    if request.is_respelled:
        return add_body(bundle, Envelope(request.body, (b",",), b""), [], hashlib.sha256(request.body).digest())
    whole: list[bytes | tuple[int, int]] = [*request.system, (0, len(request.conversation))]
    return add_body(bundle, request.envelope, whole, _received_sha256(request, received), len(request.system))


def _received_sha256(request: Request, received: ServedHistory) -> bytes:
    """Goes on from the previous request's hash, when the bytes in front of the new messages are the same."""
    body, gaps = memoryview(request.body), request.envelope.gaps
    if not received.messages or len(gaps) > 1:
        return hashlib.sha256(body).digest()
    lead = blake3(body[: request.offset(0)]).digest() + gaps[0]
    known = received.progress.furthest(_Hashed, len(received), _Hashed(0, b"", None))
    hasher, start = (known.hasher.copy(), request.offset(known.end)) if known.lead == lead else (hashlib.sha256(), 0)
    hasher.update(body[start : request.offset(len(received))])
    received.progress.put(_Hashed, _Hashed(len(received), lead, hasher.copy()))
    hasher.update(request.envelope.tail)
    return hasher.digest()


def _outgoing(bundle: Bundle, request: Request, history: History, planned: Plan | None) -> tuple[bytes, Body | None]:
    """The body to send, and how to rebuild it unless it is the one that was received."""
    if planned:
        body = body_of(request, history, planned)
        if body is request.body:
            return body, None
        parts = [*request.system, *(rewritten or (at, at + 1) for at, rewritten in planned.parts)]
        return body, add_body(
            bundle, request.outgoing_envelope(), parts, hashlib.sha256(body).digest(), len(request.system)
        )
    if OWN_FIELD not in request.fields:
        return request.body, None
    envelope, messages = request.outgoing_envelope(), [*request.system, *map(bytes, request.conversation)]
    body = envelope.around(messages)
    return body, add_body(bundle, envelope, messages, hashlib.sha256(body).digest(), len(request.system))


def _new_states(bundle: Bundle, inputs: PlanInputs, planned: Plan | None, request_id: str) -> list[StateRow]:
    """The rows that put the plan's state, and then its shared fold, under their nodes."""
    found, history = inputs.found, inputs.history
    states = planned.states_to_store(history, found.state) if planned else []
    if not states and found.piece is None:
        states = [(history.nodes[-1], found.state)]
    generation = found.generation + 1
    return [
        StateRow(key=inputs.state_key(node), generation=generation, piece=add_state(bundle, state), request=request_id)
        for node, state in states
    ]


def _chain(bundle: Bundle, history: ServedHistory, epoch: int) -> Chain:
    none = StoredChain(0, epoch, Chain())
    stored = history.progress.furthest(StoredChain, len(history), none)
    stored = stored if stored.epoch == epoch else none
    return bundle.extend(stored.chain, (message.raw for message in history.messages[stored.end :]))


def _quotes(extras: Extras, previous: State) -> tuple[bytes, ...]:
    sources = {line.source for lines in (extras.profile, *(block.lines for block in previous.blocks)) for line in lines}
    return tuple(bytes.fromhex(s.removeprefix(SOURCE_PREFIX)) for s in sorted(sources) if s.startswith(SOURCE_PREFIX))


def _row(
    incoming: Incoming, inputs: PlanInputs, planned: Plan | None, request_id: str, attempt: int, manifest: bytes
) -> NewRow:
    history = inputs.history
    tokens = _token_counts(incoming, inputs, None if incoming.policy.shadow else planned)
    return {
        "id": request_id,
        "at": inputs.extras.now,
        "kind": inputs.kind,
        "format": history.format.name,
        "manifest": manifest,
        "tenant": incoming.scope.tenant,
        "session": incoming.scope.session or inputs.found.label or LABEL_PREFIX + request_id[-10:],
        "user": incoming.scope.user,
        "model": storable(incoming.model),
        "policy": incoming.policy.name,
        "action": _action(incoming, planned),
        "attempt": attempt,
        "turn": history.turn,
        "step": sum(message.role == "assistant" for message in history.messages[history.opening_of(history.turn) :]),
        "tokens_in": tokens.received,
        "tokens_sent": tokens.sent,
        "tokens_fixed": tokens.fixed,
        "reused_in": tokens.reused_received,
        "reused_sent": tokens.reused_sent,
        "budget": planned.budget or None if planned else None,
        "window": inputs.extras.window,
        "plan_ms": incoming.elapsed_ms(),
        "preview": storable(_preview(history.messages[-1])) if history.messages else "",
        "leaf": inputs.leaf_key(history.nodes[-1] if history.nodes else history.root),
    }


def _preview(message: Message) -> str:
    text = message.text[slice(*without_instructions(message))] or message.text
    start = unescaped(text[: 6 * _PREVIEW_CHARS]) if message.is_result else text
    return start[:_PREVIEW_CHARS] or " ".join(f"[{kind}]" for kind in message.attachments[:5])


def _action(incoming: Incoming, planned: Plan | None) -> str:
    if planned is None:
        return "bypassed" if incoming.bypass else "unplanned"
    return "shadowed" if incoming.policy.shadow else planned.action


class _TokenCounts(NamedTuple):
    received: int
    sent: int
    fixed: int
    reused_received: int
    reused_sent: int


def _token_counts(incoming: Incoming, inputs: PlanInputs, followed: Plan | None) -> _TokenCounts:
    """`reused_*` is the start that the conversation's previous request had too: what a cache could serve."""
    history, found = inputs.history, inputs.found
    fixed = incoming.request.fixed_tokens(history.encoding)
    tokens_in = fixed + history.tokens()
    tokens_sent = followed.tokens_sent if followed else fixed + inputs.received.tokens()
    new = history.tokens(found.logged) if found.logged else tokens_in
    reused_sent = followed.reused_tokens(found.state, new) if followed else tokens_sent - new
    return _TokenCounts(tokens_in, tokens_sent, fixed, tokens_in - new, max(0, reused_sent))
