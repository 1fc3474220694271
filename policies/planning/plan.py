"""The one planning function. Serving, explain, replay and eval all call it."""

from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from ctxfold.policies.conversation.cuts import Cut, cuts
from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.message import INSTRUCTION_ROLES
from ctxfold.policies.formats.request import OWN_FIELD, Request
from ctxfold.policies.planning.budget import Limits, limits_for
from ctxfold.policies.planning.business import shown_state, state_line
from ctxfold.policies.planning.draft import Draft
from ctxfold.policies.planning.fold import discard_ids, make_fold
from ctxfold.policies.planning.increments import increment_state
from ctxfold.policies.planning.note import NoteBuilder
from ctxfold.policies.planning.outgoing import outgoing_messages
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.extras import Extras
from ctxfold.policies.state.state import Fold, State, TimelineEntry

Action = Literal["passed", "appended", "folded", "relayed", "carried"]

_MOST_ENTRIES = 1000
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
    refers_back: bool = False  # so that better embeddings might find more

    def reused_tokens(self, previous: State, new_tokens: int) -> int:
        """The start that the conversation's previous prompt had too. The history has grown by `new_tokens` since."""
        new_notes = (note.tokens for note in self.state.notes[-1:] if note not in previous.notes[-1:])
        return 0 if self.action == "folded" else max(0, self.tokens_sent - new_tokens - sum(new_notes))

    def states_to_store(self, history: History, previous: State) -> list[tuple[bytes, State]]:
        """Each with the node that it goes under. A request starts from the deepest state on its own path.

        A fold goes under the newest message's parent too, because some clients decorate that message for one turn.
        """
        states = filter(None, (self.state, self.shared)) if self.state != previous else ()
        return list(zip(reversed(history.nodes), states, strict=False))


def plan(request: Request, history: History, previous: State, policy: Policy, extras: Extras) -> Plan:
    """What to send for `history`. The same arguments give the same bytes. Raises `MessageTooLong`."""
    limits = limits_for(policy, extras, request.fixed_tokens(history.encoding), request.output_tokens)
    tokens_in = limits.fixed + history.tokens()
    if request.is_increment and policy.strategies:
        state = increment_state(history, policy, extras)
        return _sending(request, history, state, "relayed", "the upstream holds the history", limits.budget)
    deepest = next(cuts(history), None)
    if deepest is None or not policy.strategies:
        reason = "the policy does not fold" if deepest else "there is no user message to cut at"
        state = State(timeline=_timeline(previous, extras, policy, deepest) if deepest else previous.timeline)
        if policy.strategies:
            return _sending(request, history, state, "passed", reason, limits.budget)
        whole: list[tuple[int, bytes | None]] = [(at, None) for at in range(len(history))]
        return Plan("passed", reason, whole, state, None, tokens_in, tokens_in, limits.budget)

    previous = _continuable(previous, history, extras)
    draft = draft_of(history, previous, policy, extras, limits, deepest)
    state, shared = replace(previous, timeline=draft.timeline), None
    fold = _due_fold(draft, state)
    note = None if fold else _note_builder(draft, state)
    if note and _needs_room(draft, note):
        fold = make_fold(draft, note.state, "the note needs room", seen=len(history) - 1)
    if fold:
        state = State(fold, (), draft.timeline)
        note = _note_builder(draft, state)
        if fold.seen < len(history) and not fold.clips:
            shared = State(fold, (), tuple(entry for entry in draft.timeline if entry.message < fold.seen))
    if note:
        state = note.noted_state()
    action: Action = "folded" if fold else "appended" if state.blocks else "passed"
    reason = fold.reason if fold else "it fits"
    return Plan(
        action,
        reason,
        outgoing_messages(request, history, state),
        state,
        shared,
        tokens_in,
        draft.size(state),
        limits.budget,
        bool(note and note.refers_back),
    )


def draft_of(history: History, previous: State, policy: Policy, extras: Extras, limits: Limits, deepest: Cut) -> Draft:
    spoken = (at for at in reversed(range(len(history))) if history.messages[at].role in ("user", "assistant"))
    newest = next(spoken)
    earlier = deepest.tokens(history) - history.tokens(deepest.kept)
    earlier += history.messages[deepest.kept].tokens * (deepest.carrier == deepest.kept < newest)
    allowed = limits.allowed(history.tokens(newest), earlier)
    business = state_line(extras, policy, previous, history.turn)
    return Draft(
        history, policy, extras, limits, _timeline(previous, extras, policy, deepest), deepest, allowed, business
    )


def note_builder_for(
    request: Request, history: History, state: State, policy: Policy, extras: Extras
) -> NoteBuilder | None:
    """The one that a plan which ended in `state` had for its newest message."""
    if state.fold is None or (deepest := next(cuts(history), None)) is None:
        return None
    limits = limits_for(policy, extras, request.fixed_tokens(history.encoding), request.output_tokens)
    before = replace(state, notes=tuple(note for note in state.notes if note.message != deepest.carrier))
    return NoteBuilder(draft_of(history, before, policy, extras, limits, deepest), before)


