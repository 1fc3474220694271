"""Memory, disk and waiting stay within their limits. `make bench ARGS=limits` has the figures."""

import asyncio
import gzip
import json
import os
import random
import signal
import threading
import tracemalloc
from pathlib import Path

import pytest
import sqlalchemy as sa
from aiohttp import web

import ctxfold
from ctxfold.policies.conversation.history import History
from ctxfold.policies.text import scanning
from ctxfold.proxy.common.offload import compute
from ctxfold.proxy.network import newcomers
from ctxfold.proxy.server import bodies
from ctxfold.storage.tables import garbage, pieces
from tests.support.proxies import KEY
from tests.support.talk import assistant, small_talk, system, tool_step, user
from tests.support.upstream import event, open_stream
from tests.transport.support import CHAT, END, error_of


async def stored_bytes(proxy):
    await proxy.services.writer.flush()
    size = sa.func.sum(sa.func.length(pieces.c.body) + sa.func.length(pieces.c.refs) + 50)
    return await proxy.services.database.read(lambda connection: connection.scalar(size)) or 0


@pytest.mark.parametrize("path", [CHAT, "/v1/responses", "/v1/messages"])
@pytest.mark.parametrize(
    "shape", [b'{"metadata":[%s{}],"messages":[{}],"input":[{}]}', b'{"messages":[%s{}],"input":[{}]}']
)
async def test_a_body_of_countless_values_is_refused_before_it_is_parsed(start, path, shape):
    proxy, body = await start(), shape % (b"{}," * 1_500_000)
    packed = gzip.compress(body, 1)
    tracemalloc.start()
    response = await proxy.http.post(path, data=packed, headers={"content-encoding": "gzip"})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (response.status, "JSON values" in await response.text()) == (413, True)
    assert peak < 4 * len(body)


def test_commas_in_text_are_no_values_and_an_abridged_text_comes_back_whole(monkeypatch):
    monkeypatch.setattr(scanning, "_BLOCK_BYTES", 16)
    monkeypatch.setattr(scanning, "MOST_READ_BYTES", 50)
    rng = random.Random(0)
    for _ in range(300):
        texts = ["".join(rng.choices('\\",[{a\n好🙂', k=rng.randrange(200))) for _ in range(4)]
        raw = json.dumps({"a": texts}, ensure_ascii=rng.random() < 0.5).encode()
        assert (scanning.has_more_values(raw, 4), scanning.has_more_values(raw, 5)) == (True, False)
        short = scanning.abridged(raw)
        rewritten = json.dumps(json.loads(short.raw)).encode()
        assert json.loads(short.restored(rewritten)) == {"a": texts}
        assert len(short.raw) <= max(len(raw), 50) + 100 * len(short.middles)
        saved = sum(len(middle) - len(marker) for marker, middle in short.middles.items())
        assert len(short.raw) == len(raw) - saved
    assert short.middles


@pytest.mark.both_databases
async def test_a_huge_text_is_carried_whole_and_written_in_steps(start, upstream):
    proxy, huge = await start(budget=1000), "🙂 " + "A line, of a log.\n" * 700_000
    await proxy.chat([*small_talk(12), user(huge)])
    assert upstream.last.messages[-1]["content"].endswith(huge)
    assert "<ctxfold-memory>" in upstream.last.text
    assert (await proxy.record()).sent == upstream.last.body
    longest, waiting = sa.func.max(sa.func.length(pieces.c.body)), sa.select(sa.func.count()).select_from(garbage)
    assert await proxy.services.database.read(lambda c: (c.scalar(longest), c.scalar(waiting))) == (256 << 10, 0)


async def test_stalled_uploads_use_up_only_the_room_of_large_bodies_and_only_for_a_while(start, monkeypatch):
    monkeypatch.setattr(bodies, "_STALL_SECONDS", 3)
    proxy = await start(max_body_mb=16)

    async def stalling():
        yield b" " * (15 << 20)
        await asyncio.sleep(60)

    free = proxy.services.bodies.free
    uploads = [asyncio.create_task(proxy.http.post(CHAT, data=stalling())) for _ in range(4)]
    while free - proxy.services.bodies.free < 60 << 20:
        await asyncio.sleep(0.02)
    assert (await error_of(await proxy.http.post(CHAT, data=b" " * (8 << 20))))[:2] == (503, "overloaded")
    assert (await proxy.chat([user("Hello")])).status_code == 200
    assert [(await upload).status for upload in uploads] == [408] * 4
    assert proxy.services.bodies.free == free


async def test_keys_that_the_upstream_refuses_store_no_more_than_the_allowance(start, upstream, monkeypatch):
    monkeypatch.setattr(newcomers, "ALLOWANCE_BYTES", 200_000)

    async def only_one_key(request):
        is_good = KEY in request.headers["authorization"]
        return await upstream.answer(request) if is_good else web.json_response({"error": "bad key"}, status=401)

    proxy, upstream.handler, statuses = await start(), only_one_key, []
    for number in range(12):
        headers = {"authorization": f"Bearer made-up-{number}"}
        body = {"messages": [user(os.urandom(25_000).hex())]}
        assert (await proxy.http.post(CHAT, json=body, headers=headers)).status == 401
        state = await proxy.http.put("/ctxfold/v1/sessions/s/state", json={"a": "x" * 9000}, headers=headers)
        statuses.append(state.status)
    assert (statuses[0], statuses[-1]) == (200, 401)
    assert await stored_bytes(proxy) < 200_000
    assert (await proxy.chat([user("x " * 200_000)])).status_code == 200


