"""Cutting text into sentences and passages, as offsets, so that quotations stay verbatim."""

import re
from collections.abc import Iterator

from ctxfold.policies.text.lexicon import lexicon

Span = tuple[int, int]

LONGEST_SENTENCE = 600

_EDGE_CHARS = 600
# It starts with a plain set of characters, which `re` searches for quickly.
_SENTENCE_END = re.compile(r"[.!?。！？\n](?:(?<=[.!?])[\"')”]?(?=\s)|(?<=[。！？])[。！？]*[”’）]?|(?<=\n))")
_LINE = re.compile(r"[^\n]+")
_BREAKS = (("\n",), (". ", "? ", "! ", "。", "！", "？"), ("; ", ", ", "；", "，"), (" ",))


def sentences(text: str, start: int = 0, end: int | None = None) -> Iterator[Span]:
    end = len(text) if end is None else end
    for found in _SENTENCE_END.finditer(text, start, end):
        if found[0] == "." and _ends_in_abbreviation(text[max(start, found.start() - 8) : found.start()]):
            continue
        yield from chunks(text, LONGEST_SENTENCE, start, found.end())
        start = found.end()
    yield from chunks(text, LONGEST_SENTENCE, start, end)


def chunks(text: str, longest: int, start: int = 0, end: int | None = None) -> Iterator[Span]:
    """Spans of at most `longest` characters, ending at the strongest break in their second half."""
    end = len(text) if end is None else end
    while start < end:
        stop = end if end - start <= longest else _break_between(text, start + longest // 3, start + longest)
        piece = text[start:stop]
        if stripped := piece.strip():
            first = start + len(piece) - len(piece.lstrip())
            yield first, first + len(stripped)
        start = stop


def paragraphs(text: str, usual: int, longest: int) -> Iterator[Span]:
    """Whole lines, joined up to `usual` characters. Only a line of over `longest` is cut."""
    first = last = 0
    for line in _LINE.finditer(text):
        for start, end in chunks(text, longest, *line.span()):
            if last and end - first > usual:
                yield first, last
                last = 0
            first, last = first if last else start, end
    if last:
        yield first, last


def around(text: str, start: int, end: int, reach: int) -> Span:
    """The sentence that holds a span, as far as it lies within `reach` characters of it."""
    low, high = max(0, start - reach), min(len(text), end + reach)
    ends = [found.end() for found in _SENTENCE_END.finditer(text, low, start)]
    first = ends[-1] if ends else low and (text.find(" ", low, start) + 1 or low)
    following = _SENTENCE_END.search(text, end, min(len(text), high + 1))
    last = following.end() if following else high if high == len(text) else max(end, text.rfind(" ", end, high))
    return next(chunks(text, len(text), first, last))


def _break_between(text: str, low: int, high: int) -> int:
    for marks in _BREAKS:
        if (at := max(text.rfind(mark, low, high) for mark in marks)) >= 0:
            return at + 1
    return high


def _ends_in_abbreviation(before: str) -> bool:
    word = before.rpartition(" ")[2]
    is_initial = len(word) == 1 and word.isupper()
    is_list_number = word == before.strip() and len(word) < 3 and word.isdigit()
    return is_initial or is_list_number or word.lower() in lexicon().abbreviations


def query_text(message: str) -> str:
    """A long message asks at its start or its end."""
    return message if len(message) <= 2 * _EDGE_CHARS else f"{message[:_EDGE_CHARS]}\n{message[-_EDGE_CHARS:]}"
