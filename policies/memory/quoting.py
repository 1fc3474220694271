"""Turning items and passages into lines, and filling a layer with them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from ctxfold.policies.conversation.history import History
from ctxfold.policies.extraction.items import Item
from ctxfold.policies.extraction.ledger import Ledger
from ctxfold.policies.extraction.lifecycle import entry_at
from ctxfold.policies.state.extras import Discard
from ctxfold.policies.state.lines import Layer, Line
from ctxfold.policies.state.state import TimelineEntry
from ctxfold.policies.text.matching import holds, whole_value
from ctxfold.policies.text.tokens import Counter, counter

REPLACED = "[replaced]"

_DISTINCTIVE_CHARS = 6


def label_tokens(speaker: str) -> int:
    """A reply usually follows a line of the same turn, and then needs no turn number."""
    return 5 if speaker == "assistant" else 7


def day(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).date().isoformat()


def is_discarded(text: str, discards: Iterable[Discard]) -> bool:
    return any(d.text in text or any(holds(text, value) for value in d.values) for d in discards)


@dataclass
class Quoter:
    history: History
    ledger: Ledger
    timeline: Sequence[TimelineEntry] = ()
    now: float = 0
    discards: Sequence[Discard] = ()
    count: Counter = field(init=False)

    def __post_init__(self) -> None:
        self.count = counter(self.history.encoding)

    def cost(self, line: Line) -> int:
        return label_tokens(line.speaker) + self.count(line.text) + (1 + self.count(line.remark) if line.remark else 0)

    def allows(self, text: str) -> bool:
        return not self.discards or not is_discarded(text, self.discards)

    def span(
        self,
        layer: Layer,
        at: int,
        start: int,
        text: str,
        reason: str,
        *,
        score: int = 0,
        remark: str = "",
        changed: bool = False,
    ) -> Line:
        speaker = self.history.messages[at].speaker
        remark = ", ".join(filter(None, [self._date(at), remark]))
        return Line(layer, text, speaker, self.history.turns[at], at, start, "", score, reason, remark, changed=changed)

    def item(self, layer: Layer, item: Item, reason: str, score: int = 0) -> Line:
        """The item as it stands now: a replaced value is blanked, and any other change is pointed at."""
        text, remarks = item.said.text, []
        for change in self.ledger.changed.get(item.number, ()):
            remarks.append(f"{change.kind} at turn {self.ledger.items[change.new].turn}")
            if change.kind == "replaced":
                text = whole_value(change.value).sub(REPLACED, text)
        remark = ", ".join(dict.fromkeys(remarks))
        return self.span(
            layer, item.message, item.said.start, text, reason, score=score, remark=remark, changed=bool(remarks)
        )

    def overriding(self, at: int, text: str) -> list[Item]:
        """The later items without which `text`, from message `at`, would mislead."""
        items, found = self.ledger.items, set()
        for change in self.ledger.changes_near(at, text):
            old, new = items[change.old], items[change.new]
            # "2" or "red" may have meant something else before; a long value cannot have.
            in_reach = (at >= old.message or len(change.value) >= _DISTINCTIVE_CHARS) and at < new.message
            if in_reach and (holds(text, change.value) if change.value else at <= old.message + 1):
                found.update(self.ledger.onward(change))
        return [items[number] for number in sorted(found)]

    def _date(self, at: int) -> str:
        """Dates appear once a conversation spans days."""
        entry = entry_at(self.timeline, at)
        return day(entry.at) if entry and self.timeline[0].at // 86400 != self.now // 86400 else ""
