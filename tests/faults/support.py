"""Load, and the audit that follows every fault."""

import asyncio
import itertools
import json
from collections import Counter
from contextlib import asynccontextmanager

import aiohttp

from ctxfold.storage.opening import open_database
from ctxfold.storage.records import Filter, each_record
from tests.support.proxies import run_cli
from tests.support.talk import requests_of, small_talk, user
from tests.transport.support import CHAT

_seeds = itertools.count()


async def records_in(db):
    records = []
    async with open_database(db) as database:
        await database.read(each_record, Filter(), lambda row, record: records.append(record))
    return records


async def assert_all_on_record(db, bodies):
    """`ctxfold verify` is clean, and each of `bodies` rebuilds from the log to the byte."""
    verified = await run_cli("verify", "--db", db, "--json")
    assert (verified.returncode, json.loads(verified.stdout)["damaged"]) == (0, [])
    assert not Counter(bodies) - Counter(record.sent for record in await records_in(db))


def bodies_at(upstream):
    return [chat.body for chat in upstream.chats]


@asynccontextmanager
async def load(proxy, clients=6):
    """Plays conversations until left. Yields a count of statuses, where a broken connection is None."""
    statuses = Counter()

    async def play(client):
        for seed in _seeds:
            headers = {"x-ctxfold-session": f"s{seed}", "x-ctxfold-user": f"u{client}"} if client % 3 == 0 else {}
            for messages in requests_of(small_talk(15, seed=seed)):
                body = {"model": "m", "stream": client % 2 == 0, "messages": messages}
                try:
                    async with proxy.http.post(CHAT, json=body, headers=headers) as response:
                        await response.read()
                    statuses[response.status] += 1
                except aiohttp.ClientError:
                    statuses[None] += 1
                    await asyncio.sleep(0.02)

    players = [asyncio.create_task(play(client)) for client in range(clients)]
    try:
        yield statuses
    finally:
        for player in players:
            player.cancel()
        for ending in await asyncio.gather(*players, return_exceptions=True):
            assert isinstance(ending, asyncio.CancelledError), ending


async def ask(proxy, text="Hello"):
    response = await proxy.http.post(CHAT, json={"model": "m", "messages": [user(text)]})
    await response.read()
    return response


async def stop(proxy):
    proxy.process.terminate()
    assert await asyncio.wait_for(proxy.process.wait(), 60) == 0
