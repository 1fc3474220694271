"""Running long computations off the event loop, so that none waits behind one that is far larger."""

import asyncio
from bisect import bisect_left
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

# Below this, changing threads would cost more than the work does.
_BRIEF_BYTES = 120_000
_LANE_BYTES = (1 << 20, 4 << 20, 16 << 20)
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
