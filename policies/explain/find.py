"""Where a phrase went."""

import re
from typing import TYPE_CHECKING
from unicodedata import normalize

from msgspec import Struct

from ctxfold.policies.explain.provenance import Explanation

if TYPE_CHECKING:
    from ctxfold.policies.planning.note import NoteBuilder

_CONTEXT_CHARS = 40
_MOST_JUDGED = 20


class Occurrence(Struct, frozen=True):
    where: str  # in the prompt: a layer. In the history: the message's fate
    turn: int | None
    message: int | None
    speaker: str
    reason: str
    excerpt: str
    not_recalled: str = ""  # why, for a message whose words the prompt lacks


class Finding(Struct, frozen=True):
    phrase: str
    in_prompt: list[Occurrence]
    in_history: list[Occurrence]


def find(explanation: Explanation, phrase: str, recall: "NoteBuilder | None" = None) -> Finding:
    """Case, spacing and how an accent is encoded do not matter."""
    pattern = re.compile(r"\s+".join(map(re.escape, normalize("NFC", phrase).split())), re.IGNORECASE)

    def holds_it(text: str) -> bool:
        return pattern.search(normalize("NFC", text)) is not None

    in_prompt = [
        Occurrence(part.layer, part.turn, part.message, part.speaker, part.reason, _excerpt(found))
        for part in explanation.parts
        if (found := pattern.search(normalize("NFC", part.text)))
    ]
    quoted = {occurrence.message for occurrence in in_prompt}
    in_history: list[Occurrence] = []
    for message in explanation.messages:
        if found := pattern.search(normalize("NFC", message.text)):
            is_left_out = message.fate != "dropped" and message.message not in quoted
            reason = f"{message.reason}, but not these words" if is_left_out else message.reason
            is_lacking = message.message not in quoted and message.fate != "kept" and len(in_history) < _MOST_JUDGED
            why = recall.why_not_recalled(message.message, holds_it) if recall and is_lacking else ""
            in_history.append(
                Occurrence(message.fate, message.turn, message.message, message.role, reason, _excerpt(found), why)
            )
    return Finding(phrase, in_prompt, in_history)


def _excerpt(found: re.Match[str]) -> str:
    text, start, end = found.string, max(0, found.start() - _CONTEXT_CHARS), found.end() + _CONTEXT_CHARS
    return "…" * (start > 0) + " ".join(text[start:end].split()) + "…" * (end < len(text))
