"""Searching the text of the log, and finding what failed."""

import json

import pytest
import sqlalchemy as sa
from aiohttp import web

from ctxfold.storage import fulltext
from ctxfold.storage.tables import postings
from tests.inspector.support import admin
from tests.support.proxies import run_cli
from tests.support.talk import assistant, small_talk, tool_step, user

pytestmark = pytest.mark.both_databases


async def found(proxy, text, **more):
    page = await (await admin(proxy, "admin/requests", q=text, **more)).json()
    return [(row["session"], row["turn"]) for row in page["data"]], page["next"]


@pytest.mark.parametrize("is_indexed", [False, True])
async def test_words_of_messages_replies_and_state_are_found_until_they_are_erased(start, upstream, is_indexed):
    proxy, long = await start(), small_talk(1)[1]["content"]
    upstream.reply = "Done. Your ticket is TK-90417."
    await proxy.chat([user(f"{long} Order SO-48213 goes to Leeds.")], session="shop", user="ann")
    upstream.reply = "好的。"
    await proxy.chat([user("Thanks.")], session="shop", user="ann", body={"ctxfold": {"state": {"carrier": "Hermes"}}})
    await proxy.chat(
        [user("行程单号是LX20270318吗"), assistant(), user("查"), *tool_step("get", {}, json.dumps({"s": "已发货"}))],
        session="trip",
    )
    for number in range(fulltext.SEGMENT_REQUESTS * is_indexed):
        await proxy.post("chat", {"messages": [user(f"Filler {number}")]})
    await proxy.services.writer.flush()
    await proxy.services.index.catch_up()
    stored = sa.select(sa.func.count()).select_from(postings)
    assert bool(await proxy.services.database.read(lambda connection: connection.scalar(stored))) == is_indexed

    for text, expected in {
        "tk-90417": [("shop", 1)],
        "SO-48213 Leeds": [("shop", 1)],
        "SO-48213 York": [],
        "hermes": [("shop", 2)],
        "LX20270318": [("trip", 2)],
        "已发货": [("trip", 2)],
        "行程": [("trip", 2)],
        "货": [("trip", 2)],
    }.items():
        assert await found(proxy, text) == (expected, None), text
    if is_indexed:
        first, cursor = await found(proxy, "filler", limit=200)
        rest, end = await found(proxy, "filler", limit=200, before=cursor)
        assert (len({*first, *rest}), end) == (fulltext.SEGMENT_REQUESTS, None)

    await proxy.http.delete("/ctxfold/v1/users/ann")
    assert await proxy.services.database.read(lambda connection: connection.scalar(stored)) == 0
    assert [await found(proxy, text) for text in ("TK-90417", "已发货")] == [([], None), ([("trip", 2)], None)]


async def test_every_failed_call_is_listed_with_its_cause(start, upstream, db):
    async def error_in_a_200(_):
        return web.json_response({"error": {"message": "quota"}})

    proxy = await start(models=[{"match": "*", "window": 500}])
    await proxy.post("chat", {"messages": [user("Fine")]}, session="s")
    await proxy.post("chat", {"messages": [user("Hi")]}, policy="suport", session="s")
    await proxy.post("messages", {"messages": [user("word " * 900)]}, session="s")
    upstream.handler = error_in_a_200
    await proxy.post("chat", {"messages": [user("Hi")]}, session="s")

    listed = await (await admin(proxy, "ui/requests", failed="true")).text()
    assert all(cause in listed for cause in ("Unknown policy", "maximum context length is 500", "reply held an error"))
    assert "3 failed" in await (await admin(proxy, "ui/session", session="s")).text()
    refused = (await (await admin(proxy, "admin/requests", kind="refused")).json())["data"][0]["id"]
    assert "its body is not kept" in await (await admin(proxy, f"ui/requests/{refused}")).text()
    for command in (["log", "show", refused], ["explain", refused], ["replay", "--all"], ["verify"], ["log", "export"]):
        assert (await run_cli(*command, "--db", db)).returncode == 0
