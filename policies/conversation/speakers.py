"""Who is speaking in a message, and which part of it is their own."""

import re

from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.instructions import without_instructions
from ctxfold.policies.conversation.message import Message
from ctxfold.policies.text.split import Span

_SENDER = re.compile(r"^[\[<【]?([^\W\d_][\w .'-]{0,30}?)(?:[\]>】][:：]?|:(?=\s)|：)\s*", re.MULTILINE)
_CHUNK = re.compile(r"\[[^\]\n]{1,80}\] *|[^\n]*\n|[^\n]+")
_WORD = re.compile(r"[^\W\d_]+|\d+")
_COMPARED_MESSAGES = 2
_EDGE_CHARS = 2000
_ALIKE = 0.7


def sender_of(message: Message, start: int = 0) -> str:
    """The `name` field, or else the prefix under which the text at `start` stands. A prefix may be a mere label."""
    text = message.text
    if message.name or message.is_result or not (first := _SENDER.match(text)):
        return message.name
    if not start:
        return first[1]
    return [found[1] for found in _SENDER.finditer(text, 0, start + 40) if found.start() <= start][-1]


def own_span(history: History, at: int) -> Span:
    """A user's message without what their client adds at either end: instructions, or a line such as the time."""
    text, turn = history.messages[at].text, history.turns[at]
    if (typed := without_instructions(history.messages[at])) != (0, len(text)):
        return typed
    if turn <= _COMPARED_MESSAGES or not history.messages[at].opens_turn or not ("\n" in text or text[:1] == "["):
        return 0, len(text)
    others = [history.messages[history.opening_of(turn - back)].text for back in range(1, _COMPARED_MESSAGES + 1)]
    start = _repeated_chars([_CHUNK.findall(each[:_EDGE_CHARS]) for each in (text, *others)])
    end = len(text) - _repeated_chars([_CHUNK.findall(each[-_EDGE_CHARS:])[::-1] for each in (text, *others)])
    spans = ((start, end), (start, len(text)), (0, len(text)))
    return next((span for span in spans if text[span[0] : span[1]].strip()), spans[-1])


def _repeated_chars(chunked: list[list[str]]) -> int:
    """Of the first text. The last chunk of each is left out, since something must be the message itself."""
    chars = 0
    for ours, *theirs in zip(*(chunks[:-1] for chunks in chunked), strict=False):
        if not all(_is_alike(ours, other) for other in theirs):
            break
        chars += len(ours)
    return chars


def _is_alike(one: str, other: str) -> bool:
    ours, theirs = (["0" if word.isdigit() else word for word in _WORD.findall(text)] for text in (one, other))
    return sum(a == b for a, b in zip(ours, theirs, strict=False)) >= _ALIKE * max(len(ours), len(theirs))
