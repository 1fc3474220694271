"""What a prompt would have cost its reply: the values that the reply took from earlier in the history.

It shares no pattern with the engine, so that it can find what the engine overlooks. It means something only where the
model that wrote the reply saw the whole history.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.message import Message
from ctxfold.policies.formats.request import Request
from ctxfold.policies.state.state import State

_VALUE = re.compile(
    r"""(?<![\w/.@-])(?:
          [\w.+-]+@[\w-]+(?:\.[\w-]+)+                                 # an address
        | (?:~|\.{0,2})/?(?:[\w.-]+/)+[\w-]+\.\w{1,8} | (?:/[\w.-]*\w){2,}  # a path
        | [A-Za-z_][\w-]+\.[a-z]{1,4}(?![\w(])                         # a file
        | \d+(?:[,.:-]\d+)*(?![\w-])                                   # a figure
        | (?=[\w-]*\d)\w+(?:-\w+)*                                     # an id
        | _*[A-Za-z]+(?:_+[A-Za-z]+)+_* | [A-Za-z][a-z]+(?:[A-Z][a-z]*)+   # a code name
        | (?<=[a-z,][ ])[A-Z][a-z]{2,}(?:[ ][A-Z][a-z]+)*              # a name, unless it opens a sentence
        ) | (?<=\.)[A-Za-z]+(?:_+\w+)+ | (?<=[《「“])[^\s《》「」“”]{2,20}(?=[》」”])""",
    re.VERBOSE | re.ASCII,
)
_ROUND_FIGURE = re.compile(r"\d{1,2}|\d0+|\d[.,]\d|\d,000|\d+(?:st|nd|rd|th)|(?:19|20)\d\d")
_WORD = re.compile(r"[A-Za-z0-9]+|[^\0-\x7f]")
_STRETCH_MESSAGES = 32
_SHORTEST, _LONGEST = 3, 120
_READ_CHARS, _MOST_VALUES = 50_000, 200


class Taken(NamedTuple):
    value: str
    message: int  # the latest that holds it
    turn: int


class _Words(NamedTuple):
    """Of each full stretch among the first `end` messages."""

    end: int
    stretches: tuple[frozenset[str], ...]


@dataclass
class Loss:
    """Over many requests."""

    taken: int = 0
    misses: list[tuple[str, Taken]] = field(default_factory=list)  # each with the request that it was missed in

    def add(self, taken: Sequence[Taken], history: History, state: State, request: str) -> None:
        self.taken += len(taken)
        self.misses += [(request, each) for each in missing(taken, history, state)]

    @property
    def share_kept(self) -> float | None:
        return 1 - len(self.misses) / self.taken if self.taken else None

    def listed(self) -> list[dict[str, object]]:
        return [
            {"request": request, "value": value, "source_turn": turn, "source_message": message}
            for request, (value, message, turn) in self.misses
        ]


def values_in(text: str) -> list[str]:
    found = dict.fromkeys(match[0] for match in _VALUE.finditer(text[:_READ_CHARS]))
    fitting = (value for value in found if _SHORTEST - (not value.isascii()) <= len(value) <= _LONGEST)
    return [value for value in fitting if not _ROUND_FIGURE.fullmatch(value)][:_MOST_VALUES]


def taken_values(request: Request, history: History, reply: Iterable[Message]) -> list[Taken]:
    """Without those that every prompt holds: in the instructions, the tools, or the newest message and its call."""
    values = values_in("\n".join(message.quotable for message in reply if message.role == "assistant"))
    if not values:
        return []
    newest = next((at for at in reversed(range(len(history))) if not history.messages[at].is_result), 0)
    given = [*(message.text for message in request.instructions(history.encoding)), str(request.schemas)]
    always, stretches = "\n".join(given), _stretches_of(history)
    sources = ((value, _last_holder(history, stretches, value)) for value in values if not _holds(always, value))
    return [Taken(value, at, history.turns[at]) for value, at in sources if at is not None and at < newest]


def missing(taken: Sequence[Taken], history: History, state: State) -> list[Taken]:
    fold = state.fold
    doubtful = [each for each in taken if fold and (each.message < fold.kept or fold.clips)]
    if not doubtful:
        return []
    text = "\n".join(_prompt_texts(history, state))
    return [each for each in doubtful if not _holds(text, each.value)]


def _prompt_texts(history: History, state: State) -> Iterator[str]:
    clips = {at: chars for at, chars, _ in state.fold.clips} if state.fold else {}
    for at in state.positions(history):
        yield (history.clipped(at, clips[at]) if at in clips else history.messages[at]).quotable
    yield from (f"{line.sender} {line.subject}\n{line.text}" for block in state.blocks for line in block.lines)


def _last_holder(history: History, stretches: Sequence[frozenset[str]], value: str) -> int | None:
    """The latest message that holds `value`. Stretches that lack one of its words are not read."""
    # A value beyond ASCII may match inside a word, so only its characters beyond ASCII must be there.
    words = {word for word in _WORD.findall(value) if word.isascii() == value.isascii()}
    for number in reversed(range(len(stretches) + 1)):
        if number == len(stretches) or words <= stretches[number]:
            start = number * _STRETCH_MESSAGES
            for at in reversed(range(start, min(len(history), start + _STRETCH_MESSAGES))):
                if _holds(history.messages[at].quotable, value):
                    return at
    return None


def _stretches_of(history: History) -> tuple[frozenset[str], ...]:
    known = history.memo.furthest(_Words, len(history), _Words(0, ()))
    ends = range(known.end + _STRETCH_MESSAGES, len(history) + 1, _STRETCH_MESSAGES)
    if ends:
        texts = ("\n".join(each.quotable for each in history.messages[end - _STRETCH_MESSAGES : end]) for end in ends)
        known = _Words(ends[-1], (*known.stretches, *(frozenset(_WORD.findall(text)) for text in texts)))
        history.memo.put(_Words, known)
    return known.stretches


def _holds(text: str, value: str) -> bool:
    """As a whole: 598 is not in 5980."""
    end = len(text)
    while (at := text.rfind(value, 0, end)) >= 0:
        edges = text[at - 1 : at] * value[0].isalnum() + text[at + len(value) : at + len(value) + 1]
        if not value.isascii() or not any(edge.isascii() and (edge.isalnum() or edge == "_") for edge in edges):
            return True
        end = at + len(value) - 1
    return False
