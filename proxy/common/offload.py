"""Running long computations off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

# They share one interpreter lock, so more threads would only make the event loop wait longer for it.
_threads = ThreadPoolExecutor(2, "ctxfold-plan")


async def compute(is_long: bool, work: Callable[[*Ts], T], *arguments: *Ts) -> T:
    """Short work is done at once, since changing threads would cost more than it does."""
    if not is_long:
        return work(*arguments)
    return await asyncio.get_running_loop().run_in_executor(_threads, work, *arguments)
