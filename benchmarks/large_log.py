"""Commands and inspector pages on a log of 100,000 requests.

A few conversations are played through the real proxy, among them one of 2,000 turns and one request of 100,000 tokens.
The short ones are then repeated under new request and session ids, interleaved as live traffic is. Each copy has its
own row, manifest and reply, and passes `ctxfold verify`; copies share the pieces that hold their messages.
"""

import asyncio
import random
import statistics
import time
from collections.abc import Awaitable, Callable, Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from ctxfold.storage.database import Database
from ctxfold.storage.manifest import Manifest, read_manifest
from ctxfold.storage.pieces import Bundle, PieceReader, insert_pieces
from ctxfold.storage.records import Filter, count_requests, read_reply
from ctxfold.storage.tables import requests
from tests.support.proxies import Proxy, as_process, in_process, run_cli
from tests.support.talk import assistant, requests_of, small_talk, system, user
from tests.support.upstream import serving_upstream

REQUESTS = 100_000

_LONG_TURNS = 2000
_OPEN_SESSIONS = 40
_BATCH = 5000
_DAYS = 30
_REPEATS = 5
_SETTLING_SECONDS = 5  # in which a server that has just started adds up its log
_TOKEN = "large-log"

Template = list[tuple[dict[str, Any], Manifest, bytes]]


async def measure(folder: Path, db: str | None = None) -> dict[str, float]:
    """Milliseconds, each the median of five runs, and for a page also its `first` view after the server starts.

    A request's first prompt page pays for parsing its conversation, and its other pages then reuse that.
    """
    db = db or str(folder / "large.db")
    ids = await generate(db)
    return await time_commands(db, ids) | await time_pages(db, ids, folder)


async def generate(db: str, total: int = REQUESTS, long_turns: int = _LONG_TURNS) -> dict[str, str]:
    """Fills an empty log, and gives the ids of a typical request, of the longest session's last, and of the largest."""
    async with serving_upstream() as upstream, in_process(upstream.url, db, budget=4000) as proxy:
        for seed in range(12):
            opening = [system(), user(f"My ticket is ZX-{4400 + seed}. Always answer briefly."), assistant()]
            talk = [*opening, *small_talk(6 + 6 * seed, "zh" if seed % 4 == 3 else "en", seed), user("Which ticket?")]
            for messages in requests_of(talk):
                typical = await _send(proxy, messages, f"short-{seed}")
        await proxy.services.writer.flush()
        database = proxy.services.database
        templates = await database.read(_templates)
        for turn in range(long_turns):  # the session keeps the history, so each request brings only its new message
            longest = await _send(proxy, [user(f"Is parcel PX-{turn:05} still at depot {turn % 97}?")], "long")
        largest = await _send(proxy, [system(), *small_talk(860, seed=99), user("What came first?")], "large")
        await proxy.services.writer.flush()
        await _repeat(database, templates, total - await database.read(count_requests, Filter()))
        await proxy.services.index.catch_up()
    return {"typical": typical, "2,000 turns": longest, "100k tokens": largest}


async def time_commands(db: str, ids: dict[str, str]) -> dict[str, float]:
    commands = {"log list": ["log", "list"], "stats": ["stats"]}
    for size, request_id in ids.items():
        commands |= {f"log show, {size}": ["log", "show", request_id], f"explain, {size}": ["explain", request_id]}

    async def run(arguments: list[str]) -> None:
        (await run_cli(*arguments, "--db", db)).check_returncode()

    return {name: statistics.median(await _timings(run, arguments)) for name, arguments in commands.items()}


