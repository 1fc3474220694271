"""Token counting."""

from collections.abc import Callable, Sized
from functools import cache, partial
from pathlib import Path

from tokenizers import Tokenizer

from ctxfold.policies.text.json import printable

Counter = Callable[[str], int]

BUNDLED_ENCODING = "cl100k_base_offline"
# Long runs of one character merge slowly, and tiktoken panics on a million spaces.
_SLICE_CHARS = 16_000


@cache
def counter(encoding_name: str) -> Counter:
    encode = _encoder(encoding_name)

    def count(text: str) -> int:
        text = printable(text)
        if len(text) <= _SLICE_CHARS:
            return len(encode(text))
        return sum(len(encode(text[at : at + _SLICE_CHARS])) for at in range(0, len(text), _SLICE_CHARS))

    return count


def _encoder(encoding_name: str) -> Callable[[str], Sized]:
    """The bundled encoding runs on tokenizers, which gives tiktoken's counts in a tenth of the time."""
    if encoding_name == BUNDLED_ENCODING:
        tokenizer = Tokenizer.from_file(Path(__file__).parents[1] / "vocabulary" / "cl100k_base.json").compile()
        return partial(tokenizer.encode, add_special_tokens=False)
    import tiktoken

    return tiktoken.get_encoding(encoding_name).encode_ordinary
