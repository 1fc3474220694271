"""A JSON body, split into its list of messages and the bytes around them."""

import codecs
import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Raw

from ctxfold.policies.text.json import BadRequest, TooLarge, too_deep
from ctxfold.policies.text.scanning import has_more_values

MAX_MESSAGES = 200_000
MAX_BODY_VALUES = 2_000_000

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


def split_body(body: bytes, key: str, least: int = 1) -> tuple[Envelope, list[Raw]]:
    """The entries of the list under `key`, unread, and the bytes around them. Raises `BadRequest`."""
    if has_more_values(body, MAX_BODY_VALUES):
        raise TooLarge(f"The body may hold at most {MAX_BODY_VALUES:,} JSON values.")
    raws, readable = _value_under(body, key, list[Raw])
    if not least <= len(raws) <= MAX_MESSAGES:
        raise BadRequest(f"{key!r} must hold between {least} and {MAX_MESSAGES} entries, not {len(raws)}.")
    if not raws:
        start = _span_under(body, key)[0] + 1
        return Envelope(body[:start], (b",",), body[start:]), []
    base = _address(readable)
    start, end = _address(raws[0]) - base, _address(raws[-1]) - base + len(raws[-1])
    if readable is not body:
        raws = [Raw(memoryview(body)[(at := _address(raw) - base) : at + len(raw)]) for raw in raws]
    return Envelope(body[:start], _gaps(body, raws, start, end), body[end:]), raws


def listed_body(body: bytes, key: str) -> bytes:
    """`body` itself, unless what is under `key` is missing or a text: then with a list of that user's message."""
    start, end = _span_under(body, key)
    if start == end:
        close = body.rindex(b"}")
        comma = b"" if body[:close].rstrip().endswith(b"{") else b","
        return b'%s%s"%s":[]}' % (body[:close], comma, key.encode())
    if body.startswith((b'"', b"null"), start):
        entry = b'{"role":"user","content":%s}' % body[start:end] if body.startswith(b'"', start) else b""
        return b"%s[%s]%s" % (body[:start], entry, body[end:])
    return body


def grouped(envelope: Envelope, raws: list[Raw], starts: list[int]) -> tuple[Envelope, Sequence[bytes | Raw]]:
    """With the entries from each start to the next joined into one, together with the gaps between them."""
    if len(starts) == len(raws):
        return envelope, raws
    gaps, spans = envelope.gaps, pairwise([*starts, len(raws)])
    if len(gaps) == 1:
        return envelope, [raws[start] if end - start == 1 else gaps[0].join(raws[start:end]) for start, end in spans]
    groups = [Envelope(b"", gaps[start : end - 1], b"").around(raws[start:end]) for start, end in spans]
    return envelope._replace(gaps=tuple(gaps[start - 1] for start in starts[1:]) or (b",",)), groups


@cache
def _decoder(key: str, kind: Any) -> Callable[[bytes], Any]:
    value = ("value", kind, Raw()) if kind is Raw else ("value", kind)
    return msgspec.json.Decoder(msgspec.defstruct("Body", [value], rename={"value": key})).decode


def _span_under(body: bytes, key: str) -> tuple[int, int]:
    """Empty where the key is missing."""
    value, readable = _value_under(body, key, Raw)
    start = _address(value) - _address(readable) if len(value) else 0
    return start, start + len(value)


def _value_under(body: bytes, key: str, kind: Any) -> tuple[Any, bytes]:
    """The value, and the bytes that it was read from: `body`, or a copy of the same length."""
    try:
        try:
            return _decoder(key, kind)(body).value, body
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            # msgspec refuses a byte order mark and lone surrogates, so they are blanked.
            blanked = b"   " + body[3:] if body.startswith(codecs.BOM_UTF8) else body
            readable = _SURROGATE_ESCAPE.sub(rb"\\u00", blanked)
            return _decoder(key, kind)(readable).value, readable
    except RecursionError:
        raise too_deep() from None
    except msgspec.ValidationError as error:
        raise BadRequest(f"The body must be an object with a list of {key!r}: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadRequest(f"The body is not valid JSON: {error}") from None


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