async def time_pages(db: str, ids: dict[str, str], folder: Path) -> dict[str, float]:
    pages = {
        "overview": "ui/",
        "sessions": "ui/sessions",
        "sessions, search": "ui/sessions?q=ticket",
        "sessions, search with no match": "ui/sessions?q=zeppelin",
        "requests, search for a rare id": "ui/requests?q=PX-00017",
        "requests, search in Chinese": "ui/requests?q=花园",
        "transcript, 2,000 turns": "ui/transcript?session=long",
        "requests": "ui/requests",
        "requests, search": "ui/requests?q=ticket",
        "requests, search with no match": "ui/requests?q=zeppelin",
        "session, 2,000 turns": "ui/session?session=long",
        "admin list": "admin/requests",
    }
    for size, request_id in ids.items():
        for view in ("", "/changes", "/facts", "/snapshots", "/what-if?policy=support"):
            pages[f"{view.partition('?')[0][1:] or 'prompt'}, {size}"] = f"ui/requests/{request_id}{view}"
    (config := folder / "large.yaml").write_text(f"admin_token: {_TOKEN}\n")
    figures = {}
    async with serving_upstream() as upstream, as_process(upstream.url, db, "--config", config) as proxy:

        async def get(path: str) -> None:
            response = await proxy.http.get(f"/ctxfold/{path}", headers={"authorization": f"Bearer {_TOKEN}"})
            response.raise_for_status()
            await response.read()

        await asyncio.sleep(_SETTLING_SECONDS)
        for name, path in pages.items():
            timings = await _timings(get, path)
            figures |= {f"page: {name}, first": timings[0], f"page: {name}": statistics.median(timings)}
    return figures


async def _timings(work: Callable[[Any], Awaitable[None]], argument: object) -> list[float]:
    timings = []
    for _ in range(_REPEATS):
        started = time.perf_counter()
        await work(argument)
        timings.append((time.perf_counter() - started) * 1000)
    return timings


async def _send(proxy: Proxy, messages: list[dict[str, Any]], session: str) -> str:
    body, headers = {"model": "gpt-4o", "messages": messages}, {"x-ctxfold-session": session}
    async with proxy.http.post("/v1/chat/completions", json=body, headers=headers, raise_for_status=True) as response:
        return str(response.headers["x-ctxfold-request-id"])


def _templates(connection: sa.Connection) -> list[Template]:
    reader = PieceReader(connection)
    by_session: dict[str, Template] = {}
    for row in connection.execute(sa.select(requests).order_by(requests.c.seq)).mappings().all():
        columns = {name: value for name, value in row.items() if name != "seq"}
        parts = columns, read_manifest(reader, row["manifest"]), read_reply(reader, row["reply"]) or b""
        by_session.setdefault(row["session"], []).append(parts)
    return list(by_session.values())


async def _repeat(database: Database, templates: list[Template], total: int) -> None:
    def insert(connection: sa.Connection, batch: list[tuple[dict[str, Any], Bundle]]) -> None:
        insert_pieces(connection, {digest: piece for _, bundle in batch for digest, piece in bundle.items()})
        connection.execute(requests.insert(), [row for row, _ in batch])

    copies = _copies(templates, total)
    while batch := list(islice(copies, _BATCH)):
        await database.write(insert, batch)


def _copies(templates: list[Template], total: int) -> Iterator[tuple[dict[str, Any], Bundle]]:
    rng, numbers, start = random.Random(0), count(), time.time() - _DAYS * 86400

    def new_session() -> tuple[str, Template]:
        return f"customer-{next(numbers)}", rng.choice(templates)[::-1]

    running = [new_session() for _ in range(_OPEN_SESSIONS)]
    for made in range(total):
        slot = rng.randrange(_OPEN_SESSIONS)
        session, turns = running[slot]
        row, manifest, reply = turns.pop()
        if not turns:
            running[slot] = new_session()
        at, bundle = start + _DAYS * 86400 * made / total, Bundle()
        request_id = f"{int(at * 1000):011x}{rng.getrandbits(40):010x}"
        pieces = {
            "manifest": replace(manifest, id=request_id).add_to(bundle),
            "reply": bundle.add(b"%s\n%s" % (request_id.encode(), reply)),
        }
        yield row | {"id": request_id, "at": at, "session": session, "leaf": rng.randbytes(16)} | pieces, bundle
