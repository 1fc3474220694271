"""Keeping what has been computed."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, Protocol, TypeVar

T = TypeVar("T")


class lazy(Generic[T]):
    """Python 3.11's `cached_property` has one lock for all instances, so one long plan would stall every other."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            raise AttributeError(self._name)
        value = instance.__dict__[self._name] = self._compute(instance)
        return value


class Lru:
    """A cache with a limit on its entries' weights, which are usually bytes."""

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


class OfPrefix(Protocol):
    """Something that describes the first `end` messages of a conversation."""

    @property
    def end(self) -> int: ...


P = TypeVar("P", bound=OfPrefix)


class PrefixCache:
    """Values that hold for every conversation with the same start."""

    def __init__(self, values: dict[object, tuple[Any, ...]] | None = None) -> None:
        self._values = values or {}

    def furthest(self, key: object, end: int, default: P) -> P:
        """The value under `key` that reaches furthest without going past `end`."""
        usable = (value for value in self._values.get(key, ()) if value.end <= end)
        return max(usable, key=lambda value: value.end, default=default)

    def put(self, key: object, value: OfPrefix, slots: int = 1) -> None:
        others = (other for other in self._values.get(key, ()) if other.end != value.end)
        self._values[key] = (value, *others)[:slots]

    def up_to(self, end: int) -> "PrefixCache":
        entries = self._values.copy().items()  # another thread may be adding to it
        return PrefixCache({key: tuple(value for value in kept if value.end <= end) for key, kept in entries})
