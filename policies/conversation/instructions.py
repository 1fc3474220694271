"""Instructions that a client sends in a user's name: AGENTS.md and its kin, skills, reminders, the environment."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ctxfold.policies.conversation.message import Message

_OPENING = re.compile(
    r"^(?:(#+ [\w.-]+\.md instructions[^\n]*)\s*)?"
    r"<((?:[\w-]+[ _-])?(?:reminder|instructions?|skills?)|environment[_-]\w+)>",
    re.IGNORECASE | re.MULTILINE,
)
_SUBJECT_CHARS = 60
_MOST_BLOCKS = 50


class Instructions(NamedTuple):
    start: int
    end: int
    subject: str  # a later block with the same one takes its place


def instructions_in(message: Message) -> tuple[Instructions, ...]:
    found: tuple[Instructions, ...] | None = message.memo.get(Instructions)
    if found is None:
        may_hold = message.role == "user" and "</" in message.text
        found = message.memo[Instructions] = tuple(_blocks(message.text)) if may_hold else ()
    return found


def without_instructions(message: Message) -> tuple[int, int]:
    """What is left between the blocks at either end of the text. It may be empty."""
    text, start, end = message.text, 0, len(message.text)
    if not (blocks := instructions_in(message)):
        return start, end
    for block in blocks:
        if not text[start : block.start].strip():
            start = block.end
    for block in reversed(blocks):
        if block.start >= start and not text[block.end : end].strip():
            end = block.start
    return end - len(text[start:end].lstrip()), end


def is_only_instructions(text: str) -> bool:
    if "</" not in text:
        return False
    blocks = list(_blocks(text))
    gaps = zip([0, *(block.end for block in blocks)], [*(block.start for block in blocks), len(text)], strict=True)
    return bool(blocks) and not any(text[start:end].strip() for start, end in gaps)


def _blocks(text: str) -> Iterator[Instructions]:
    at = 0
    for _ in range(_MOST_BLOCKS):
        if not (opening := _OPENING.search(text, at)):
            return
        header, tag = opening.groups()
        if (close := text.find(f"</{tag}>", opening.end())) < 0:
            return
        at = close + len(tag) + 3
        # There is one environment, but a reminder or a skill is told from the others by how it starts.
        start = "" if tag.lower().startswith("environment") else text[opening.end() : close][:_SUBJECT_CHARS]
        yield Instructions(opening.start(), at, header or f"{tag} {start}")
