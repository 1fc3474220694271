"""The log under faults, against real processes."""

import asyncio
import os
import random
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from tests.faults.support import ask, assert_all_on_record, bodies_at, load, records_in, stop
from tests.support.waiting import eventually
from tests.transport.support import CHAT, HeldStream, chat_body, error_of, long_talk

pytestmark = pytest.mark.soak

needs_prlimit = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")


@contextmanager
def full_disk(proxy):
    """No file of the process can take another byte."""
    before = resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (0, before[1]))
    yield
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, before)


@pytest.mark.both_databases
async def test_after_kill_9_under_load_every_prompt_that_was_sent_is_on_record(launch, upstream, db):
    rng = random.Random(9)
    for workers in (1, 2, 1, 1):
        proxy, enough = await launch("--budget", 700, "--workers", workers), rng.randrange(10, 90)
        async with load(proxy) as statuses:
            await eventually(lambda enough=enough, statuses=statuses: statuses[200] >= enough)
            await asyncio.sleep(rng.random() / 50)
            os.killpg(proxy.process.pid, signal.SIGKILL)
            await proxy.process.wait()
        assert set(statuses) <= {200, None}
    assert any(b"ctxfold-memory" in body for body in bodies_at(upstream))
    await assert_all_on_record(db, bodies_at(upstream))


@needs_prlimit
async def test_a_full_disk_refuses_clearly_sends_nothing_and_recovers(launch, upstream, db, tmp_path):
    with (tmp_path / "lines").open("wb") as lines:  # its log lines are on the same disk
        proxy = await launch("--budget", 700, stderr=lines)
    upstream.handler = held = HeldStream()
    running = await proxy.http.post(CHAT, json=chat_body(stream=True))
    upstream.handler = None
    async with load(proxy) as statuses:
        await eventually(lambda: statuses[200] > 10)
        with full_disk(proxy):
            status, code, message = await error_of(await ask(proxy, "while it is full"))
            held.release.set()
            assert (await running.read()).endswith(b"[DONE]\n\n")
        served = statuses[200]
        await eventually(lambda: statuses[200] > served + 20)

    assert (status, code) == (503, "log_unavailable")
    assert "disk" in message
    assert set(statuses) <= {200, 503}
    assert not any(b"while it is full" in body for body in bodies_at(upstream))
    await stop(proxy)
    assert b"first last" in (await records_in(db))[0].reply  # the reply was logged once the disk had room
    await assert_all_on_record(db, bodies_at(upstream))


@needs_prlimit
async def test_on_failure_forward_keeps_folding_without_the_log(launch, upstream, db, tmp_path):
    (config := tmp_path / "config.yaml").write_text("log: {on_failure: forward}")
    proxy = await launch("--config", config, "--budget", 1000, stderr=subprocess.PIPE)
    with full_disk(proxy):
        response = await proxy.chat(long_talk(), session="s", user="u")
    assert int(response.headers["x-ctxfold-tokens-sent"]) <= 1000
    assert (await ask(proxy)).status == 200

    await stop(proxy)
    assert b"forwarding_unlogged" in await proxy.process.stderr.read()
    assert len(await records_in(db)) == 1
    await assert_all_on_record(db, bodies_at(upstream)[1:])


async def test_a_locked_database_is_waited_for_and_then_refused(launch, upstream, db):
    proxy = await launch()
    with closing(sqlite3.connect(db, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        status, code, message = await error_of(await ask(proxy))
        assert (status, code, upstream.chats) == (503, "log_unavailable", [])
        assert "locked" in message

        waiting = asyncio.create_task(ask(proxy))
        await asyncio.sleep(0.3)
        assert (await proxy.http.get("/ctxfold/health")).status == 200
        assert upstream.chats == []
    assert (await waiting).status == 200
    await assert_all_on_record(db, bodies_at(upstream))


@pytest.mark.parametrize("db", ["postgresql"], indirect=True)
async def test_postgresql_restarting(launch, upstream, db, postgres):
    proxy = await launch("--budget", 700)
    async with load(proxy) as statuses:
        await eventually(lambda: statuses[200] > 10)
        await asyncio.to_thread(postgres.stop)
        try:
            assert (await error_of(await ask(proxy)))[:2] == (503, "log_unavailable")
            assert (await proxy.http.get("/ctxfold/health")).status == 503
        finally:
            await asyncio.to_thread(postgres.start)
        served = statuses[200]
        await eventually(lambda: statuses[200] > served + 20)
    assert set(statuses) <= {200, 503}

    await asyncio.to_thread(postgres.stop)
    await asyncio.to_thread(postgres.start)
    assert (await ask(proxy)).status == 200  # a restart while idle goes unnoticed
    await assert_all_on_record(db, bodies_at(upstream))
