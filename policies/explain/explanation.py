"""What a prompt holds and why, and what became of everything else. A function of a plan's arguments and its state."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from ctxfold.policies.conversation.history import History
from ctxfold.policies.explain.conflicts import Conflict, conflicts
from ctxfold.policies.extraction.items import Item
from ctxfold.policies.extraction.ledger import ledger_of
from ctxfold.policies.extraction.lifecycle import Scorer, entry_at
from ctxfold.policies.formats.request import Request
from ctxfold.policies.memory.quoting import is_discarded
from ctxfold.policies.memory.snapshots import scene_snapshots
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.extras import Extras
from ctxfold.policies.state.lines import Line
from ctxfold.policies.state.render import stands_behind
from ctxfold.policies.state.state import Block, Fold, State
from ctxfold.policies.text.json import dump
from ctxfold.policies.text.split import query_text
from ctxfold.policies.text.terms import terms
from ctxfold.policies.text.tokens import counter

if TYPE_CHECKING:  # explaining a logged request should not wait for the planner to load
    from ctxfold.policies.planning.offline import Planned

Fate = Literal["kept", "pinned", "summarised", "recalled", "dropped"]
Place = Literal["message", "memory", "note", ""]


class Part(Struct, frozen=True):
    """A piece of the prompt. The parts' tokens add up to the prompt's."""

    position: int | None  # of the message that holds it, in the prompt; None for what lies outside `messages`
    layer: str  # that of a line, or: tools, instructions, frame, recent, newest
    tokens: int
    reason: str
    text: str = ""
    speaker: str = ""
    block: str = ""  # memory or note, for the lines and the frame of one
    turn: int | None = None
    message: int | None = None  # its source, as a position in the history
    start: int = 0
    state: str = ""
    score: int | None = None
    remark: str = ""
    source: str = ""  # for what comes from outside the history
    is_behind: bool = False  # a line that stands after its carrier's text


class MessageFate(Struct, frozen=True):
    message: int
    turn: int
    role: str
    tokens: int
    fate: Fate
    reason: str
    text: str


class Transition(Struct, frozen=True):
    turn: int
    event: str
    state: str


class Fact(Struct, frozen=True):
    """An item of the ledger, as of this request."""

    id: str
    text: str
    kind: str
    speaker: str
    turn: int
    message: int
    start: int
    scene: int
    scene_name: str
    stage: str
    score: int
    pinned: bool
    state: str
    history: list[Transition]
    place: Place  # where the prompt holds it


class Snapshot(Struct, frozen=True):
    scene: int
    name: str
    first_turn: int
    last_turn: int
    lines: list[str]


class Explanation(Struct, frozen=True):
    parts: list[Part]
    messages: list[MessageFate]
    facts: list[Fact]
    snapshots: list[Snapshot]
    unpinned: list[Fact]  # pins that the memory had no room for
    conflicts: list[Conflict]


def explain(request: Request, history: History, state: State, policy: Policy, extras: Extras) -> Explanation:
    """`state` is the one that the plan ended in."""
    ledger = ledger_of(history, len(history), policy, state.timeline)
    asking = history.messages[history.opening_of(history.turn)].text if history.turn else ""
    scorer = Scorer(ledger, policy, history.turn, set(terms(query_text(asking))), state.timeline, extras.now)
    sources = _Sources(history, state, set(state.positions(history)))
    facts = [_fact(item, scorer, sources, extras) for item in ledger.items]
    snapshots = [
        Snapshot(taken.number, taken.name, taken.first_turn, taken.last_turn, [line.text for line in taken.lines])
        for taken in scene_snapshots(history, ledger)
    ]
    left_out = [fact for fact in facts if fact.pinned and fact.state != "discarded" and not fact.place]
    return Explanation(
        list(prompt_parts(request, history, state)),
        list(_fates(history, sources, facts, policy)),
        facts,
        snapshots,
        left_out if state.fold and state.fold.unpinned else [],
        conflicts(ledger, state, extras),
    )


def prompt_parts(request: Request, history: History, state: State) -> Iterator[Part]:
    """In the order of the prompt."""
    instructions, fold = request.instructions(history.encoding), state.fold
    schemas = request.schemas
    around = request.fixed_tokens(history.encoding) - sum(message.tokens for message in instructions)
    reason = "schemas and the start of the reply" if schemas else "the start of the reply"
    yield Part(
        None, "tools" if schemas else "frame", around, reason, "\n".join(dump(schema).decode() for schema in schemas)
    )
    for position, message in enumerate(instructions, len(request.system) - len(instructions)):
        yield Part(
            position if position >= 0 else None,
            "instructions",
            message.tokens,
            "never changed",
            message.text,
            message.role,
        )
    blocks = defaultdict(list)
    for block in state.blocks:
        blocks[block.message].append(block)
    for position, at in enumerate(state.positions(history), len(request.system)):
        parts = [part for block in blocks.get(at, ()) for part in _block_parts(block, position, history)]
        behind = [part for part in parts if part.is_behind]
        yield from (part for part in parts if not part.is_behind)
        message = history.messages[at]
        if chars := _clipped_to(fold, at):
            message = history.clipped(at, chars)
        layer, reason = "newest" if at == len(history) - 1 else "recent", _why_kept(history, fold, at)
        yield Part(position, layer, message.tokens, reason, message.readable, message.role, "", history.turns[at], at)
        yield from behind


def _block_parts(block: Block, position: int, history: History) -> Iterator[Part]:
    tokens = [counter(history.encoding)(line.text) for line in block.lines]
    if block.lines:
        is_behind = block.is_in_order and stands_behind(block.lines[0], block.message)
        frame = block.tokens - sum(tokens)
        yield Part(position, "frame", frame, "tags, headings and labels", block=block.kind, is_behind=is_behind)
    for line, count in zip(block.lines, tokens, strict=True):
        known: dict[str, Any] = {
            "score": line.score or None,
            "turn": line.turn or None,
            "message": line.message if line.message >= 0 else None,
        }
        shared = {name: value for name, value in line.as_document().items() if name in Part.__struct_fields__}
        is_behind = block.is_in_order and stands_behind(line, block.message)
        yield Part(**shared | known, position=position, tokens=count, block=block.kind, is_behind=is_behind)


def _clipped_to(fold: Fold | None, at: int) -> int:
    return next((chars for message, chars, _ in fold.clips if message == at), 0) if fold else 0


def _why_kept(history: History, fold: Fold | None, at: int) -> str:
    if _clipped_to(fold, at):
        return "its middle is clipped to fit the model's window"
    if at == len(history) - 1:
        return "the newest message"
    if fold is None:
        return "nothing is folded"
    if at < fold.opening_kept:
        return "the opening exchange keeps the instructions cached"
    if at in fold.pinned:
        return "it belongs to a step that defines tools or settings, or has a call still open"
    if at < fold.kept:
        return "it opens the running tool loop"
    return "recent at the fold" if at < fold.seen else "it came after the fold"


class _Sources:
    """Which messages the prompt holds whole, and which its lines draw on."""

    def __init__(self, history: History, state: State, kept: set[int]) -> None:
        self.fold, self.kept = state.fold, kept
        self.lines: dict[int, list[tuple[Block, Line]]] = defaultdict(list)
        for block in state.blocks:
            for line in block.lines:
                for at in _drawn_on(line, history):
                    self.lines[at].append((block, line))

    def place(self, item: Item) -> Place:
        if item.message in self.kept:
            return "message"
        for block, line in self.lines.get(item.message, ()):
            if item.said.text in line.text:
                return block.kind
        return ""


def _drawn_on(line: Line, history: History) -> Sequence[int]:
    if line.message < 0 or line.source:
        return ()
    if line.layer == "summary":
        return range(line.message, max(line.message + 1, history.opening_of(line.last_turn + 1)))
    if line.result >= 0:
        return line.message, line.result
    return (line.message,)


def _fact(item: Item, scorer: Scorer, sources: _Sources, extras: Extras) -> Fact:
    steps = [Transition(*step) for step in scorer.steps(item)]
    if is_discarded(item.said.text, extras.discards):
        steps.append(Transition(scorer.turn, "discarded by the application", "discarded"))
    said, segments, entry = item.said, scorer.ledger.segments, entry_at(scorer.timeline, item.message)
    return Fact(
        id=item.id,
        text=said.text,
        kind=said.kind,
        speaker=item.speaker,
        turn=item.turn,
        message=item.message,
        start=said.start,
        scene=item.scene,
        scene_name=segments[item.scene].name if segments else "",
        stage=entry.stage if entry else "",
        score=scorer.score(item),
        pinned=item.pinned,
        state=steps[-1].state,
        history=steps,
        place=sources.place(item),
    )


def _fates(history: History, sources: _Sources, facts: list[Fact], policy: Policy) -> Iterator[MessageFate]:
    stated = defaultdict(list)
    for fact in facts:
        stated[fact.message].append(fact)
    for at, message in enumerate(history.messages):
        fate: Fate
        if at in sources.kept:
            fate, reason = "kept", _why_kept(history, sources.fold, at)
        elif at in sources.lines:
            fate, reason = _quoted(sources.lines[at], stated[at], history)
        else:
            fate, reason = "dropped", _why_dropped(stated[at], policy)
        yield MessageFate(at, history.turns[at], message.role, message.tokens, fate, reason, message.readable)


def _quoted(lines: list[tuple[Block, Line]], stated: list[Fact], history: History) -> tuple[Fate, str]:
    if pins := [fact.kind for fact in stated if fact.pinned and fact.place == "memory"]:
        return "pinned", f"the memory quotes its pinned {' and '.join(dict.fromkeys(pins))}"
    block, line = lines[-1]
    if block.kind == "note":
        return "recalled", f"in the note at turn {history.turns[block.message]}: {line.reason}"
    if line.layer == "summary":
        return "summarised", f"in the summariser's summary of {line.caption}"
    return "summarised", f"in the memory's {line.layer} layer: {line.reason}"


def _why_dropped(stated: list[Fact], policy: Policy) -> str:
    if "summarise" not in policy.strategies:
        return "the policy keeps no memory"
    live = [fact for fact in stated if fact.state != "discarded"]
    best = max(live or stated, key=lambda fact: fact.score, default=None)
    if best is None:
        return "it states nothing that the memory keeps"
    last = best.history[-1]
    if last.event == "scored low":
        return f"its best statement scores {best.score}, below {policy.memory.drop_below}"
    if last.state in ("archived", "discarded"):
        return f"{last.event} at turn {last.turn}"
    return "pinned, but the memory had no room" if best.pinned else f"no room at the fold; it now scores {best.score}"


def explain_plan(planned: "Planned") -> Explanation:
    request, history, policy = planned.arguments
    return explain(request, history, planned.plan.state, policy, planned.extras)


def parts_of(planned: "Planned") -> list[Part]:
    return list(prompt_parts(planned.arguments.request, planned.arguments.history, planned.plan.state))
