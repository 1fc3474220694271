"""Work that is done ahead of a fold, and what the server keeps between requests."""

import asyncio

import pytest

from ctxfold.policies.extraction import statements
from ctxfold.policies.planning import ahead
from ctxfold.policies.state.extras import Extras
from tests.engine.player import Player
from tests.support.talk import assistant, requests_of, small_talk, user
from tests.support.waiting import eventually

TALK = [user("My locker is KD-7731."), assistant(), *small_talk(40), user("Which locker did I say was mine?")]


@pytest.mark.parametrize("most_tasks", [3, 10_000], ids=["interrupted", "finished"])
def test_working_ahead_changes_no_prompt(most_tasks):
    plain, busy = Player(2000), Player(2000)
    for messages in requests_of(TALK):
        sent = busy.send(messages)
        assert sent.body == plain.send(messages).body
        for _, task in zip(
            range(most_tasks), ahead.work_ahead(busy.history, sent.plan, busy.policy, Extras()), strict=False
        ):
            task.run()
    assert busy.folds > 1


async def finished_ahead(proxy):
    await eventually(lambda: proxy.services.ahead._worker is None)


async def test_a_fold_reads_only_what_came_since_the_model_last_answered(start, upstream, monkeypatch):
    proxy, read, real = await start(budget=2000), [], statements._read
    monkeypatch.setattr(statements, "_read", lambda message, *rest: read.append(message) or real(message, *rest))
    for messages in requests_of(TALK):
        await finished_ahead(proxy)
        read.clear()
        await proxy.chat(messages)
        if "<ctxfold-memory>" in upstream.last.text:
            break
    assert len(messages) > 10
    assert 0 < len(read) <= 2


@pytest.mark.parametrize("pause", [0, 3600], ids=["an idle server", "a busy one"])
async def test_far_from_a_fold_work_waits_for_a_pause(start, monkeypatch, pause):
    read = []
    monkeypatch.setattr(ahead, "_read", lambda *_: read.append(1))
    monkeypatch.setattr("ctxfold.proxy.context.ahead._IDLE_SECONDS", pause)
    proxy = await start(budget=2000)
    await proxy.chat(TALK)
    await (asyncio.sleep(0.2) if pause else finished_ahead(proxy))
    assert bool(read) == (not pause)


async def test_a_fault_in_working_ahead_harms_no_request(start, upstream, monkeypatch):
    faults = []
    monkeypatch.setattr(ahead, "_read", lambda *_: faults.append(1) or 1 / 0)
    proxy = await start(budget=2000)
    for messages in requests_of(TALK):
        await finished_ahead(proxy)
        await proxy.chat(messages)
    assert faults
    assert "KD-7731" in upstream.last.text


async def test_a_change_of_one_letter_deep_in_a_long_history_is_seen(start, upstream):
    proxy = await start(policy="passthrough")
    talk = [(user, assistant)[at % 2](f"Message {at:03}.") for at in range(405)]
    for messages in (talk[:-4], talk[:-2], [*talk[:100], user("Massage 100."), *talk[101:]]):
        await proxy.chat(messages)
    record = await proxy.record()
    assert (b"Massage 100." in record.history[100], record.received) == (True, upstream.last.body)
