"""Workers, replicas, migrations, and moving to PostgreSQL."""

import asyncio
import json
import os
import signal
import sys
from itertools import pairwise

import pytest
import sqlalchemy as sa

from ctxfold.storage.opening import open_database
from ctxfold.storage.tables import REVISION
from tests.faults.support import ask, assert_all_on_record, bodies_at, load, records_in
from tests.faults.test_network import refuses_connections
from tests.support.proxies import in_process, run_cli
from tests.support.talk import assistant, requests_of, small_talk, user
from tests.support.waiting import eventually
from tests.transport.support import long_talk

pytestmark = pytest.mark.soak


@pytest.mark.both_databases
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_workers_share_a_database_and_a_dead_one_is_replaced(launch, upstream, db):
    proxy = await launch("--workers", 2, "--budget", 700)
    first = proxy.workers()
    assert len(first) == 2
    async with load(proxy) as statuses:
        await eventually(lambda: statuses[200] > 60)
        assert set(statuses) == {200}
        for worker in first:
            os.kill(worker, signal.SIGKILL)
        await eventually(lambda: len(proxy.workers() - first) == 2)
        served = statuses[200]
        await eventually(lambda: statuses[200] > served + 30)

    proxy.process.kill()  # the supervisor alone
    await eventually(lambda: refuses_connections(proxy))
    await assert_all_on_record(db, bodies_at(upstream))


@pytest.mark.both_databases
@pytest.mark.parametrize("headers", [{}, {"session": "s"}], ids=["no headers", "a session"])
async def test_replicas_that_take_turns_extend_the_same_prefix(start, upstream, db, headers):
    replicas = [await start(budget=1500), await start(budget=1500)]
    for turn, messages in enumerate(requests_of([user("My ticket is ZX-4471."), assistant(), *small_talk(40)])):
        await replicas[turn % 2].chat(messages, **headers)

    records = await records_in(db)
    folds = [record.row["action"] == "folded" for record in records]
    assert 3 <= sum(folds) <= 8
    for (before, after), folded in zip(pairwise(upstream.chats), folds[1:], strict=True):
        assert folded or after.messages[: len(before.messages)] == before.messages
    assert len({record.row["session"] for record in records}) == 1
    assert "ZX-4471" in upstream.last.text


@pytest.mark.both_databases
async def test_racing_folds_agree_on_one_prompt(start, upstream, db):
    # Their budgets are equal but their windows are not, so each would fold differently on its own.
    replicas = [await start(budget=1500, upstream={"window": window}) for window in (1500, 1600, 100_000)]
    talk = [user("My ticket is ZX-4471."), assistant(), *long_talk()]
    await asyncio.gather(*(replica.chat(talk) for replica in replicas * 4))

    assert len(upstream.chats) == 12
    assert len(set(bodies_at(upstream))) == 1
    assert "ZX-4471" in upstream.last.text
    assert [record.row["action"] for record in await records_in(db)].count("folded") == 1
    await assert_all_on_record(db, bodies_at(upstream))


def revisions(connection):
    return connection.execute(sa.text("SELECT version_num FROM alembic_version, meta")).scalars().all()


@pytest.mark.both_databases
async def test_simultaneous_first_starts_migrate_once(launch, db, tmp_path):
    environment = {**os.environ, "XDG_STATE_HOME": str(tmp_path)}
    proxies = await asyncio.gather(*(launch(env=environment) for _ in range(4)))
    assert [(await ask(proxy)).status for proxy in proxies] == [200] * 4
    async with open_database(db) as database:
        assert await database.read(revisions) == [REVISION]


@pytest.mark.both_databases
async def test_a_newer_schema_is_refused_and_left_alone(upstream, db):
    async with open_database(db, create=True) as database:
        await database.write(
            lambda connection: connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
        )
        for command in (("serve", "--port", 0), ("check",)):
            result = await run_cli(*command, "--upstream", upstream.url, "--db", db)
            assert result.returncode == 1
            assert "schema (9999) is from a newer ctxfold" in result.stdout + result.stderr
        assert await database.read(revisions) == ["9999"]


async def test_a_port_in_use_is_a_clear_error(start, upstream, db):
    port = (await start()).address.rpartition(":")[2]
    result = await run_cli("serve", "--upstream", upstream.url, "--db", db, "--port", port)
    assert (result.returncode, result.stderr.partition(": Address")[0]) == (
        2,
        f"ctxfold: cannot listen on 127.0.0.1 port {port}",
    )


async def test_a_log_copied_to_postgresql_carries_on_where_it_was(start, upstream, db, postgres):
    proxy, target, talk = (
        await start(budget=1000),
        postgres.new_database(),
        [user("I'm allergic to peanuts.\0"), assistant()],
    )
    await proxy.http.put("/ctxfold/v1/sessions/s/state", json={"status": "confirmed"})
    for messages in requests_of([*talk, *long_talk(20)]):
        await proxy.chat(messages, session="s", user="ann")
    await proxy.services.writer.flush()

    copied = await run_cli("log", "copy", target, "--db", db, "--json")
    assert json.loads(copied.stdout)["requests"] == 22
    assert await records_in(target) == await records_in(db)
    again = await run_cli("log", "copy", target, "--db", db)
    assert (again.returncode, "already holds a log" in again.stderr) == (1, True)

    before = upstream.last.body
    async with in_process(upstream.url, target, budget=1000) as moved:
        await moved.chat(messages, session="s", user="ann")
        assert upstream.last.body == before
        await moved.chat([user("Suggest a snack.")], session="new", user="ann")
        assert "allergic to peanuts" in upstream.last.text
    await assert_all_on_record(target, bodies_at(upstream))
