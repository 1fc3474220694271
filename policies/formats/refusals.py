"""What an upstream's error says about the prompt. The wordings are in refusals.yaml."""

import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import yaml

from ctxfold.policies.text.json import count_in

_STATUSES = (200, 400, 413, 422, 500)  # 200 for an error inside a reply
_READ_BYTES = 8000


class Overflow(NamedTuple):
    window: int | None
    prompt_tokens: int | None


def overflow_in(status: int, error: bytes, prompt: bytes) -> Overflow | None:
    """What an error says about the model's window, if the prompt was too long for it."""
    if status not in _STATUSES or not _search("overflows", error) or _search("rate_limits", error):
        return None
    window, size = _search("windows", error), _search("sizes", error)
    if window and window[0].encode() in prompt:  # some errors quote the request, whose text says nothing of the model
        return None
    return Overflow(_number(window), _number(size))


def refuses_signature(status: int, error: bytes) -> bool:
    return status in _STATUSES and _search("signatures", error) is not None


def _number(found: re.Match[str] | None) -> int | None:
    return count_in(int(found[found.lastindex or 0].replace(",", "")[:11] or 0)) or None if found else None


def _search(kind: str, error: bytes) -> re.Match[str] | None:
    return _patterns()[kind].search(error[:_READ_BYTES].decode(errors="replace"))


@cache
def _patterns() -> dict[str, re.Pattern[str]]:
    listed = yaml.load((files(__package__) / "refusals.yaml").read_bytes(), yaml.CSafeLoader)
    return {kind: re.compile("|".join(patterns), re.IGNORECASE) for kind, patterns in listed.items()}
