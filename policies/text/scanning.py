"""Walking JSON that is too large to parse, a block at a time, so that neither memory nor other threads suffer."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
from blake3 import blake3

_BLOCK_BYTES = 1 << 16
_KEPT_BLOCKS = 2  # at each end of an abridged string
MOST_READ_BYTES = 8 << 20


class _Block(NamedTuple):
    start: int
    end: int
    structure: bytes | None  # what lies outside strings; None where it is all inside one


class Abridged(NamedTuple):
    raw: bytes
    middles: dict[bytes, memoryview]  # by the marker that stands for each

    def restored(self, rewritten: bytes) -> bytes:
        """`rewritten` was made from `raw`, and has some or all of its markers, in their order."""
        parts: list[bytes | memoryview] = []
        for marker, middle in self.middles.items():
            before, found, after = rewritten.partition(marker)
            if found:
                parts, rewritten = [*parts, before, middle], after
        return b"".join([*parts, rewritten])


def has_more_values(raw: bytes, limit: int) -> bool:
    """It counts commas and opening brackets, which are at most two thirds of valid JSON, as in `[],[],`."""
    if len(raw) * 2 // 3 <= limit or _separators_in(raw) <= limit:
        return False
    count = 0
    for block in _blocks(raw):
        count += sum(map((block.structure or b"").count, (b",", b"[", b"{")))
        if count > limit:
            return True
    return False


def abridged(raw: bytes) -> Abridged:
    """With markers in place of the middles of its longest strings, until no more than `MOST_READ_BYTES` are left."""
    if len(raw) <= MOST_READ_BYTES:
        return Abridged(raw, {})
    runs = (list(run) for is_text, run in groupby(_blocks(raw), lambda block: block.structure is None) if is_text)
    spans = [(run[_KEPT_BLOCKS].start, run[-_KEPT_BLOCKS].start) for run in runs if len(run) > 2 * _KEPT_BLOCKS]
    chosen, size = [], len(raw)
    for start, end in sorted(spans, key=lambda span: span[0] - span[1]):
        if size > MOST_READ_BYTES:
            chosen.append((start, end))
            size -= end - start
    parts, at = [], 0
    middles: dict[bytes, memoryview] = {}
    for start, end in sorted(chosen):
        middle = memoryview(raw)[start:end]
        marker = b" [ctxfold: %d bytes not read, %d-%s] " % (
            len(middle),
            len(middles),
            blake3(middle).hexdigest(16).encode(),
        )
        parts += [raw[at:start], marker]
        middles[marker], at = middle, end
    return Abridged(b"".join([*parts, raw[at:]]), middles)


def _separators_in(raw: bytes) -> int:
    """Those in strings too, which is ten times as quick, and nearly always settles the question."""
    blocks = (np.frombuffer(raw, np.uint8)[at : at + _BLOCK_BYTES] for at in range(0, len(raw), _BLOCK_BYTES))
    return sum(int(np.count_nonzero(block == separator)) for block in blocks for separator in b",[{")


def _blocks(raw: bytes) -> Iterator[_Block]:
    start, in_string = 0, False
    while start < len(raw):
        end = _safe_end(raw, start)
        pieces = raw[start:end].replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')
        is_text = in_string and len(pieces) == 1
        yield _Block(start, end, None if is_text else b"".join(pieces[in_string::2]))
        start, in_string = end, in_string == bool(len(pieces) % 2)


def _safe_end(raw: bytes, start: int) -> int:
    """Inside neither a character nor an escape."""
    end = start + _BLOCK_BYTES
    if end >= len(raw):
        return len(raw)
    end -= next((back for back in range(4) if raw[end - back] & 0xC0 != 0x80), 0)
    if (slash := raw.rfind(b"\\", end - 5, end)) < 0:
        return end
    run = slash + 1 - start - len(raw[start : slash + 1].rstrip(b"\\"))
    return slash if run % 2 else slash + 1
