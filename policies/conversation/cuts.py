"""Where a history can be cut. Every strategy uses these points, so none can split a call from its results."""

from collections.abc import Iterator
from typing import NamedTuple

from ctxfold.policies.conversation.history import History


class Cut(NamedTuple):
    """Send the user message `carrier`, then everything from `kept`. Outside a tool loop the two are the same."""

    carrier: int
    kept: int
    opening_kept: int = 0  # how many of the first messages go in front of them

    def keeps(self, at: int) -> bool:
        return at >= self.kept or at == self.carrier or at < self.opening_kept

    def tokens(self, history: History) -> int:
        carrier = history.messages[self.carrier].tokens if self.carrier < self.kept else 0
        return history.tokens(0, self.opening_kept) + carrier + history.tokens(self.kept)

    def positions(self, history: History) -> list[int]:
        return [
            *range(self.opening_kept),
            *[self.carrier] * (self.carrier < self.kept),
            *range(self.kept, len(history)),
        ]


def cuts(history: History) -> Iterator[Cut]:
    """Every valid cut, the deepest first. The deepest keeps the newest user message, or tool call with its results."""
    messages = history.messages
    for at in reversed(range(history.opening_of(1), len(messages))):
        opening = history.opening_of(history.turns[at])
        if at == opening:
            yield Cut(at, at)
        elif (
            messages[at].role == "assistant"
            and messages[at - 1].is_result
            and (messages[at].calls or at + 1 < len(messages))
        ):
            yield Cut(opening, at)
