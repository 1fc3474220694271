"""What became of each message, and why."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import itemgetter

from ctxfold.policies.conversation.history import History
from ctxfold.policies.explain.provenance import Fact, Fate, MessageFate, Place
from ctxfold.policies.extraction.items import Item
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.lines import Line
from ctxfold.policies.state.state import REMEMBERED_FOLDS, Block, Fold, State


class Sources:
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


def fates(history: History, sources: Sources, facts: list[Fact], policy: Policy) -> Iterator[MessageFate]:
    stated = defaultdict(list)
    for fact in facts:
        stated[fact.message].append(fact)
    folds = [*sources.fold.earlier, (sources.fold.kept, sources.fold.seen)] if sources.fold else []
    for at, message in enumerate(history.messages):
        fate: Fate
        if at in sources.kept:
            fate, reason = "kept", why_kept(history, sources.fold, at)
        elif at in sources.lines:
            fate, reason = _quoted(sources.lines[at], stated[at], history)
        elif at in history.unread:
            fate, reason = "dropped", "it is too far back to be read"
        else:
            fate, reason = "dropped", _why_dropped(stated[at], policy)
        left_at = None if fate == "kept" else _turn_of_fold(history, folds, at)
        if fate == "dropped" and left_at:
            reason = f"folded at turn {left_at}; {reason}"
        yield MessageFate(at, history.turns[at], message.role, message.tokens, fate, reason, message.readable, left_at)


def _turn_of_fold(history: History, folds: list[tuple[int, int]], at: int) -> int | None:
    """The message that opens a tool loop stays until its turn is over."""
    if not folds:
        return None
    end = history.opening_of(history.turns[at] + 1) - 1 if history.messages[at].opens_turn else at
    first = min(bisect_right(folds, end, key=itemgetter(0)), len(folds) - 1)
    is_known = first > 0 or len(folds) <= REMEMBERED_FOLDS
    return history.turns[min(folds[first][1], len(history) - 1)] if is_known else None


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
        return "nothing in it looked likely to be needed again"
    last = best.history[-1]
    if last.event == "scored low":
        return f"what it says had not come up again by turn {last.turn}, and did not look lasting"
    if last.state == "outdated":
        return f"turn {last.turn} seems to change what it says"
    if last.state in ("archived", "discarded"):
        return f"{last.event} at turn {last.turn}"
    return "pinned, but the memory had no room" if best.pinned else "other messages looked likelier to be needed"


def why_kept(history: History, fold: Fold | None, at: int) -> str:
    if clipped_to(fold, at):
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


def clipped_to(fold: Fold | None, at: int) -> int:
    return next((chars for message, chars, _ in fold.clips if message == at), 0) if fold else 0
