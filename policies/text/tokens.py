"""Token counting."""

from collections.abc import Callable
from functools import cache

import tiktoken

Counter = Callable[[str], int]

# tiktoken panics on a run of a million spaces, and merges long runs slowly.
_SLICE_CHARS = 16_000


@cache
def counter(encoding_name: str) -> Counter:
    encode = tiktoken.get_encoding(encoding_name).encode_ordinary

    def count(text: str) -> int:
        if len(text) <= _SLICE_CHARS:
            return len(encode(text))
        return sum(len(encode(text[at : at + _SLICE_CHARS])) for at in range(0, len(text), _SLICE_CHARS))

    return count
