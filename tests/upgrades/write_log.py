"""Has a released ctxfold write the logs in `released/`. Run it once for each release, with that release's Python:

    python -m tests.upgrades.write_log PATH/TO/RELEASE/.venv/bin/python NAME

It leaves NAME.sqlite.xz, NAME.postgresql.xz, and in NAME.json the SHA-256 of every body that the upstreams received.
"""

import asyncio
import hashlib
import json
import lzma
import re
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import aiohttp

from tests.support.postgres import Postgres
from tests.support.talk import assistant, requests_of, small_talk, system, tool_step, user
from tests.support.upstream import serving_upstream

FOLDER = Path(__file__).with_name("released")
KEY = "sk-test-0123456789"
SUMMARY = "Goal: a chat about gardens and rivers."
DAY = "2026-12-01"
# The clock starts on DAY, so that whenever the tests run, the conversations are from an earlier day.
COMMAND = f"""
import datetime, importlib.metadata, time
now = time.time
shift = datetime.datetime.fromisoformat("{DAY}T12:00+00:00").timestamp() - now()
time.time = lambda: now() + shift
importlib.metadata.distribution("ctxfold").entry_points["ctxfold"].load()()
"""

BILLING = [
    system(),
    *(user("My order number is A88213, and I want the red jacket."), assistant("Noted.")),
    *(user("Actually, make it black."), assistant("Black it is.")),
]
SHOP = [*BILLING, user("The cellar floods in spring."), assistant(), *small_talk(18)]
PROFILE = [user("I'm allergic to peanuts."), assistant(), user("My phone number is 555-0142."), assistant()]
AGENT = [system(), user("Fix the rounding bug in /srv/shop/cart.py.")]
for number in range(14):
    listing = "\n".join(f"{row}\tdef total_{number}_{row}(cart): return cart.sum * {row}" for row in range(1, 12))
    AGENT += tool_step("view", {"path": f"/srv/shop/part_{number}.py"}, listing, f"call_{number}")


async def traffic(http, upstream):
    async def call(method, path, **options):
        async with http.request(method, path, **options) as response:
            return await response.json()

    async def play(talk, since=0, **names):
        headers = {f"x-ctxfold-{name}": value for name, value in names.items()}
        for messages in requests_of(talk):
            if len(messages) > since:
                upstream.reply = (talk[len(messages) :] or [assistant()])[0]["content"] or "OK."
                await call("POST", "/v1/chat/completions", json={"model": "m", "messages": messages}, headers=headers)
                await asyncio.sleep(0.15)  # for the summariser

    shop = "/ctxfold/v1/sessions/shop"
    await call("PUT", f"{shop}/state", json={"order": "A88213", "stage": "packing"})
    await call("POST", f"{shop}/facts", json={"key": "tier", "text": "gold member", "immutable": True})
    await play(BILLING, session="shop", scene="billing")
    snapshot = await call("POST", f"{shop}/snapshots", json={"name": "before the garden"})
    await play(SHOP, len(BILLING), session="shop", scene="garden")
    await call("POST", f"{shop}/snapshots/{snapshot['id']}/restore")
    await play([*SHOP, user("What colour did I ask for earlier?")], len(SHOP), session="shop", scene="garden")

    await play(PROFILE, user="ana")
    await play([user("Suggest a snack. What is my phone number?")], user="ana")
    facts = (await call("GET", "/ctxfold/v1/users/ana"))["facts"]
    await call("DELETE", "/ctxfold/v1/users/ana/facts/" + next(f["id"] for f in facts if "555" in f["text"]))
    await play([user("Suggest a dessert.")], user="ana")

    await play(AGENT, policy="coding")
    await play([user("Only passing by.")], bypass="1")
    await play([user("My secret is QX-7731.")], session="erased")


async def write(python, db, folder):
    async with serving_upstream() as upstream, serving_upstream() as model:
        model.reply = f"{SUMMARY}\nFACT: The cellar floods in spring"
        config = folder / "config.yaml"
        config.write_text(json.dumps({"budget": 1500, "summariser": {"url": model.url, "model": "small"}}))
        command, flags = [python, "-c", COMMAND], ["--config", config, "--upstream", upstream.url, "--port", "0"]
        server = await asyncio.create_subprocess_exec(*command, "serve", "--db", db, *flags, stdout=subprocess.PIPE)
        address = (await server.stdout.readline()).split()[2].decode().removesuffix("/v1")
        try:
            headers = {"authorization": f"Bearer {KEY}"}
            async with aiohttp.ClientSession(address, headers=headers, raise_for_status=True) as http:
                await traffic(http, upstream)
        finally:
            server.terminate()
            await server.wait()
    subprocess.run([*command, "forget", "--session", "erased", "--yes", "--db", db], check=True)
    return sorted(hashlib.sha256(chat.body).hexdigest() for chat in [*upstream.chats, *model.chats])


def main(python, name):
    postgres = Postgres()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            path, url = Path(scratch, "log.db"), postgres.new_database()
            sent = {
                kind: asyncio.run(write(python, db, path.parent))
                for kind, db in [("sqlite", path), ("postgresql", url)]
            }
            with closing(sqlite3.connect(path)) as connection:
                connection.execute("VACUUM")
            (FOLDER / f"{name}.sqlite.xz").write_bytes(lzma.compress(path.read_bytes()))
        dump = subprocess.check_output(["pg_dump", "--no-owner", url])
        portable = re.sub(rb"(?m)^\\(un)?restrict .*\n", b"", dump)  # older versions of psql lack these commands
        (FOLDER / f"{name}.postgresql.xz").write_bytes(lzma.compress(portable))
    finally:
        postgres.remove()
    (FOLDER / f"{name}.json").write_text(json.dumps(sent, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
