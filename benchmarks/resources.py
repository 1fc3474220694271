"""Memory, storage, and latency as the database grows."""

import asyncio
import json
import resource
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

from benchmarks import data
from benchmarks.latency import added
from benchmarks.rig import Rig, play, rig, timed
from tests.support.talk import assistant, system, user

_CONVERSATIONS = 10_000
_STREAMS = 1000
_MESSAGES = 1_000_000
_CLIENTS = 8


async def measure(folder: Path) -> dict[str, float]:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    figures: dict[str, float] = {}
    for part in (_rotation, _streams, _storage, _growth):
        async with rig(folder / f"{part.__name__}.db") as running:
            figures |= await part(running)
    return figures


async def _crowd(running: Rig, bodies: Iterable[bytes]) -> None:
    shared = iter(bodies)
    await asyncio.gather(*(play(running.proxy, shared) for _ in range(_CLIENTS)))


async def _rotation(running: Rig) -> dict[str, float]:
    """Each conversation is over budget, and comes round twice."""
    pool = list(islice(data.exchanges(1), 3000))

    def rounds() -> Iterator[bytes]:
        for end in (42, 44):
            for number in range(_CONVERSATIONS):
                talk = [message for step in range(21) for message in pool[(number * 7 + step) % len(pool)]]
                yield from data.bodies([system(), user(f"Case {number}."), assistant(), *talk], range(end, end + 1))

    idle = running.resident_mb()
    await play(running.proxy, data.chat(1, 16_000, 31))
    loaded = running.resident_mb()
    await _crowd(running, rounds())
    return {
        "resident MB, idle": idle,
        "resident MB, after one long chat": loaded,
        "resident MB, peak with 10,000 conversations": running.resident_mb("VmHWM"),
    }


async def _streams(running: Rig) -> dict[str, float]:
    bodies = [data.chat(seed, 500, 1, stream=True)[0] for seed in range(_STREAMS)]
    started = time.perf_counter()
    await asyncio.gather(*(timed(running.proxy, body, {"x-pause": "0.1", "x-chunks": "50"}) for body in bodies))
    return {
        "1,000 five-second streams at once, s": time.perf_counter() - started,
        "resident MB, peak with 1,000 streams": running.resident_mb("VmHWM"),
    }


async def _storage(running: Rig) -> dict[str, float]:
    """Ten chats of 100,000 tokens with every turn played. Replies are logged too, at their usual length."""
    transcripts = 0
    for seed in range(10):
        bodies = data.chat(seed, 0, 240)
        await play(running.proxy, bodies, {"x-reply": "60"})
        transcripts += len(bodies[-1])
    await asyncio.sleep(0.5)
    with closing(sqlite3.connect(running.proxy.db)) as database:
        (size,) = database.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()
    return {"database size / final transcripts": size / transcripts}


async def _growth(running: Rig) -> dict[str, float]:
    def filler() -> Iterator[bytes]:
        for number in range(_MESSAGES // 25):
            talk = [(user, assistant)[at % 2](f"Message {at} of conversation {number}.") for at in range(25)]
            yield json.dumps({"model": "gpt-4o", "messages": talk}).encode()

    empty = await added(running, "empty", [data.chat(seed, 16_000, 61) for seed in range(5)])
    await _crowd(running, filler())
    full = await added(running, "full", [data.chat(seed, 16_000, 61) for seed in range(5, 10)])
    return {
        "added ms at 16k, empty database": empty["empty: median"],
        "added ms at 16k, a million messages": full["full: median"],
    }