async def test_a_history_larger_than_the_cache_is_still_read_only_once(start, monkeypatch):
    proxy, read, reads = await start(budget=1000, cache_mb=0.01), History.read, []
    talks = [[user(f"Chat {number}"), *tool_step("a", {}, "b"), assistant(), *small_talk(30)] for number in range(3)]
    for talk in talks:
        await proxy.chat(talk[:-3], user="u")
    await proxy.chat(talks[-1][:-3], user="u")
    monkeypatch.setattr(History, "read", lambda self, raw: reads.append(raw) or read(self, raw))
    for talk in talks:
        await proxy.chat(talk[:-1], user="u")
    assert 0 < len(reads) < 30


async def test_small_work_does_not_wait_for_large(start):
    proxy, release = await start(), threading.Event()
    large = [asyncio.create_task(compute(size, release.wait)) for size in (2 << 20, 6 << 20, 90 << 20) * 3]
    try:
        for talk in ([], small_talk(250)):
            packed = gzip.compress(json.dumps({"messages": [*talk, user("hi")]}).encode())
            assert (await proxy.http.post(CHAT, data=packed, headers={"content-encoding": "gzip"})).status == 200
    finally:
        release.set()
        await asyncio.gather(*large)


@pytest.mark.parametrize("fate", ["deleted", "replaced"])
async def test_a_database_file_that_is_gone_is_noticed(start, upstream, db, fate):
    proxy = await start()
    await proxy.chat([user("Hello")])
    Path(db).rename(f"{db}.old")
    if fate == "replaced":
        Path(db).touch()
    assert (await error_of(await proxy.http.post(CHAT, json={"messages": [user("Again")]})))[:2] == (
        503,
        "log_unavailable",
    )
    assert ((await proxy.http.get("/ctxfold/health")).status, len(upstream.chats)) == (503, 1)


@pytest.mark.soak
async def test_a_worker_that_restarts_during_a_broken_edit_has_the_last_good_policy(launch, tmp_path):
    (policy := tmp_path / "p.yaml").write_text("budget: {tokens: 5000}")
    proxy = await launch("--workers", 2, "--policy", policy)
    for text in ("budget: {tokens: 1000}", "budget: ["):
        policy.write_text(text)
        await asyncio.sleep(1.5)
    workers = proxy.workers()
    assert len(workers) == 2
    for worker in workers:
        os.kill(worker, signal.SIGKILL)
    await asyncio.sleep(0.2)
    response = await asyncio.wait_for(proxy.chat([*small_talk(20), user("Hello")]), 60)
    assert int(response.headers["x-ctxfold-tokens-sent"]) <= 1000


async def test_a_hang_up_lets_streams_finish(launch, upstream):
    proxy = await launch(preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))

    async def slowly(request):
        stream = await open_stream(request)
        await stream.write(event({"content": "One"}))
        proxy.process.send_signal(signal.SIGHUP)
        await asyncio.sleep(0.5)
        await stream.write(END)
        return stream

    upstream.handler = slowly
    assert (await (await proxy.http.post(CHAT, json={"messages": [user("Hello")]})).read()).endswith(END)
    assert await asyncio.wait_for(proxy.process.wait(), 60) == 0


@pytest.mark.parametrize("varying", ["a time in the instructions", "a limit beside the tools"])
async def test_a_small_change_in_a_large_constant_is_stored_as_a_small_one(start, upstream, varying):
    proxy, prose = await start(), [message["content"] for message in small_talk(500)[1::2]]
    tools = [{"type": "function", "function": {"name": f"t{n}", "description": text}} for n, text in enumerate(prose)]
    sizes = []
    for number in range(6):
        body = {
            "messages": [system(f"{' '.join(prose[:15])} It is 10:{number**3}. {' '.join(prose[15:30])}"), user("Hi")]
        }
        await proxy.post(
            "chat", {"max_tokens": 7**number, "tools": tools, "messages": [user("Hi")]} if "tools" in varying else body
        )
        assert (await proxy.record()).sent == upstream.last.body
        sizes.append(await stored_bytes(proxy))
    assert (sizes[-1] - sizes[0]) / 5 < 3400


def test_the_library_has_the_same_limit():
    with pytest.raises(ctxfold.BadRequest, match="JSON values"):
        ctxfold.Context().fold([{"role": "user", "content": [{}] * 300_000}])


def test_past_the_horizon_only_the_opening_and_the_end_are_remembered(monkeypatch):
    monkeypatch.setattr("ctxfold.policies.conversation.horizon._READ_MESSAGES", 40)
    monkeypatch.setattr("ctxfold.policies.conversation.horizon._OPENING_MESSAGES", 2)
    context, talk = ctxfold.Context(1500), []
    for number, code in enumerate(("AA-1111", "BB-2222", "CC-3333")):
        talk += [user(f"Remember that locker {number} opens with {code}."), assistant(), *small_talk(15, seed=number)]
        asked = [*talk, user("Which codes open my lockers?")]
        prompt = context.fold(asked)
    for messages in (prompt.messages, ctxfold.Context(1500).fold(asked).messages):
        assert [code in str(messages) for code in ("AA-1111", "BB-2222", "CC-3333")] == [True, False, True]
