"""The largest legal bodies, and an erasure on a large log: their memory, and how long others wait."""

import asyncio
import json
import os
import random
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import numpy as np
import sqlalchemy as sa
from msgspec.structs import replace

from benchmarks import data
from benchmarks.rig import Rig, play, rig, timed
from ctxfold.storage.manifest import read_manifest
from ctxfold.storage.opening import open_database
from ctxfold.storage.pieces import Bundle, Chain, PieceReader, insert_pieces
from ctxfold.storage.tables import requests
from tests.support.proxies import run_cli
from tests.support.talk import assistant, small_talk, user

_BODY_BYTES = 99 << 20
_AT_ONCE = 4
_LOG_REQUESTS, _MESSAGE_BYTES, _USERS = 100_000, 9000, 10
_PROSE = " ".join(message["content"] for message in small_talk(200)[1::2])


def _body(messages: list[dict[str, object]]) -> bytes:
    return json.dumps({"model": "m", "messages": messages}, separators=(",", ":")).encode()


def _one_text(number: int) -> bytes:
    return _body([user(f"{number} 🙂 " + _PROSE * (_BODY_BYTES // len(_PROSE)))])


def _tiny_values(number: int) -> bytes:
    """As many as one message may hold, in as many messages as the body may."""
    return _body([(user, assistant)[at % 2](f"{number}") | {"extra": [{}] * 99_000} for at in range(9)])


def _many_messages(number: int) -> bytes:
    rng, count = random.Random(number), 199_999
    size = _BODY_BYTES // count - 36
    starts = (rng.randrange(len(_PROSE) - size) for _ in range(count))
    return _body([(user, assistant)[at % 2](_PROSE[start : start + size]) for at, start in enumerate(starts)])


SHAPES: dict[str, Callable[[int], bytes]] = {
    "one text": _one_text,
    "tiny values": _tiny_values,
    "many messages": _many_messages,
}


async def measure(folder: Path) -> dict[str, float]:
    figures = {}
    for name, shape in SHAPES.items():
        bodies = list(map(shape, range(_AT_ONCE)))
        async with rig(folder / f"{name}.db") as server:
            await play(server.proxy, data.chat(1, 16_000, 31))  # so that all that loads on first use is loaded
            idle, started = server.resident_mb(), time.perf_counter()
            waits = await _small_requests_during(server, asyncio.gather(*(_send(server, body) for body in bodies)))
            megabytes = sum(map(len, bodies)) / (1 << 20)
            figures |= {
                f"{name}: MB in {_AT_ONCE} bodies": megabytes,
                f"{name}: peak memory, times that": (server.resident_mb("VmHWM") - idle) / megabytes,
                f"{name}: seconds": time.perf_counter() - started,
                **{f"{name}: {key}": value for key, value in waits.items()},
            }
    return figures


async def measure_erasure(folder: Path) -> dict[str, float]:
    db = folder / "large.db"
    async with rig(db) as server:
        await timed(server.proxy, _body([user("Hello")]), {"x-ctxfold-user": "0"})
        async with open_database(str(db)) as database:
            for first in range(0, _LOG_REQUESTS, 2000):
                await database.write(_add_requests, range(first, first + 2000))
        figures = {"log, MB": db.stat().st_size / (1 << 20)}
        erasures = {
            "DELETE of a tenth": lambda: server.proxy.http.delete("/ctxfold/v1/users/1", raise_for_status=True),
            "forget of a tenth": lambda: run_cli("forget", "--user", "2", "--yes", "--db", db, check=True),
        }
        for name, erase in erasures.items():
            started = time.perf_counter()
            figures |= {
                f"{name}: {key}": value for key, value in (await _small_requests_during(server, erase())).items()
            }
            figures[f"{name}: seconds"] = time.perf_counter() - started
    return figures


async def _send(server: Rig, body: bytes) -> None:
    async def in_parts():  # so that this process keeps timing
        for at in range(0, len(body), 1 << 20):
            yield body[at : at + (1 << 20)]

    (await server.proxy.http.post("/v1/chat/completions", data=in_parts(), timeout=3600)).raise_for_status()


async def _small_requests_during(server: Rig, work: Awaitable[object]) -> dict[str, float]:
    running, waits = asyncio.ensure_future(work), []
    while not running.done():
        waits.append(await timed(server.proxy, _body([user(f"Hello {len(waits)}")])))
        await asyncio.sleep(0.01)
    await running
    return {"small p99": float(np.percentile(waits, 99)), "small slowest": max(waits)}


def _add_requests(connection: sa.Connection, numbers: range) -> None:
    """Copies of the first request, each with a message of its own."""
    first = dict(connection.execute(sa.select(requests).order_by(requests.c.seq).limit(1)).mappings().one())
    del first["seq"]
    manifest, bundle, rows = read_manifest(PieceReader(connection), first["manifest"]), Bundle(), []
    for number in numbers:
        history = bundle.extend(Chain(), [os.urandom(_MESSAGE_BYTES)])
        own = {"id": f"{number:021x}", "user": str(number % _USERS), "session": f"s{number}", "reply": None}
        rows.append(first | own | {"manifest": replace(manifest, id=own["id"], history=history).add_to(bundle)})
    insert_pieces(connection, bundle)
    connection.execute(requests.insert(), rows)
