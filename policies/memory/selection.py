"""Filling a block: what is likeliest to be needed for its tokens comes first."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ctxfold.policies.conversation.history import History
from ctxfold.policies.memory.quoting import Quoter, is_acknowledgement
from ctxfold.policies.ranking.index import TOKENS, Index
from ctxfold.policies.ranking.model import Floats, Network
from ctxfold.policies.ranking.names import likely_names, names_of
from ctxfold.policies.state.lines import Layer, Line
from ctxfold.policies.text.split import Span, around

_LABEL_TOKENS = 8
_NAME_WORTH = 0.065  # what a missed name costs, where a missed answer to a question costs 1
_NAME_REACH_CHARS = 60
_SHORTEST_SENTENCE_TOKENS = 16
_MISSES = 8  # a layer is taken to be full once this many did not fit


class Candidate(NamedTuple):
    need: float
    tokens: int  # roughly
    message: int
    span: Span
    reason: str
    name: str = ""  # if it is wanted only for that

    @property
    def worth(self) -> float:
        return self.need / self.tokens


def passage_candidates(index: Index, needs: Floats, price: float, reason: str) -> list[Candidate]:
    """Those that are worth `price` for each token."""
    chosen = np.flatnonzero((needs > 0) & (needs >= price * (index.table[TOKENS] + _LABEL_TOKENS)))
    spans = zip(needs[chosen].tolist(), index.spans(chosen.tolist()), strict=True)
    return [
        Candidate(need, tokens + _LABEL_TOKENS, at, (start, end), reason) for need, (at, start, end, tokens) in spans
    ]


def name_candidates(
    history: History, end: int, network: Network, relevance: Floats, shown: Sequence[int], price: float
) -> list[Candidate]:
    """The names in the first `end` messages that are worth their price, each in its sentence."""
    candidates, least = [], price * _SHORTEST_SENTENCE_TOKENS / _NAME_WORTH
    for chance, (at, start, stop) in likely_names(names_of(history, end), network, relevance, shown, least):
        if not (message := history.messages[at]).is_result:  # whose rows may have changed since
            text = message.quotable
            low, high = around(text, start, stop, _NAME_REACH_CHARS)
            tokens, reason = _LABEL_TOKENS + (high - low) // 4, "holds a name that may come up again"
            candidates.append(Candidate(chance * _NAME_WORTH, tokens, at, (low, high), reason, text[start:stop]))
    return [candidate for candidate in candidates if candidate.worth >= price]


def by_worth(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda each: (-round(each.worth, 12), -each.message, each.span))


@dataclass
class Selection:
    """The lines of one block, most important first. `room` is what is left."""

    quoter: Quoter
    room: int
    is_read_later: Callable[[int], bool]  # whether the prompt holds that message after this block
    lines: list[Line] = field(default_factory=list)
    _spans: defaultdict[int, list[Span]] = field(default_factory=lambda: defaultdict(list))

    def holds(self, at: int, span: Span) -> bool:
        return any(start <= span[0] and span[1] <= end for start, end in self._spans.get(at, ()))

    def add(self, lines: Sequence[Line], limit: int) -> int | None:
        """Adds all of `lines` that are new, or none, and gives their cost."""
        new = [
            line
            for line in lines
            if not line.is_span
            or not (self.is_read_later(line.message) or self.holds(line.message, (line.start, line.end)))
        ]
        limit = min(limit, self.room)
        if sum(len(line.text) for line in new) > 8 * limit or (cost := sum(map(self.quoter.cost, new))) > limit:
            return None
        self.room -= cost
        self.lines += new
        for line in new:
            if line.is_span:
                self._spans[line.message].append((line.start, line.end))
        return cost

    def add_each(self, groups: Iterable[Sequence[Line]], limit: int, misses: int = _MISSES) -> int:
        """Adds the groups that fit, and gives what is left of `limit`."""
        for group in groups:
            if (cost := self.add(group, limit)) is not None:
                limit -= cost
            elif not (misses := misses - 1):
                break
        return limit

    def quotations(self, layer: Layer, candidates: Iterable[Candidate]) -> Iterator[list[Line]]:
        """Lazily, so that each is judged against what has been added by then."""
        for each in candidates:
            is_held = self.holds(each.message, each.span) or (
                each.name and any(each.name in line.text for line in self.lines)
            )
            if not is_held and not is_acknowledgement(self.quoter.history.messages[each.message]):
                score = min(100, round(100 * each.need))
                yield self.quoter.quotation(layer, each.message, each.span, each.reason, score)
