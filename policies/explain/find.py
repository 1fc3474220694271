"""Where a phrase went."""

import re
from unicodedata import normalize

from msgspec import Struct

from ctxfold.policies.explain.explanation import Explanation

_CONTEXT_CHARS = 40


class Occurrence(Struct, frozen=True):
    where: str  # in the prompt: a layer. In the history: the message's fate
    turn: int | None
    message: int | None
    speaker: str
    reason: str
    excerpt: str


class Finding(Struct, frozen=True):
    phrase: str
    in_prompt: list[Occurrence]
    in_history: list[Occurrence]


def find(explanation: Explanation, phrase: str) -> Finding:
    """Case, spacing and how an accent is encoded do not matter."""
    pattern = re.compile(r"\s+".join(map(re.escape, normalize("NFC", phrase).split())), re.IGNORECASE)
    in_prompt = [
        Occurrence(part.layer, part.turn, part.message, part.speaker, part.reason, _excerpt(found))
        for part in explanation.parts
        if (found := pattern.search(normalize("NFC", part.text)))
    ]
    quoted = {occurrence.message for occurrence in in_prompt}
    in_history = []
    for message in explanation.messages:
        if found := pattern.search(normalize("NFC", message.text)):
            is_left_out = message.fate != "dropped" and message.message not in quoted
            reason = f"{message.reason}, but not these words" if is_left_out else message.reason
            in_history.append(
                Occurrence(message.fate, message.turn, message.message, message.role, reason, _excerpt(found))
            )
    return Finding(phrase, in_prompt, in_history)


def _excerpt(found: re.Match[str]) -> str:
    text, start, end = found.string, max(0, found.start() - _CONTEXT_CHARS), found.end() + _CONTEXT_CHARS
    return "…" * (start > 0) + " ".join(text[start:end].split()) + "…" * (end < len(text))
