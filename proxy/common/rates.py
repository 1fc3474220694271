"""A token bucket."""

import time


class Rate:
    def __init__(self, per_minute: float, burst: float) -> None:
        self._per_second, self._burst = per_minute / 60, burst
        self._left, self._counted_at = burst, time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        self._left = min(self._burst, self._left + (now - self._counted_at) * self._per_second)
        self._counted_at, is_allowed = now, self._left >= 1
        self._left -= is_allowed
        return is_allowed

    @property
    def seconds_to_wait(self) -> float:
        return max(0, 1 - self._left) / self._per_second
