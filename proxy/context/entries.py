"""Building what the log keeps of a call: before it is sent, and after it ends."""

import hashlib
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import msgpack
from msgspec.structs import replace

from policies import ENGINE_VERSION
from policies.history import History
from policies.memory.profile import SOURCE_PREFIX
from policies.plan import Plan, body_of
from policies.state import Extras, State
from policies.wire.reply import Usage
from policies.wire.request import OWN_FIELD, ChatRequest
from proxy.context.call import Call
from proxy.context.situation import Situation
from storage.database import storable
from storage.manifest import Body, Manifest, add_body, add_state
from storage.pieces import NOTHING, Bundle, Chain
from storage.states import LABEL_PREFIX, state_row
from storage.writer import Entry

_PREVIEW_CHARS = 160


class StoredChain(NamedTuple):
    """The first `end` messages of a history are in the log, as of `epoch`."""

    end: int
    epoch: int
    chain: Chain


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
    def row(self) -> dict[str, Any]:
        return self.entry.request


def new_request_id() -> str:
    """Starts with the time, so that the index on ids grows at its end."""
    return f"{time.time_ns() // 1_000_000:011x}{secrets.token_hex(5)}"


def prepare(call: Call, situation: Situation, planned: Plan | None, reason: str, attempt: int) -> Prepared:
    """Without a plan, the request goes out as it came, for `reason`."""
    request, history, found = call.request, situation.history, situation.found
    request_id, bundle = new_request_id(), Bundle()
    chain = _chain(bundle, history, situation.epoch)
    whole: list[bytes | tuple[int, int]] = [*request.system, (0, len(request.conversation))]
    received = add_body(bundle, request.envelope, whole, hashlib.sha256(request.body).digest())
    received_chain = None if history is situation.received else _chain(bundle, situation.received, situation.epoch)

    planned_body = body_of(request, history, planned) if planned else None
    follows_plan = planned is not None and not call.policy.shadow
    body = planned_body if planned_body and follows_plan else _original(request)
    sent: Body | None = None
    if body is not request.body:
        parts = [*request.system, *map(bytes, request.conversation)] if not follows_plan else _parts(request, planned)
        sent = add_body(bundle, request.outgoing_envelope(), parts, hashlib.sha256(body).digest())
    planned_sha256 = (
        (sent or received).sha256 if planned_body in (None, body) else hashlib.sha256(planned_body or b"").digest()
    )

    state, shared, states = found.piece, NOTHING, []
    if planned and planned.state != found.state:
        state = add_state(bundle, planned.state)
        states.append(state_row(situation.state_key(history.nodes[-1]), found.generation + 1, state, request_id))
        if planned.shared and len(history) > 1:
            shared = add_state(bundle, planned.shared)
            states.append(state_row(situation.state_key(history.nodes[-2]), found.generation + 1, shared, request_id))
    manifest = Manifest(
        request_id,
        ENGINE_VERSION,
        planned.reason if planned else reason,
        chain,
        received,
        received_chain,
        sent,
        planned_sha256,
        bundle.add(call.policy.text),
        bundle.add(msgpack.encode(replace(situation.extras, now=0))),  # the row has the time; the rest rarely changes
        found.piece,
        state,
        (shared,) if shared != NOTHING else (),
        _quotes(situation.extras, found.state) if call.scope.user else (),
    )
    row = _row(call, situation, planned, request_id, attempt) | {"manifest": manifest.add_to(bundle)}
    return Prepared(call, situation, planned, body, Entry(situation.epoch, row, bundle, states), manifest)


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


def _original(request: ChatRequest) -> bytes:
    if OWN_FIELD not in request.fields:
        return request.body
    return request.outgoing_envelope().around([*request.system, *request.conversation])


def _parts(request: ChatRequest, planned: Plan | None) -> list[bytes | tuple[int, int]]:
    assert planned
    return [*request.system, *(rewritten or (at, at + 1) for at, rewritten in planned.parts)]


def _chain(bundle: Bundle, history: History, epoch: int) -> Chain:
    none = StoredChain(0, epoch, Chain())
    stored = history.recall_derived(StoredChain, len(history), none)
    stored = stored if stored.epoch == epoch else none
    return bundle.extend(stored.chain, (message.raw for message in history.messages[stored.end :]))


def _quotes(extras: Extras, previous: State) -> tuple[bytes, ...]:
    sources = {line.source for lines in (extras.profile, *(block.lines for block in previous.blocks)) for line in lines}
    return tuple(bytes.fromhex(s.removeprefix(SOURCE_PREFIX)) for s in sorted(sources) if s.startswith(SOURCE_PREFIX))


def _row(call: Call, situation: Situation, planned: Plan | None, request_id: str, attempt: int) -> dict[str, Any]:
    history, fixed = situation.history, call.request.fixed_tokens(situation.history.encoding)
    tokens_in = fixed + history.tokens()
    action = (
        ("bypassed" if call.bypass else "failed")
        if planned is None
        else "shadowed"
        if call.policy.shadow
        else planned.action
    )
    tokens_sent = planned.tokens_sent if planned and not call.policy.shadow else fixed + situation.received.tokens()
    new = history.tokens(situation.found.logged) if situation.found.logged else tokens_in
    note = (
        sum(n.tokens for n in planned.state.notes if n not in situation.found.state.notes)
        if action == "appended" and planned
        else 0
    )
    return {
        "id": request_id,
        "at": situation.extras.now,
        "kind": situation.kind,
        "tenant": call.scope.tenant,
        "session": call.scope.session or situation.found.label or LABEL_PREFIX + request_id[-10:],
        "user": call.scope.user,
        "model": storable(call.model),
        "policy": call.policy.name,
        "action": action,
        "attempt": attempt,
        "turn": history.turn,
        "tokens_in": tokens_in,
        "tokens_sent": tokens_sent,
        "tokens_fixed": fixed,
        "reused_in": tokens_in - new,
        "reused_sent": 0 if action == "folded" else max(0, tokens_sent - new - note),
        "budget": planned.budget if planned else None,
        "window": situation.extras.window,
        "plan_ms": call.elapsed_ms(),
        "preview": storable(history.messages[-1].text[:_PREVIEW_CHARS]) if history.messages else "",
        "leaf": situation.leaf_key(history.nodes[-1] if history.nodes else history.root),
    }
