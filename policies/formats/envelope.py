"""A JSON body, split into its list of messages and the bytes around them."""

import codecs
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Raw

from ctxfold.policies.text.json import BadRequest, too_deep

MAX_MESSAGES = 200_000

_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")
_GAP = re.compile(rb"\s*,\s*")


class Envelope(NamedTuple):
    """A body is `head`, its messages with a gap between each two, and `tail`."""

    head: bytes
    gaps: tuple[bytes, ...]  # one entry when they are all alike
    tail: bytes

    def around(self, messages: Sequence[bytes | Raw]) -> bytes:
        if len(self.gaps) == 1:
            return b"".join((self.head, self.gaps[0].join(messages), self.tail))
        spaced = [piece for pair in zip(messages, (*self.gaps, self.tail), strict=True) for piece in pair]
        return b"".join([self.head, *spaced])


def split_body(body: bytes, key: str) -> tuple[Envelope, list[Raw]]:
    """The entries of the list under `key`, unread, and the bytes around them. Raises `BadRequest`."""
    raws, start, end = _locate(body, key)
    return Envelope(body[:start], _gaps(body, raws, start, end), body[end:]), raws


@cache
def _decoder(key: str) -> Callable[[bytes], Any]:
    return msgspec.json.Decoder(msgspec.defstruct("Body", [("entries", list[Raw])], rename={"entries": key})).decode


def _locate(body: bytes, key: str) -> tuple[list[Raw], int, int]:
    """The messages, and where in `body` they start and end."""
    readable = body
    try:
        try:
            raws = _decoder(key)(body).entries
        except msgspec.DecodeError:
            # msgspec refuses a byte order mark and lone surrogates. Blank them in a copy of the same length.
            blanked = b"   " + body[3:] if body.startswith(codecs.BOM_UTF8) else body
            readable = _SURROGATE_ESCAPE.sub(rb"\\u00", blanked)
            raws = _decoder(key)(readable).entries
    except RecursionError:
        raise too_deep() from None
    except msgspec.ValidationError as error:
        raise BadRequest(f"The body must be an object with a list of {key!r}: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadRequest(f"The body is not valid JSON: {error}") from None
    if not 0 < len(raws) <= MAX_MESSAGES:
        raise BadRequest(f"{key!r} must hold between 1 and {MAX_MESSAGES} entries, not {len(raws)}.")
    base = _address(readable)
    start, end = _address(raws[0]) - base, _address(raws[-1]) - base + len(raws[-1])
    if readable is not body:
        raws = [Raw(memoryview(body)[(at := _address(raw) - base) : at + len(raw)]) for raw in raws]
    return raws, start, end


def _address(view: bytes | Raw) -> int:
    """A Raw is a view of the body, so the difference of their addresses is its offset.

    msgspec gives no offsets. Searching the body instead could hit a copy of a message in another field, and ruling
    that out takes a second parse, which makes a split of 100k tokens about four times as slow (0.9 ms against 0.24).
    """
    address: int = np.frombuffer(view, np.uint8).__array_interface__["data"][0]
    return address


def _gaps(body: bytes, raws: list[Raw], start: int, end: int) -> tuple[bytes, ...]:
    gaps, at = [], start
    for raw in raws[:-1]:
        found = _GAP.match(body, at + len(raw))
        assert found  # the body is valid JSON
        gaps.append(found[0])
        at = found.end()
        if len(gaps) == 1 and _all_alike(body, raws, found[0], start, end):
            break
    return tuple(gaps) or (b",",)


def _all_alike(body: bytes, raws: list[Raw], gap: bytes, start: int, end: int) -> bool:
    if sum(map(len, raws)) + len(gap) * (len(raws) - 1) != end - start:
        return False
    return gap == b"," or body.startswith(gap.join(raws), start)
