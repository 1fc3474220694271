"""What an upstream's error says about a prompt that was too long."""

import re
from typing import NamedTuple

from ctxfold.policies.text.json import count_in

_OVERFLOW = re.compile(
    r"context[_ ]length[_ ]exceeded|exceed_context_size|maximum context length|prompt is too long"
    r"|exceeds? the (?:available |model's )?context|input token count.{0,40}exceeds|exceeded model token limit",
    re.IGNORECASE,
)


_WINDOW = re.compile(
    r'maximum context length is (\d+)|"n_ctx": ?(\d+)|tokens (?:>|\\u003e) (\d+) maximum'
    r"|tokens allowed \(?(\d+)|limit of (\d+) tokens|token limit: (\d+)"
)


_PROMPT_SIZE = re.compile(
    r'"n_prompt_tokens": ?(\d+)|too long: (\d+) tokens|input token count \((\d+)|resulted in (\d+) tokens'
    r"|\b(\d+) (?:in (?:the|your) (?:messages|prompt)|input tokens|of text input)"
)


class Overflow(NamedTuple):
    window: int | None
    prompt_tokens: int | None


def overflow_in(status: int, body: bytes, prompt: bytes) -> Overflow | None:
    """What an error says about the model's window, if the prompt was too long for it."""
    text = body[:8000].decode(errors="replace")
    if status not in (400, 413, 422, 500) or not _OVERFLOW.search(text):
        return None
    window, size = _WINDOW.search(text), _PROMPT_SIZE.search(text)
    if window and window[0].encode() in prompt:  # some errors quote the request, whose text says nothing of the model
        return None
    return Overflow(*(found and count_in(int(found[found.lastindex or 0][:11])) for found in (window, size)))
