import asyncio
import json

import pytest
import sqlalchemy as sa
from aiohttp import web

from ctxfold.storage import erasure, sweep
from ctxfold.storage.pieces import Damaged
from ctxfold.storage.tables import pieces, requests
from ctxfold.storage.targets import Target
from tests.service.support import SESSION, call, is_stored, play, said
from tests.support.proxies import run_cli
from tests.support.talk import assistant, small_talk, system, user
from tests.support.upstream import event, open_stream
from tests.support.waiting import eventually

SECRET = "QZ-90417"
SHARED = [system(), user("Hello"), assistant(), *small_talk(12)]
ANN = "/ctxfold/v1/users/ann"

both = pytest.mark.both_databases


async def forget(db, *flags):
    done = await run_cli("forget", *flags, "--yes", "--json", "--db", db)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


async def execute(proxy, statement):
    await proxy.services.writer.flush()
    await proxy.services.database.write(lambda connection: connection.execute(statement))


@both
@pytest.mark.parametrize("target", [("--session", "s"), ("--user", "ann")])
async def test_forget_clears_the_files_while_serving_and_spares_shared_pieces(serve, upstream, db, target):
    proxy = await serve(budget=1200)
    await call(proxy, "PUT", f"{SESSION}/state", {"card": SECRET})
    await call(proxy, "POST", f"{SESSION}/facts", {"text": SECRET}, status=201)
    upstream.reply = f"Noted {SECRET}."
    talk = [*SHARED, user(f"Always quote {SECRET}."), assistant(), *small_talk(8, seed=1)]
    erased = len(await play(proxy, talk, session="s", user="ann"))
    await call(proxy, "POST", f"{SESSION}/snapshots", status=201)
    upstream.reply = "OK."
    await play(proxy, SHARED, session="kept", user="bob")
    assert await is_stored(proxy, SECRET)

    assert await forget(db, *target) == {"requests": erased, "sessions": 1}
    assert not await is_stored(proxy, SECRET)
    assert [record.sent for record in await proxy.records()] == [chat.body for chat in upstream.chats[erased:]]
    await proxy.chat([user("What did I tell you to quote?")], session="s", user="ann")
    assert said(upstream.last) == ["What did I tell you to quote?"]
    await proxy.chat([*talk[: len(SHARED)], user("Go on.")], session="kept", user="bob")
    assert not await is_stored(proxy, SECRET)


@both
async def test_forgetting_a_request_takes_only_what_no_other_holds(serve, db):
    proxy = await serve()
    await proxy.chat([user("Hello")])
    leak = [user("Hello"), assistant(), user(f"My password is {SECRET}")]
    request = (await proxy.chat(leak)).headers["x-ctxfold-request-id"]
    assert await forget(db, "--request", request) == {"requests": 1, "sessions": 0}
    assert not await is_stored(proxy, SECRET)

    await proxy.chat(leak)  # the server had cached that these pieces were stored
    assert [SECRET.encode() in record.received for record in await proxy.records()] == [False, True]


@both
async def test_a_prompt_that_quoted_an_erased_session_becomes_a_tombstone(serve, upstream, db):
    proxy = await serve(budget=1200)
    await proxy.chat([user(f"Always quote {SECRET}.")], session="s", user="ann")
    quoting = len(await play(proxy, SHARED, session="other", user="ann"))
    assert SECRET in upstream.last.text

    await forget(db, "--session", "s")
    assert not await is_stored(proxy, SECRET)
    assert (await run_cli("verify", "--db", db)).stdout == f"0 intact, {quoting} erased, 0 damaged\n"
    await proxy.chat([system(), user("What did I tell you to quote?")], session="other", user="ann")
    assert SECRET not in upstream.last.text and len(upstream.last.messages) > 2


@both
async def test_a_history_that_is_sent_again_does_not_refill_an_erased_profile(serve, upstream):
    proxy, talk = await serve(), [user("I'm allergic to peanuts."), assistant(), user("Go on.")]
    await proxy.chat(talk[:1], user="ann")
    await call(proxy, "DELETE", ANN)
    await proxy.chat(talk, user="ann")
    await proxy.chat([user("What am I allergic to?")], user="ann")
    assert "peanuts" not in upstream.last.text


@both
@pytest.mark.parametrize("from_replica", [False, True])
async def test_a_running_stream_cannot_bring_it_back(serve, upstream, from_replica):
    proxy, erased = await serve(), asyncio.Event()

    async def waits(request):
        response = await open_stream(request)
        await response.write(event({"content": f"Your code is {SECRET}."}))
        await erased.wait()
        await response.write(event({}, "stop") + b"data: [DONE]\n\n")
        return response

    upstream.handler, headers = waits, {"x-ctxfold-session": "s", "x-ctxfold-user": "ann"}
    create = proxy.sdk.chat.completions.create
    chunks = await create(model="m", messages=[user(SECRET)], stream=True, extra_headers=headers)
    await call(await serve() if from_replica else proxy, "DELETE", ANN)
    erased.set()
    assert len([chunk async for chunk in chunks]) == 2
    assert not await is_stored(proxy, SECRET)


