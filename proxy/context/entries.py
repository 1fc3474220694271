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

from policies import ENGINE_VERSION
from policies.history import History
from policies.memory.archive import SOURCE_PREFIX
from policies.plan import Plan, body_of
from policies.state import Extras, State
from policies.wire.reply import Usage
from policies.wire.request import OWN_FIELD, ChatRequest
from proxy.context.call import Call
from proxy.context.situation import Situation
from storage.database import storable
from storage.manifest import Body, Manifest, add_body, add_state
from storage.pieces import Bundle, Chain
from storage.states import LABEL_PREFIX, state_row
from storage.writer import Entry, Row

_PREVIEW_CHARS = 160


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

    call: Call
    situation: Situation
    plan: Plan | None
    body: bytes
    entry: Entry
    manifest: Manifest
    is_logged: bool = True

    @property
    def row(self) -> Row:
        return self.entry.request


def new_request_id() -> str:
    """Starts with the time, so that the index on ids grows at its end."""
    return f"{time.time_ns() // 1_000_000:011x}{secrets.token_hex(5)}"


def prepare(call: Call, situation: Situation, planned: Plan | None, reason: str, attempt: int) -> Prepared:
    """Without a plan, the request goes out as it came, for `reason`."""
    request, history, found = call.request, situation.history, situation.found
    request_id, bundle = new_request_id(), Bundle()
    whole: list[bytes | tuple[int, int]] = [*request.system, (0, len(request.conversation))]
    received = add_body(bundle, request.envelope, whole, _received_sha256(request, situation.received))
    followed = None if call.policy.shadow else planned
    body, sent = _outgoing(bundle, request, history, followed)
    planned_sha256 = (sent or received).sha256
    if planned and not followed:
        planned_sha256 = hashlib.sha256(body_of(request, history, planned)).digest()
    state, shared, state_rows = _new_states(bundle, situation, planned, request_id)
    manifest = Manifest(
        id=request_id,
        engine=ENGINE_VERSION,
        reason=planned.reason if planned else reason,
        history=_chain(bundle, history, situation.epoch),
        received=received,
        received_chain=None if history is situation.received else _chain(bundle, situation.received, situation.epoch),
        sent=sent,
        planned_sha256=planned_sha256,
        policy=bundle.add(call.policy.text),
        # The row has the time. The rest rarely changes, so requests share the piece.
        extras=bundle.add(msgpack.encode(replace(situation.extras, now=0))),
        previous=found.piece,
        state=state,
        also=shared,
        quotes=_quotes(situation.extras, found.state) if call.scope.user else (),
    )
    row = _row(call, situation, planned, request_id, attempt) | {"manifest": manifest.add_to(bundle)}
    return Prepared(call, situation, planned, body, Entry(situation.epoch, row, bundle, state_rows), manifest)


def outcome(
    entry: Entry,
    status: int,
    error: str | None,
    reply: bytes | None,
    usage: Usage,
    times_ms: tuple[float | None, float],
    keeps: Iterable[bytes] = (),
) -> Entry:
    """`keeps` are other pieces, which live as long as the reply does."""
    request_id, bundle = entry.request["id"], Bundle()
    refs = [bundle.add(piece) for piece in keeps]
    columns = {
        "request": request_id,
        "status": status,
        "error": error and storable(error),
        "reply": bundle.add(b"%s\n%s" % (request_id.encode(), reply), refs) if reply is not None else None,
        "first_token_ms": times_ms[0],
        "total_ms": times_ms[1],
    }
    return Entry(entry.epoch, columns | usage._asdict(), bundle)


def _received_sha256(request: ChatRequest, received: History) -> bytes:
    """Goes on from the previous request's hash, when the bytes in front of the new messages are the same."""
    body, gaps = memoryview(request.body), request.envelope.gaps
    if not received.messages or len(gaps) > 1:
        return hashlib.sha256(body).digest()
    lead = blake3(body[: request.offset(0)]).digest() + gaps[0]
    known = received.recall_derived(_Hashed, len(received), _Hashed(0, b"", None))
    hasher, start = (known.hasher.copy(), request.offset(known.end)) if known.lead == lead else (hashlib.sha256(), 0)
    hasher.update(body[start : request.offset(len(received))])
    received.keep_derived(_Hashed, _Hashed(len(received), lead, hasher.copy()))
    hasher.update(request.envelope.tail)
    return hasher.digest()