def carry_on(request: Request, history: History, previous: State, extras: Extras, reason: str) -> Plan:
    """Where planning fails: the previous prompt, and the new messages. Its cache and its signatures still hold."""
    state = State() if request.is_increment else _continuable(previous, history, extras)
    return _sending(request, history, state, "carried", reason, 0)


def _sending(request: Request, history: History, state: State, action: Action, reason: str, budget: int) -> Plan:
    fixed, parts = request.fixed_tokens(history.encoding), outgoing_messages(request, history, state)
    return Plan(action, reason, parts, state, None, fixed + history.tokens(), fixed + state.tokens(history), budget)


def body_of(request: Request, history: History, planned: Plan) -> bytes:
    if _is_untouched(request, history, planned):
        return request.body
    return request.outgoing_envelope().around(messages_of(request, history, planned))


def messages_of(request: Request, history: History, planned: Plan) -> list[bytes]:
    return [*request.system, *(rewritten or history.messages[at].raw for at, rewritten in planned.parts)]


def _is_untouched(request: Request, history: History, planned: Plan) -> bool:
    whole = len(planned.parts) == len(history) == len(request.conversation)
    return whole and OWN_FIELD not in request.fields and not any(rewritten for _, rewritten in planned.parts)


def _continuable(previous: State, history: History, extras: Extras) -> State:
    """As much of `previous` as this history can go on from."""
    is_lost = previous.fold is not None and not _applies(previous.fold, history)
    state = State(timeline=previous.timeline) if is_lost else previous
    is_rebound = (is_lost or extras.is_rebound) and any(message.signed for message in history.messages)
    return replace(state, rebound_at=len(history)) if is_rebound else state


def _applies(fold: Fold, history: History) -> bool:
    """A fold is stored under the message before the newest, and another branch may go on from there differently."""
    if fold.kept >= len(history):
        return False
    first = history.messages[fold.kept]
    return (
        (first.as_sent or first).opens_turn
        if fold.carrier == fold.kept
        else first.role in ("assistant", *INSTRUCTION_ROLES)
    )


def _due_fold(draft: Draft, state: State) -> Fold | None:
    history, fold, parent = draft.history, state.fold, len(draft.history) - 1
    if _is_outdated(draft, state):
        keep = fold.cut._replace(opening_kept=0) if fold else Cut.at(history, *[history.opening_of(1)] * 2)
        fits = draft.size(state) < draft.allowed * 0.8
        reason = "what the application set has changed"
        return make_fold(draft, state, reason, keep=keep if fits else None, seen=parent)
    if early := _early_reason(draft, fold):
        return make_fold(draft, state, early[0], earliest=early[1], seen=len(history))
    unused = 0 if _has_just_folded(draft, state) else (1 - draft.policy.fold.trigger) * draft.limits.working_memory
    if draft.allowed - draft.size(state) < unused:
        return make_fold(draft, state, "working memory is full", seen=parent)
    return None


def _has_just_folded(draft: Draft, state: State) -> bool:
    return state.fold is not None and state.fold.seen >= len(draft.history) - 1


def _note_builder(draft: Draft, state: State) -> NoteBuilder | None:
    """None where the prompt takes no new note. A retry keeps its note, unless the application has news for it."""
    if draft.in_tool_loop:
        return None
    builder = NoteBuilder(draft, state)
    if not state.notes or state.notes[-1].message != draft.deepest.carrier:
        return builder
    return NoteBuilder(draft, replace(state, notes=state.notes[:-1])) if builder.given else None


def _needs_room(draft: Draft, note: NoteBuilder) -> bool:
    return note.is_cramped and not _has_just_folded(draft, note.state) and draft.deepest.carrier > 0


def _is_outdated(draft: Draft, state: State) -> bool:
    """Whether the prompt quotes something that no longer holds, or lacks something that no note can bring."""
    extras = draft.extras
    if (state.fold.discard_ids if state.fold else "") != discard_ids(draft):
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
    segment = ledger.segments[-1]
    if segment.message >= since and _EARLY_REASONS.get(segment.cause) in early:
        reasons.append(("the task was closed" if segment.cause == "closing" else "the scene changed", segment.message))
    for change in ledger.changes if "withdrawal" in early else ():
        old, new = ledger.items[change.old], ledger.items[change.new]
        if new.message >= since and change.kind == "withdrawn":
            reasons.append(("the user withdrew a request", new.message))
        elif new.message >= since and change.kind == "replaced":
            reasons.append(("the user replaced a value", history.opening_of(old.turn + 1)))
    return max(reasons, key=lambda reason: reason[1], default=None)


def _timeline(previous: State, extras: Extras, policy: Policy, deepest: Cut) -> tuple[TimelineEntry, ...]:
    last = previous.timeline[-1] if previous.timeline else None
    scene = extras.scene or (last.scene if last else "")
    entry = TimelineEntry(
        deepest.carrier if last or scene else 0, extras.now, scene, extras.business.stage if extras.business else ""
    )
    period = 600 if policy.memory.half_life_hours else 86400
    if last and (last.scene, last.stage, last.at // period) == (entry.scene, entry.stage, entry.at // period):
        return previous.timeline
    earlier = [kept for kept in previous.timeline if kept.message < entry.message]
    return (*earlier[:1], *earlier[1:][-_MOST_ENTRIES:], entry)
