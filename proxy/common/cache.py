"""The server's cache."""

import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from ctxfold.policies.caching import Lru

_ACTIVE_SECONDS = 600
_HEAVY_BYTES = 2 << 20
_CEILING_BYTES = 768 << 20


class ActiveCache(Lru):
    """A heavy entry does not count against the limit while it is in use: dropping it would make each turn slow."""

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self._heavy_from = min(_HEAVY_BYTES, limit // 4)
        self._active: OrderedDict[Hashable, tuple[Any, int, float]] = OrderedDict()
        self._active_weight = 0

    def get(self, key: Hashable) -> Any:
        if (entry := self._active.pop(key, None)) is None:
            return super().get(key)
        self._active[key] = entry[0], entry[1], time.monotonic()
        return entry[0]

    def put(self, key: Hashable, value: object, weight: int = 1) -> None:
        if weight < self._heavy_from:
            super().put(key, value, weight)
            return
        self.drop(key)
        self._active[key] = value, weight, time.monotonic()
        self._active_weight += weight
        self.trim()

    def drop(self, key: Hashable) -> None:
        super().drop(key)
        if entry := self._active.pop(key, None):
            self._active_weight -= entry[1]

    def trim(self) -> None:
        """What has gone idle, or is the oldest past the ceiling, becomes an ordinary entry."""
        while self._active:
            key, (value, weight, used_at) = next(iter(self._active.items()))
            has_room = self._active_weight <= _CEILING_BYTES or len(self._active) == 1
            if has_room and used_at > time.monotonic() - _ACTIVE_SECONDS:
                return
            super().put(key, value, weight)
