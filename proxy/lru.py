"""A cache with a limit in bytes."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any


class Lru:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._weight = 0
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()

    def get(self, key: Hashable) -> Any:
        entry = self._entries.get(key)
        if entry is None:
            return None
        self._entries.move_to_end(key)
        return entry[0]

    def put(self, key: Hashable, value: object, weight: int = 1) -> None:
        self.drop(key)
        if weight <= self._limit:
            self._entries[key] = value, weight
            self._weight += weight
        while self._weight > self._limit:
            self._weight -= self._entries.popitem(last=False)[1][1]

    def drop(self, key: Hashable) -> None:
        if entry := self._entries.pop(key, None):
            self._weight -= entry[1]
