import time

import pytest

from ctxfold.policies.memory.quoting import day
from ctxfold.proxy.audit.logged import Reader
from ctxfold.proxy.audit.replay import check
from tests.support.talk import assistant, small_talk, user

OPENING = [user("My ticket is ZX-4471.")]


@pytest.mark.both_databases
@pytest.mark.parametrize("between", ["qa", "passthrough"])
async def test_dates_and_scene_names_outlast_a_change_of_policy(start, upstream, monkeypatch, between):
    proxy, then = await start(budget=1000), time.time() - 9 * 86400
    with monkeypatch.context() as earlier:
        earlier.setattr(time, "time", lambda: then)
        await proxy.chat(OPENING, scene="ticket")
    talk = [*OPENING, assistant(), user("Hello again.")]
    await proxy.chat(talk, policy=between, scene="chat")
    for replica in (proxy, await start(budget=1000)):
        talk += [assistant(), *small_talk(8, seed=len(talk)), user("Well?")]
        await replica.chat(talk, policy="coding")
        assert f"{day(then)}] My ticket is ZX-4471." in upstream.last.text
        assert [entry.scene for entry in (await replica.record()).state.timeline] == ["ticket", "chat"]
    assert {check(record, Reader()).outcome for record in await proxy.records()} == {"same"}
