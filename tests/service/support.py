"""What the service tests share."""

from itertools import pairwise

import sqlalchemy as sa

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


async def folds(proxy):
    return sum(record.row["action"] == "folded" for record in await proxy.records())


async def is_stored(proxy, text):
    """Whether `text` is in a row or, for SQLite, anywhere in the database's files."""

    def rows(connection):
        return repr([connection.execute(sa.select(table)).all() for table in metadata.tables.values()])

    await proxy.services.writer.flush()
    return text in await proxy.services.database.read(rows) or await proxy.files_hold(text)


def rewrites(chats):
    """How many prompts did not merely add to the one before."""
    return sum(later.messages[: len(earlier.messages)] != earlier.messages for earlier, later in pairwise(chats))


def said(received):
    return [message["content"] for message in received.messages]


def inline(**state):
    return {"ctxfold": {"state": state}}
