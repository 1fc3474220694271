"""The one planning function. Serving, explain, replay and eval all call it."""

from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from policies.budget import limits_for
from policies.business import shown_state, state_line
from policies.cuts import Cut, cuts
from policies.draft import Draft
from policies.fold import discards_basis, make_fold
from policies.history import History
from policies.note import Notetaker
from policies.policy import Policy
from policies.state import Extras, Fold, Mark, State
from policies.wire.message import Rewrite
from policies.wire.request import OWN_FIELD, ChatRequest

Action = Literal["passed", "appended", "folded"]

_MOST_MARKS = 1000
_EARLY_REASONS = {
    "named": "scene_change",
    "announced": "scene_change",
    "detected": "scene_change",
    "closing": "closing",
}


@dataclass(frozen=True, slots=True)
class Plan:
    action: Action
    reason: str
    parts: list[tuple[int, bytes | None]]  # each message to send: its position, and its bytes if they are rewritten
    state: State
    shared: State | None  # the part of a new fold that holds whatever the newest message is
    tokens_in: int
    tokens_sent: int
    budget: int


def plan(request: ChatRequest, history: History, previous: State, policy: Policy, extras: Extras) -> Plan:
    """What to send for `history`. The same arguments give the same bytes. Raises `MessageTooLong`."""
    limits = limits_for(policy, extras, request.fixed_tokens(history.encoding), request.output_tokens)
    tokens_in = limits.fixed + history.tokens()
    deepest = next(cuts(history), None)
    if deepest is None or not policy.strategies:
        reason = "the policy does not fold" if deepest else "there is no user message to cut at"
        return Plan("passed", reason, _parts(history, State()), State(), None, tokens_in, tokens_in, limits.budget)

    if previous.fold and not _applies(previous.fold, history):
        previous = State(marks=previous.marks)
    newest = next(at for at in reversed(range(len(history))) if not history.messages[at].is_result)
    allowed = limits.allowed(
        history.tokens(newest), history.messages[deepest.carrier].tokens * (deepest.carrier < newest)
    )
    business = state_line(extras, policy, previous, history.turn)
    draft = Draft(
        history, policy, extras, limits, _marks(previous, extras, policy, deepest), deepest, allowed, business
    )
    state = _appended(draft, replace(previous, marks=draft.marks))
    shared = None
    if isinstance(state, Fold):
        fold, state = state, _noted(draft, State(state, (), draft.marks))
        action: Action = "folded"
        reason = fold.reason
        if fold.seen < len(history) and not fold.clips:
            shared = State(fold, (), tuple(mark for mark in draft.marks if mark.message < fold.seen))
    else:
        action, reason = ("appended", "it fits") if state.blocks else ("passed", "it fits")
    return Plan(action, reason, _parts(history, state), state, shared, tokens_in, draft.size(state), limits.budget)


def body_of(request: ChatRequest, history: History, planned: Plan) -> bytes:
    if _is_untouched(request, history, planned):
        return request.body
    return request.outgoing_envelope().around(messages_of(request, history, planned))


def messages_of(request: ChatRequest, history: History, planned: Plan) -> list[bytes]:
    return [*request.system, *(rewritten or history.messages[at].raw for at, rewritten in planned.parts)]


def _is_untouched(request: ChatRequest, history: History, planned: Plan) -> bool:
    whole = len(planned.parts) == len(history) == len(request.conversation)
    return whole and OWN_FIELD not in request.fields and not any(rewritten for _, rewritten in planned.parts)


def _applies(fold: Fold, history: History) -> bool:
    """A fold is stored under the message before the newest, and another branch may go on from there differently."""
    if fold.kept >= len(history):
        return False
    return history.messages[fold.kept].role == ("user" if fold.carrier == fold.kept else "assistant")


