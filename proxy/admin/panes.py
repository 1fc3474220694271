"""Laying out an explanation: the history with what the prompt quotes of it, and long lists in pages."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import Generic, NamedTuple, TypeVar

from ctxfold.policies.explain.provenance import Explanation, MessageFate, Part

T = TypeVar("T")

PAGE_ITEMS = 200

_HEAD_CHARS = 320
_MOST_CHARS = 4000


class Paged(NamedTuple, Generic[T]):
    items: Sequence[T]
    number: int  # from 1
    last: int


class Span(NamedTuple):
    text: str
    layer: str = ""  # of the line that quotes it


class Excerpt(NamedTuple):
    head: list[Span]
    rest: str  # behind a click
    left_out: int  # characters


class Said(NamedTuple):
    fate: MessageFate
    excerpt: Excerpt


def paged(items: Sequence[T], number: int, size: int = PAGE_ITEMS) -> Paged[T]:
    count = max(1, -(-len(items) // size))
    number = min(number, count)
    return Paged(items[(number - 1) * size : number * size], number, count)


def paged_back(items: Sequence[T], number: int) -> Paged[T]:
    """Page 1 has the last items."""
    page = paged(items[::-1], number)
    return page._replace(items=page.items[::-1])


def page_of(position: int, count: int) -> int:
    """Under `paged_back`."""
    return max(0, count - 1 - position) // PAGE_ITEMS + 1


def excerpt(text: str, quotes: Iterable[Part] = (), *, whole: bool = False) -> Excerpt:
    """The start of `text`, or as much as it takes to show every quotation. Of two that overlap, the first wins."""
    found = [(start, start + len(quote.text), quote.layer) for quote in quotes if (start := _offset(text, quote)) >= 0]
    cut = max([_HEAD_CHARS, *(end for _, end, _ in found)])
    if whole or len(text) < cut + _HEAD_CHARS // 4:
        cut = len(text)
    edges = sorted({0, cut, *(edge for start, end, _ in found for edge in (start, end))})
    head = [
        Span(text[low:high], next((layer for start, end, layer in found if start <= low < end), ""))
        for low, high in pairwise(edges)
    ]
    return Excerpt(head, text[cut : cut + _MOST_CHARS], max(0, len(text) - cut - _MOST_CHARS))


def stretches(explanation: Explanation, shown: Sequence[MessageFate], focus: int | None) -> Iterator[list[Said]]:
    """A run of dropped messages is one stretch, and every other message is its own. `focus` is shown whole."""
    quotes = defaultdict(list)
    for part in explanation.parts:
        if part.block and part.message is not None and not part.source:
            quotes[part.message].append(part)
    for _, run in groupby(shown, lambda one: -1 if one.fate == "dropped" and one.message != focus else one.message):
        yield [Said(one, excerpt(one.text, quotes.get(one.message, ()), whole=one.message == focus)) for one in run]


def by_block(parts: Iterable[Part]) -> Iterator[list[Part]]:
    """The lines of one memory or note go together, after its frame. Every other part stands alone."""
    for (block, _), run in groupby(parts, lambda part: (part.block, part.position)):
        group = list(run)
        yield from [group] if block else ([part] for part in group if part.layer != "frame")


def _offset(text: str, quote: Part) -> int:
    """-1 for a line that is no plain quotation, such as a model's summary."""
    return quote.start if text.startswith(quote.text, quote.start) else text.find(quote.text)
