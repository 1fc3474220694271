"""Running long computations off the event loop, so that none waits behind one that is far larger."""

import asyncio
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

# Below this, changing threads would cost more than the work does.
_BRIEF_BYTES = 120_000
_LANE_BYTES = (1 << 20, 4 << 20, 16 << 20)
_PATIENT_SECONDS, _STRETCH_SECONDS, _PAUSE_SECONDS = 0.03, 0.0005, 0.00002
# They share one interpreter lock, so more threads would only make the event loop wait longer for it.
_lanes = [ThreadPoolExecutor(threads, "ctxfold-plan") for threads in (2, 1, 1, 1)]


async def compute(size: int, work: Callable[[*Ts], T], *arguments: *Ts) -> T:
    """`size` is about the bytes of text that would take as long to read."""
    if size <= _BRIEF_BYTES:
        return work(*arguments)
    return await asyncio.get_running_loop().run_in_executor(_lanes[bisect_left(_LANE_BYTES, size)], work, *arguments)


async def offload(work: Callable[[*Ts], T], *arguments: *Ts, size: int = 0) -> T:
    """Never on the event loop."""
    return await compute(max(size, _BRIEF_BYTES + 1), work, *arguments)


def giving_way(items: Iterable[T]) -> Iterator[T]:
    """For a long loop on a thread that keeps letting go of the interpreter for an instant, as counting tokens does.

    Each time it takes the lock back before the event loop has woken, and the loop's wait for its turn starts again.
    """
    due = time.perf_counter() + _PATIENT_SECONDS
    for item in items:
        yield item
        if time.perf_counter() > due:
            time.sleep(_PAUSE_SECONDS)
            due = time.perf_counter() + _STRETCH_SECONDS