def _appended(draft: Draft, state: State) -> State | Fold:
    """`state` with the newest turn's note, or the fold that has to come first."""
    history, limits, fold = draft.history, draft.limits, state.fold
    newest, parent = draft.deepest.carrier, len(history) - 1
    is_retry = not draft.in_tool_loop and any(note.message == newest for note in state.notes[-1:])
    if _is_outdated(draft, state):
        keep = Cut(fold.carrier, fold.kept) if fold else Cut(*[history.opening_of(1)] * 2)
        fits = draft.size(state) < draft.allowed * 0.8
        reason = "what the application set has changed"
        return make_fold(draft, state, reason, keep=keep if fits else None, seen=parent)
    if early := _early_reason(draft, fold):
        return make_fold(draft, state, early[0], earliest=early[1], seen=len(history))

    unused = (1 - draft.policy.fold.trigger) * limits.working_memory
    is_new_fold = fold is not None and fold.seen >= parent
    room = draft.allowed - draft.size(state)
    if room < (0 if is_new_fold else unused):
        return make_fold(draft, state, "working memory is full", seen=parent)
    if draft.in_tool_loop or (is_retry and not Notetaker(draft, state).given):
        return state
    if is_retry:
        state = replace(state, notes=state.notes[:-1])
        room = draft.allowed - draft.size(state)
    notetaker = Notetaker(draft, state)
    if notetaker.needed_tokens > room and not is_new_fold and newest > 0:
        return make_fold(draft, state, "the note needs room", seen=parent)
    note = notetaker.note(room)
    return replace(state, notes=(*state.notes, note)) if note else state


def _noted(draft: Draft, state: State) -> State:
    note = None if draft.in_tool_loop else Notetaker(draft, state).note(draft.allowed - draft.size(state))
    return replace(state, notes=(note,)) if note else state


def _is_outdated(draft: Draft, state: State) -> bool:
    """Whether the prompt quotes something that no longer holds, or lacks something that no note can bring."""
    extras = draft.extras
    if (state.fold.basis if state.fold else "") != discards_basis(draft):
        return True
    if draft.in_tool_loop and draft.business != shown_state(state):
        return True
    sources = {line.source for block in state.blocks for line in block.lines if line.source}
    facts = {line.source for line in extras.facts}
    shown_facts = {source for source in sources if source.startswith("fact:")}
    return bool(shown_facts - facts or sources.intersection(extras.lapsed) or (draft.in_tool_loop and facts - sources))


def _early_reason(draft: Draft, fold: Fold | None) -> tuple[str, int] | None:
    """What calls for a fold below budget since the last one, and the first message that may stay."""
    early, history, since = draft.policy.fold.early, draft.history, fold.seen if fold else 1
    if not early or draft.in_tool_loop or history.turn < 2:
        return None
    ledger, reasons = draft.ledger(len(history)), []
    visit = ledger.visits[-1]
    if visit.message >= since and _EARLY_REASONS.get(visit.cause) in early:
        reasons.append(("the task was closed" if visit.cause == "closing" else "the scene changed", visit.message))
    for change in ledger.changes if "withdrawal" in early else ():
        old, new = ledger.items[change.old], ledger.items[change.new]
        if new.message >= since and change.kind == "withdrawn":
            reasons.append(("the user withdrew a request", new.message))
        elif new.message >= since and change.kind == "replaced":
            reasons.append(("the user replaced a value", history.opening_of(old.turn + 1)))
    return max(reasons, key=lambda reason: reason[1], default=None)


def _marks(previous: State, extras: Extras, policy: Policy, deepest: Cut) -> tuple[Mark, ...]:
    last = previous.marks[-1] if previous.marks else None
    scene = extras.scene or (last.scene if last else "")
    mark = Mark(
        deepest.carrier if last or scene else 0, extras.now, scene, extras.business.stage if extras.business else ""
    )
    period = 600 if policy.memory.half_life_hours else 86400
    if last and (last.scene, last.stage, last.at // period) == (mark.scene, mark.stage, mark.at // period):
        return previous.marks
    earlier = [kept for kept in previous.marks if kept.message < mark.message]
    return (*earlier[:1], *earlier[1:][-_MOST_MARKS:], mark)


def _parts(history: History, state: State) -> list[tuple[int, bytes | None]]:
    fold, messages = state.fold, history.messages
    positions = state.positions(history)
    if not state.blocks:
        return [(at, None) for at in positions]
    prefixes: dict[int, str] = {}
    for block in state.blocks:
        prefixes[block.message] = prefixes.get(block.message, "") + block.text
    clips = {at: chars for at, chars, _ in fold.clips} if fold else {}
    parts: list[tuple[int, bytes | None]] = []
    for at in positions:
        strip = messages[at].signed and fold is not None and at < fold.seen  # signed under the prefix before the fold
        if strip or prefixes.get(at) or at in clips:
            parts.append((at, messages[at].rewritten(Rewrite(prefixes.get(at, ""), strip, clips.get(at, 0)))))
        else:
            parts.append((at, None))
    return parts
