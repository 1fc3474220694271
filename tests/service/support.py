"""What the service tests share."""

import asyncio
from itertools import pairwise
from pathlib import Path

import sqlalchemy as sa

from ctxfold.storage.records import Filter, each_record
from ctxfold.storage.tables import metadata
from tests.support.talk import requests_of

SESSION = "/ctxfold/v1/sessions/s"


async def play(proxy, talk, **options):
    """Sends every turn of `talk`, and gives the responses."""
    return [await proxy.chat(messages, **options) for messages in requests_of(talk)]


async def call(proxy, method, path, json=None, *, status=200, **options):
    async with proxy.http.request(method, path, json=json, **options) as response:
        assert response.status == status, await response.text()
        return await response.json()


async def fact_path(proxy, holder, words):
    """The route of the one fact of a session or a user that holds `words`."""
    listed = await call(proxy, "GET", holder if "/users/" in holder else f"{holder}/facts")
    (fact,) = [fact for fact in listed.get("facts", listed.get("data")) if words in fact["text"]]
    return f"{holder}/facts/{fact['id']}"


async def records(proxy, **only):
    await proxy.services.writer.flush()
    found = []
    await proxy.services.database.read(each_record, Filter(**only), lambda _, record: found.append(record))
    return found


async def folds(proxy):
    return sum(record.row["action"] == "folded" for record in await records(proxy))


async def is_stored(proxy, text):
    """Whether `text` is in a row or, for SQLite, anywhere in the database's files."""

    def rows(connection):
        return repr([connection.execute(sa.select(table)).all() for table in metadata.tables.values()])

    await proxy.services.writer.flush()
    if text in await proxy.services.database.read(rows):
        return True
    # In another process: closing a file would drop the locks that SQLite holds on it in this one.
    files = [] if "://" in proxy.db else list(Path(proxy.db).parent.glob("ctxfold.db*"))
    return bool(files) and await (await asyncio.create_subprocess_exec("grep", "-qaF", text, *files)).wait() != 1


async def eventually(condition):
    """Waits for an async `condition` to give something true, and gives that."""
    async with asyncio.timeout(60):
        while not (result := await condition()):
            await asyncio.sleep(0.02)
    return result


def rewrites(chats):
    """How many prompts did not merely add to the one before."""
    return sum(later.messages[: len(earlier.messages)] != earlier.messages for earlier, later in pairwise(chats))


def said(received):
    return [message["content"] for message in received.messages]


def inline(**state):
    return {"ctxfold": {"state": state}}
