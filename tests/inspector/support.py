"""What the inspector's tests share."""

import itertools

from ctxfold.storage.tables import requests
from tests.support.proxies import AS_ADMIN
from tests.support.talk import assistant, requests_of, small_talk, system, user

LOGGED_AT = 1_790_000_000.0  # 2026-09-21T14:13:20Z

_numbers = itertools.count()


def support_talk(question="Where do things stand?"):
    opening = [system(), user("My ticket is ZX-4471."), assistant(), user("Always answer in French."), assistant()]
    return [*opening, *small_talk(23), user(question)]


async def play(proxy, talk, **options):
    """Sends every turn, and gives the id of the last request."""
    for messages in requests_of(talk):
        response = await proxy.chat(messages, **options)
    return response.headers["x-ctxfold-request-id"]


async def admin(proxy, path, **query):
    return await proxy.http.get(f"/ctxfold/{path}", params=query, headers=AS_ADMIN)


def row(**columns):
    """A row of the log with figures and no text behind it."""
    names = {"kind": "chat", "tenant": "shop", "session": "s", "model": "m", "policy": "default", "action": "passed"}
    sizes = {"tokens_in": 100, "tokens_sent": 100, "tokens_fixed": 0, "reused_in": 0, "reused_sent": 0}
    rest = {"at": LOGGED_AT, "attempt": 1, "turn": 1, "plan_ms": 1, "preview": "", "status": 200}
    unset = {column.name: None for column in requests.c if column.nullable}
    return unset | names | sizes | rest | {"id": f"r{next(_numbers)}", "leaf": b"", "manifest": b"gone"} | columns


async def insert(database, rows):
    await database.write(lambda connection: connection.execute(requests.insert(), rows))
