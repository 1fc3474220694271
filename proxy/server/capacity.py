"""A budget for the bodies that are being received, or waiting to be planned."""

from typing import Self

from ctxfold.proxy.common.errors import ApiError

_LARGEST_BODIES = 4
_LEAST_BYTES = 64 << 20
# Large bodies leave this much more to those that are small.
_SMALL_BYTES, _RESERVE_BYTES = 1 << 20, 64 << 20


class Capacity:
    def __init__(self, max_body_bytes: int) -> None:
        self.free = max(_LARGEST_BODIES * max_body_bytes, _LEAST_BYTES) + _RESERVE_BYTES

    def claim(self) -> "Claim":
        return Claim(self)


class Claim:
    """It grows with the bytes that have come, so a size that is only announced holds nothing."""

    def __init__(self, capacity: Capacity) -> None:
        self._capacity, self._size = capacity, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._capacity.free += self._size

    def grow(self, size: int) -> None:
        if self._capacity.free - size < _RESERVE_BYTES * (self._size + size > _SMALL_BYTES):
            raise ApiError(503, "overloaded", "Too many large requests are under way.", {"retry-after": "2"})
        self._capacity.free -= size
        self._size += size
