"""A message as the passages that recall can quote."""

from array import array
from itertools import chain
from typing import NamedTuple

from ctxfold.policies.conversation.message import Message
from ctxfold.policies.text import split
from ctxfold.policies.text.terms import terms

PASSAGE_CHARS = 500
# People put what matters in asides, so a user's message is quoted whole where it can be.
USER_PASSAGE_CHARS = 800


class Passage(NamedTuple):
    start: int
    end: int
    terms: "array[int]"


def passages(message: Message) -> tuple[Passage, ...]:
    found: tuple[Passage, ...] | None = message.memo.get(Passage)
    if found is None:
        text = message.text
        longest = USER_PASSAGE_CHARS if message.role == "user" else PASSAGE_CHARS
        if message.tokens * 2 > len(text):  # CJK says as much in a third of the characters
            longest //= 3
        spans = split.passages(text, longest)
        found = message.memo[Passage] = tuple(Passage(a, b, array("I", terms(text[a:b]))) for a, b in spans)
    return found


def shared_terms(wanted: set[int], message: Message) -> set[int]:
    return wanted.intersection(chain.from_iterable(passage.terms for passage in passages(message)))