def _outgoing(
    bundle: Bundle, request: ChatRequest, history: History, planned: Plan | None
) -> tuple[bytes, Body | None]:
    """The body to send, and how to rebuild it unless it is the one that was received."""
    if planned:
        body = body_of(request, history, planned)
        if body is request.body:
            return body, None
        parts = [*request.system, *(rewritten or (at, at + 1) for at, rewritten in planned.parts)]
        return body, add_body(bundle, request.outgoing_envelope(), parts, hashlib.sha256(body).digest())
    if OWN_FIELD not in request.fields:
        return request.body, None
    envelope, messages = request.outgoing_envelope(), [*request.system, *map(bytes, request.conversation)]
    body = envelope.around(messages)
    return body, add_body(bundle, envelope, messages, hashlib.sha256(body).digest())


def _new_states(
    bundle: Bundle, situation: Situation, planned: Plan | None, request_id: str
) -> tuple[bytes, tuple[bytes, ...], list[Row]]:
    """The pieces of the plan's state and of its shared fold, and the rows that put them under their nodes."""
    found, nodes = situation.found, situation.history.nodes
    if planned is None or planned.state == found.state:
        return found.piece, (), []
    pieces = [add_state(bundle, state) for state in (planned.state, planned.shared) if state]
    rows = [
        state_row(situation.state_key(node), found.generation + 1, piece, request_id)
        for piece, node in zip(pieces, reversed(nodes), strict=False)  # the newest message, then its parent
    ]
    return pieces[0], tuple(pieces[1:]), rows


def _chain(bundle: Bundle, history: History, epoch: int) -> Chain:
    none = StoredChain(0, epoch, Chain())
    stored = history.recall_derived(StoredChain, len(history), none)
    stored = stored if stored.epoch == epoch else none
    return bundle.extend(stored.chain, (message.raw for message in history.messages[stored.end :]))


def _quotes(extras: Extras, previous: State) -> tuple[bytes, ...]:
    sources = {line.source for lines in (extras.profile, *(block.lines for block in previous.blocks)) for line in lines}
    return tuple(bytes.fromhex(s.removeprefix(SOURCE_PREFIX)) for s in sorted(sources) if s.startswith(SOURCE_PREFIX))


def _row(call: Call, situation: Situation, planned: Plan | None, request_id: str, attempt: int) -> Row:
    history = situation.history
    return {
        "id": request_id,
        "at": situation.extras.now,
        "kind": situation.kind,
        "tenant": call.scope.tenant,
        "session": call.scope.session or situation.found.label or LABEL_PREFIX + request_id[-10:],
        "user": call.scope.user,
        "model": storable(call.model),
        "policy": call.policy.name,
        "action": _action(call, planned),
        "attempt": attempt,
        "turn": history.turn,
        **_token_columns(call, situation, None if call.policy.shadow else planned),
        "budget": planned.budget if planned else None,
        "window": situation.extras.window,
        "plan_ms": call.elapsed_ms(),
        "preview": storable(history.messages[-1].text[:_PREVIEW_CHARS]) if history.messages else "",
        "leaf": situation.leaf_key(history.nodes[-1] if history.nodes else history.root),
    }


def _action(call: Call, planned: Plan | None) -> str:
    if planned is None:
        return "bypassed" if call.bypass else "failed"
    return "shadowed" if call.policy.shadow else planned.action


def _token_columns(call: Call, situation: Situation, followed: Plan | None) -> dict[str, int]:
    """`reused_*` is the start that the conversation's previous request had too: what a cache could serve."""
    history, found = situation.history, situation.found
    fixed = call.request.fixed_tokens(history.encoding)
    tokens_in = fixed + history.tokens()
    tokens_sent = followed.tokens_sent if followed else fixed + situation.received.tokens()
    new = history.tokens(found.logged) if found.logged else tokens_in
    reused_sent = tokens_sent - new
    if followed and followed.action == "folded":
        reused_sent = 0
    elif followed:
        reused_sent -= sum(note.tokens for note in followed.state.notes[-1:] if note not in found.state.notes[-1:])
    return {
        "tokens_in": tokens_in,
        "tokens_sent": tokens_sent,
        "tokens_fixed": fixed,
        "reused_in": tokens_in - new,
        "reused_sent": max(0, reused_sent),
    }
