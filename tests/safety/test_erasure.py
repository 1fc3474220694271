"""Erasure reaches every copy, stays owed until it is done, and costs nothing where there is nothing to erase."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from ctxfold.storage import erasure, sqlite
from ctxfold.storage.database import epoch
from ctxfold.storage.targets import Target
from tests.support.proxies import run_cli
from tests.support.talk import assistant, small_talk, user

SECRET = "My passport number is X9917402."
SESSION = "/ctxfold/v1/sessions/s"


@pytest.mark.both_databases
async def test_a_request_takes_its_copies_in_the_session_with_it(start, upstream):
    proxy = await start()
    first = await proxy.chat([user(SECRET)], session="s")
    await proxy.http.post(f"{SESSION}/facts", json={"text": "Gold tier"})
    snapshot = await (await proxy.http.post(f"{SESSION}/snapshots")).json()
    *_, fact = (await (await proxy.http.get(f"{SESSION}/facts")).json())["data"]
    await proxy.http.patch(f"{SESSION}/facts/{fact['id']}", json={"immutable": True})
    other = [user("Another start."), assistant(), user("Go on.")]
    await proxy.http.post(f"{SESSION}/snapshots/{snapshot['id']}/restore")
    await proxy.chat(other, session="s")
    assert "X9917402" in upstream.last.text

    await erasure.erase(proxy.services.database, Target("request", first.headers["x-ctxfold-request-id"]))
    assert (await proxy.record()).sent is None
    await proxy.http.post(f"{SESSION}/snapshots/{snapshot['id']}/restore")
    await proxy.chat([*other, assistant(), user("And?")], session="s")
    assert ("X9917402" in upstream.last.text, "Gold tier" in upstream.last.text) == (False, True)
    assert not await proxy.files_hold("X9917402")


@pytest.mark.parametrize("finisher", ["the server", "the command"])
async def test_a_scrub_that_a_reader_prevents_stays_owed(start, db, finisher, monkeypatch):
    monkeypatch.setattr(sqlite, "REWRITE_BYTES", 0)
    proxy = await start()
    await proxy.chat([user(SECRET)], user="u")
    if finisher == "the command":
        monkeypatch.setattr(proxy.services.database, "scrub", lambda: asyncio.sleep(0, False))
    with closing(sqlite3.connect(db, isolation_level=None)) as reader:
        reader.executescript("BEGIN; SELECT count(*) FROM pieces;")
        assert not await erasure.erase(proxy.services.database, Target("user", "u"), 0)
        assert (await proxy.chat([user("Hello")])).status_code == 200
        assert await proxy.files_hold("X9917402")
    if finisher == "the command":
        assert (await run_cli("forget", "--user", "u", "--yes", "--db", db)).returncode == 0
    async with asyncio.timeout(20):
        while await proxy.files_hold("X9917402"):
            await asyncio.sleep(0.2)


async def test_erasing_nobody_changes_nothing(start):
    proxy = await start()
    assert (await (await proxy.http.delete("/ctxfold/v1/users/nobody")).json())["requests"] == 0
    assert await proxy.services.database.read(epoch) == 0


@pytest.mark.both_databases
async def test_an_erasure_in_many_small_steps_leaves_those_who_share_its_text_whole(start, db, monkeypatch):
    monkeypatch.setattr(erasure, "_BATCH_ROWS", 2)
    monkeypatch.setattr("ctxfold.storage.sweep._BATCH_BYTES", 10_000)
    proxy, talk = await start(budget=1000), small_talk(20)
    for end in range(1, len(talk), 2):
        await proxy.chat(talk[:end], user="gone")
    erasing = asyncio.create_task(proxy.http.delete("/ctxfold/v1/users/gone"))
    sent = 0
    while not erasing.done():
        await proxy.chat(talk[: 1 + 2 * (sent % 20)], user="stays")
        sent += 1
    assert sent > 3
    assert f"{sent} intact, 0 erased, 0 damaged" in (await run_cli("verify", "--db", db)).stdout
