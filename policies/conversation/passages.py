"""A message as the passages that can be quoted from it."""

from array import array
from itertools import chain
from typing import NamedTuple

from ctxfold.policies.conversation.horizon import READ_CHARS
from ctxfold.policies.conversation.message import Message
from ctxfold.policies.text import split
from ctxfold.policies.text.terms import CJK, terms

# Up to here a message is one passage: its first half may be what makes its second true.
_SHORT_CHARS = 400
_USUAL_CHARS = 300
_LONGEST_CHARS = 500
# People put what matters in asides, so a user's paragraph is kept whole where it can be.
_LONGEST_USER_CHARS = 800


class Passage(NamedTuple):
    start: int
    end: int
    terms: "array[int]"


def is_short(message: Message) -> bool:
    return len(message.quotable) * _density(message) <= _SHORT_CHARS


def passages(message: Message) -> tuple[Passage, ...]:
    found: tuple[Passage, ...] | None = message.memo.get(Passage)
    if found is None:
        text, density = message.quotable, _density(message)
        usual = _SHORT_CHARS if is_short(message) else _USUAL_CHARS
        longest = _LONGEST_USER_CHARS if message.role == "user" else _LONGEST_CHARS
        ends = (
            [(0, len(text))]
            if len(text) <= READ_CHARS
            else [(0, READ_CHARS // 2), (len(text) - READ_CHARS // 2, len(text))]
        )
        spans = (
            (at + a, at + b)
            for at, end in ends
            for a, b in split.paragraphs(text[at:end], usual // density, longest // density)
        )
        found = message.memo[Passage] = tuple(Passage(a, b, array("I", terms(text[a:b]))) for a, b in spans)
    return found


def shared_terms(wanted: set[int], message: Message) -> set[int]:
    return wanted.intersection(chain.from_iterable(passage.terms for passage in passages(message)))


def _density(message: Message) -> int:
    """CJK says as much in half the characters."""
    return 1 if message.text.isascii() or not CJK.search(message.text[:200]) else 2