async def test_an_overflow_retry_cannot_bring_it_back(serve, upstream):
    proxy = await serve()

    async def erases_then_refuses(_):
        await call(proxy, "DELETE", ANN)
        return web.json_response({"error": {"message": "maximum context length is 1000 tokens"}}, status=400)

    upstream.handler = erases_then_refuses
    body = {"model": "m", "messages": [*SHARED, user(SECRET)]}
    await call(proxy, "POST", "/v1/chat/completions", body, headers={"x-ctxfold-user": "ann"}, status=400)
    assert len(upstream.chats) == 1 and not await is_stored(proxy, SECRET)


@both
async def test_erasures_amid_traffic_damage_nothing(serve):
    replicas = [await serve(budget=1200), await serve(budget=1200)]

    async def come_and_go(proxy, name):
        for _ in range(3):
            await proxy.chat([*SHARED, user(SECRET)], user=name)
            await call(proxy, "DELETE", f"/ctxfold/v1/users/{name}")

    talks = [play(proxy, SHARED, session=f"s{number}") for number, proxy in enumerate(replicas * 2)]
    played = await asyncio.gather(*talks, *map(come_and_go, replicas, ("ann", "bob")))
    assert len(await replicas[0].records()) == sum(map(len, played[:4]))
    assert not await is_stored(replicas[0], SECRET)


@both
async def test_an_interrupted_erasure_is_finished_at_the_next_start(serve, monkeypatch):
    async def crashes(_):
        raise SystemError

    proxy = await serve()
    await proxy.chat([user(SECRET)], session="s")
    with monkeypatch.context() as patch, pytest.raises(SystemError):
        patch.setattr(erasure, "sweep", crashes)
        await erasure.erase(proxy.services.database, Target("session", "s"))
    assert await proxy.services.database.read(sweep.is_unfinished)
    await serve()
    await eventually(lambda: is_gone(proxy))


async def is_gone(proxy):
    return not await is_stored(proxy, SECRET)


@both
@pytest.mark.parametrize("way", ["forget", "retention"])
async def test_old_records_go(serve, upstream, db, way):
    proxy = await serve()
    await proxy.chat([user(f"Always quote {SECRET}.")], user="ann")
    await execute(proxy, requests.update().values(at=requests.c.at - 3 * 86400))
    await proxy.chat([user("Hello")], session="s")
    if way == "forget":
        assert await forget(db, "--older-than", 2) == {"requests": 1, "sessions": 0}
    else:
        await serve(log={"retention_days": 2})
    await eventually(lambda: is_gone(proxy))
    await proxy.chat([user("Go on.")], session="s", user="ann")
    assert said(upstream.last) == ["Hello", "OK.", "Go on."]


@both
async def test_dropping_derived_state_keeps_the_log_and_forces_a_fold(serve, db):
    proxy = await serve(budget=1200)
    logged = len(await play(proxy, SHARED))
    assert (await forget(db, "--derived"))["states"] > 0
    await proxy.chat(SHARED[:-1])
    found = await proxy.records()
    assert len(found) == logged + 1 and found[-1].previous.fold is None and found[-1].row["action"] == "folded"


async def test_forget_refuses_what_is_unclear(serve, db):
    proxy = await serve(clients=[{"name": "one", "keys": ["key-one"]}, {"name": "two", "keys": ["key-two"]}])
    for key in ("key-one", "key-two"):
        await proxy.chat([user("Hello")], key=key, session="s")
    label = (await proxy.chat([user("Hello")], key="key-one")).headers["x-ctxfold-session"]
    refusals = {
        "one, two": ("--session", "s", "--yes"),
        "display label": ("--session", label, "--yes"),
        "nobody": ("--user", "nobody", "--yes"),
        "--yes": ("--session", "s", "--tenant", "one"),
        "give one of": ("--yes",),
        "--older-than": ("--older-than", "nan", "--yes"),
    }
    results = await asyncio.gather(*(run_cli("forget", *flags, "--db", db) for flags in refusals.values()))
    for cause, done in zip(refusals, results, strict=True):
        assert done.returncode and cause in done.stderr and "Traceback" not in done.stderr
    await forget(db, "--session", "s", "--tenant", "one")
    assert [(r.row["tenant"], r.row["session"]) for r in await proxy.records()] == [("two", "s"), ("one", label)]


@both
async def test_verify_names_each_damaged_record(start, db):
    proxy = await start()
    ids = [(await proxy.chat([user(text)])).headers["x-ctxfold-request-id"] for text in ("One", "Two", "Three")]
    one, two, _ = (record.history[0] for record in await proxy.records())
    await execute(proxy, pieces.update().where(pieces.c.body == one).values(body=b"{}"))
    await execute(proxy, pieces.delete().where(pieces.c.body == two))
    done = await run_cli("verify", "--json", "--db", db)
    report = json.loads(done.stdout)
    assert (done.returncode, report["intact"]) == (1, 1)
    assert [(d["id"], d["cause"].split()[-1]) for d in report["damaged"]] == [(ids[0], "hash"), (ids[1], "missing")]


@both
async def test_a_long_history_rebuilds_and_a_lost_run_is_damage(start, upstream):
    proxy = await start()
    await proxy.chat([*small_talk(40), user("Go on.")])
    assert (await proxy.record()).received == upstream.last.body
    await execute(proxy, pieces.delete().where(sa.func.length(pieces.c.refs) == 256, pieces.c.body == b""))
    with pytest.raises(Damaged, match="missing"):
        await proxy.record()
