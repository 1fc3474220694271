"""Where a history can be cut. Every strategy uses these points, so none can split a call from its results."""

from collections.abc import Iterator
from typing import NamedTuple

from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.message import INSTRUCTION_ROLES
from ctxfold.policies.conversation.pins import pinned_before


class Cut(NamedTuple):
    """Send the user message `carrier`, then everything from `kept`. Outside a tool loop the two are the same."""

    carrier: int
    kept: int
    opening_kept: int = 0  # how many of the first messages go in front of them
    pinned: tuple[int, ...] = ()  # other messages that stay where they are

    @classmethod
    def at(cls, history: History, carrier: int, kept: int) -> "Cut":
        return cls(carrier, kept, 0, tuple(sorted(pinned_before(history, kept))))

    def keeps(self, at: int) -> bool:
        return at >= self.kept or at == self.carrier or at < self.opening_kept or at in self.pinned

    def tokens(self, history: History) -> int:
        return sum(history.messages[at].tokens for at in self._earlier) + history.tokens(self.kept)

    def positions(self, history: History) -> list[int]:
        return [*self._earlier, *range(self.kept, len(history))]

    @property
    def _earlier(self) -> list[int]:
        return sorted({*range(self.opening_kept), *self.pinned, self.carrier} - {self.kept})


def cuts(history: History) -> Iterator[Cut]:
    """Every valid cut, the deepest first. The deepest keeps the newest user message, or tool call with its results."""
    messages = history.messages
    for at in reversed(range(history.opening_of(1), len(messages))):
        opening = history.opening_of(history.turns[at])
        if at == opening:
            yield Cut.at(history, at, at)
        elif messages[at].role == "assistant" and (messages[at].calls or at + 1 < len(messages)):
            start = at
            while messages[start - 1].role in INSTRUCTION_ROLES:
                start -= 1
            if messages[start - 1].is_result:
                yield Cut.at(history, opening, start)
