"""How much of a history is read for the memory and for recall, which takes up to twenty times its size."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from ctxfold.policies.conversation.message import Message

READ_TOKENS, _READ_MESSAGES = 2_000_000, 20_000  # at the end, at least
_OPENING_TOKENS, _OPENING_MESSAGES = 250_000, 200
READ_CHARS, _TOKENS_EACH = 1_000_000, 250_000  # of one message, half from either end


def unread_of(messages: Sequence[Message], tokens: int) -> range:
    """It grows in large steps, since the rest is indexed anew at each."""
    if len(messages) <= _READ_MESSAGES and tokens <= READ_TOKENS:
        return range(0)
    totals = [0, *accumulate(min(message.tokens, _TOKENS_EACH) for message in messages)]
    start = min(_OPENING_MESSAGES, bisect_left(totals, _OPENING_TOKENS))
    by_size = bisect_left(totals, _in_steps(totals[-1], READ_TOKENS)) - 1
    return range(start, max(start, by_size, _in_steps(len(messages), _READ_MESSAGES)))


def _in_steps(size: int, limit: int) -> int:
    return (size - limit) // (limit // 4) * (limit // 4)
