"""Parsed histories, cached so that the work on a request follows its new messages."""

from collections.abc import Hashable, Sequence
from typing import Generic

from blake3 import blake3
from msgspec import Raw

from ctxfold.policies.caching import Lru
from ctxfold.policies.conversation.history import H, History

_HINT_BYTES = 1 << 16
# How many messages a request usually adds: a reply and the next message, then a few tool results or a missed turn.
_LIKELY_NEW = (2, 0, 3, 4, 1, 5, 6)


class HistoryCache(Generic[H]):
    def __init__(self, cache: Lru) -> None:
        self._cache = cache

    def read(self, empty: H, raws: Sequence[bytes | Raw]) -> H:
        """`empty` says whose history it is, and in which format and encoding."""
        base = self.nearest(empty, raws)
        shared = base.shared_with(raws)
        if shared == len(base) == len(raws):
            return base
        return self.keep(base.reading(shared, raws[shared:]), base, shared)

    def nearest(self, empty: H, raws: Sequence[bytes | Raw]) -> H:
        """The history that `raws` is likeliest to go on from."""
        if not raws:
            return empty
        opening = _opening_key(empty, raws[0])
        ends = (len(raws) - new for new in _LIKELY_NEW if new < len(raws))
        earlier = (self._cache.get(_key(opening, end, raws[max(0, end - 2) : end])) for end in ends)
        # After an edit or a longer gap, start from the latest conversation that opened the same way.
        base: H = next(filter(None, earlier), None) or self._cache.get(self._cache.get(opening)) or empty
        return base

    def keep(self, history: H, base: H, shared: int) -> H:
        """Keeps `history`, in place of `base` if it merely goes on from there."""
        if not history.messages:
            return history
        opening = _opening_key(history, history.messages[0].raw)
        if shared >= max(1, len(base) - 1):
            self._cache.drop(_key(opening, len(base), [message.raw for message in base.messages[-2:]]))
        key = _key(opening, len(history), [message.raw for message in history.messages[-2:]])
        self._cache.put(key, history, history.weight)
        self._cache.put(opening, key, 500)
        return history


def _opening_key(history: History, first: bytes | Raw) -> Hashable:
    return history.root, history.format.name, history.encoding, blake3(memoryview(first)[:_HINT_BYTES]).digest()


def _key(opening: Hashable, length: int, last: Sequence[bytes | Raw]) -> Hashable:
    """Only a hint: what it finds is compared byte for byte."""
    return opening, length, *(blake3(memoryview(raw)[-_HINT_BYTES:]).digest() for raw in last)
