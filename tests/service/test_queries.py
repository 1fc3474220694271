"""Queries run on threads."""

import asyncio
import threading

import pytest
import sqlalchemy as sa

from ctxfold.storage import database as storage
from ctxfold.storage.database import StorageError, epoch


@pytest.mark.both_databases
async def test_a_query_that_nobody_waits_for_ends(database):
    loop, started, ended = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()

    def endless(connection):
        try:
            while connection.scalar(sa.select(1)):
                loop.call_soon_threadsafe(started.set)
        finally:
            loop.call_soon_threadsafe(ended.set)

    reading = asyncio.create_task(database.read(endless))
    await started.wait()
    reading.cancel()
    await asyncio.wait_for(ended.wait(), 30)
    assert await database.read(lambda connection: connection.scalar(sa.select(2))) == 2


async def test_a_query_gives_up_when_no_connection_comes_free(database, monkeypatch):
    release = threading.Event()
    stuck = [asyncio.create_task(database.read(lambda _: release.wait(30))) for _ in range(storage.CONNECTIONS)]
    await asyncio.sleep(0)
    monkeypatch.setattr(storage, "_QUEUE_SECONDS", 0)
    waiting = asyncio.create_task(database.read(epoch))
    await asyncio.sleep(0.01)
    release.set()
    with pytest.raises(StorageError, match="no connection came free"):
        await waiting
    assert all(await asyncio.gather(*stuck))
