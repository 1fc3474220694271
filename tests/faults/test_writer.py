"""One request's trouble must not cost another its place in the log."""

import asyncio
import time

import pytest

from ctxfold.storage import writer as writer_module
from tests.support.talk import user
from tests.transport.support import logged

pytestmark = pytest.mark.both_databases


@pytest.fixture
async def proxy(start, monkeypatch):
    """Has one outcome waiting to be written."""
    monkeypatch.setattr(writer_module, "_OUTCOME_DELAY_SECONDS", 600)
    proxy = await start()
    await proxy.chat([user("Hi")])
    return proxy


async def test_a_flush_that_is_cancelled_still_writes(proxy):
    database = proxy.services.database
    ahead = asyncio.create_task(database.write(lambda connection: time.sleep(0.05)))
    flush = asyncio.create_task(proxy.services.writer.flush())
    await asyncio.sleep(0)
    flush.cancel()
    await ahead
    assert [row["status"] for row in await logged(proxy)] == [200]


async def test_an_outcome_that_cannot_be_built_loses_no_other(proxy):
    proxy.services.writer.finish_soon(lambda: 1 / 0)
    assert [row["status"] for row in await logged(proxy)] == [200]
