"""Signed reasoning and cache markers, both of which depend on what stands before them."""

import json
from itertools import pairwise

import pytest

from ctxfold.proxy.context import planner
from ctxfold.storage import erasure
from ctxfold.storage.targets import Target
from tests.formats.client import TASK, Client, lookups, sent_text
from tests.formats.strict import blocks_of, markers_in
from tests.support.talk import assistant, small_talk, user

MARKER = {"type": "ephemeral"}


def thoughts_sent(upstream):
    return sum(block["type"] == "thinking" for message in upstream.last.messages for block in blocks_of(message))


@pytest.fixture
async def client(start, model):
    """In the middle of a conversation that has folded, with reasoning from after the fold."""
    client = Client(await start(budget=2500), "messages")
    model.calls = lookups(18)
    await client.say(TASK)
    await client.say("Which shelf was that?")
    assert (await client.proxy.record()).state.fold
    yield client
    await client.say("And what must you never do?")


async def test_reasoning_from_after_a_fold_is_kept_and_a_retry_sends_the_same(client, model, upstream):
    client.add("Thanks.")
    await client.post()
    first = upstream.last.body
    await client.step()
    assert (upstream.last.body, model.refusals) == (first, [])
    assert thoughts_sent(upstream) > 0


async def test_reasoning_survives_a_restart(client, start, model, upstream):
    client.proxy = await start(budget=2500)
    await client.say("Thanks.")
    assert (model.refusals, thoughts_sent(upstream) > 0) == ([], True)


async def test_after_a_planning_failure_the_previous_prompt_goes_on(client, model, upstream, monkeypatch):
    before = upstream.last.messages
    with monkeypatch.context() as patch:
        patch.setattr(planner, "plan", lambda *_: 1 / 0)
        client.add("Thanks.")
        assert (await client.post()).headers["x-ctxfold-unmanaged"] == "planning_failed"
        await client.step()
    assert upstream.last.messages[: len(before)] == before
    assert (await client.proxy.record()).row["action"] == "carried"
    await client.say("Goodbye.")
    assert model.refusals == []


@pytest.mark.parametrize("change", ["a larger budget", "dropped state", "compaction"])
async def test_reasoning_is_left_out_once_its_prompt_is_gone(client, start, model, change):
    client.proxy = await start(budget=50_000 if change == "a larger budget" else 2500)
    if change == "dropped state":
        await client.proxy.services.database.write(erasure.drop_derived, Target("all"))
    if change == "compaction":
        assert (await client.post([*client.history, user("Sum up.")], compaction={"type": "summarize"})).status == 200
    await client.say("Thanks.")
    await client.say("Goodbye.")
    assert model.refusals == []


async def test_with_no_trace_of_the_old_prompt_one_refusal_is_made_good(client, start, model, tmp_path):
    client.proxy = await start(budget=50_000, db=str(tmp_path / "new.db"))
    await client.say("Thanks.")
    await client.say("Goodbye.")
    assert len(model.refusals) == 1


async def test_state_that_changes_in_a_loop_and_side_requests_keep_signatures_valid(start, model, upstream):
    client = Client(await start(budget=2500), "messages", session="s")
    model.calls = lookups(6)
    client.add(TASK)
    for number in range(7):
        await client.proxy.http.put("/ctxfold/v1/sessions/s/state", json={"counted": number // 2})
        await client.step()
        assert f'\\"counted\\":{number // 2}' in sent_text(upstream)
    assert (await client.post([*client.history, user("Write a title for this conversation.")])).status == 200
    await client.say("Thanks.")
    assert model.refusals == []


@pytest.mark.parametrize("format", ["chat", "messages"])
@pytest.mark.parametrize("in_parts", [False, True])
async def test_a_marker_on_a_folded_message_moves_to_the_memory(start, upstream, format, in_parts):
    proxy, marker = await start(budget=1500), {**MARKER, "ttl": "1h"}
    talk = [{**m, "content": blocks_of(m)} if in_parts else m for m in small_talk(20)]
    talk[6] = user([{"type": "text", "text": "My locker is 4471.", "cache_control": marker}])
    newest = user([{"type": "text", "text": "Thanks.", "cache_control": MARKER}])
    assert (await proxy.post(format, {"model": "m", "messages": [*talk, newest]})).status == 200
    carrier = next(message for message in upstream.last.messages if "<ctxfold-memory>" in json.dumps(message))
    assert carrier["content"][-1]["cache_control"] == marker
    assert markers_in(upstream.last.messages) == [marker, MARKER]


async def test_a_marker_on_the_task_covers_the_memory_behind_it(start, upstream, model):
    client = Client(await start(budget=1500), "messages")
    model.calls = lookups(14)
    await client.say([{"type": "text", "text": TASK, "cache_control": MARKER}])
    last = upstream.last.messages[0]["content"][-1]
    assert ("</ctxfold-memory>" in last["text"], markers_in(upstream.last.messages), last["cache_control"]) == (
        True,
        [MARKER],
        MARKER,
    )


@pytest.mark.parametrize("format", ["chat", "messages"])
async def test_a_session_brings_back_no_marker(start, upstream, format, model):
    proxy = await start()
    for number in range(7):
        newest = user([{"type": "text", "text": f"Message {number}", "cache_control": MARKER}])
        await proxy.post(format, {"model": "m", "messages": [newest]}, session="s")
    assert (len(upstream.last.messages), upstream.last.messages[-1], model.refusals) == (13, newest, [])
    assert markers_in(upstream.last.messages) == [MARKER]


async def test_a_marker_that_moves_with_each_request_leaves_the_prompt_as_it_was(start, upstream):
    proxy, talk, prompts = await start(budget=1500), small_talk(24), []
    for end in range(31, 48, 2):
        newest = user([{"type": "text", "text": talk[end - 1]["content"], "cache_control": MARKER}])
        earlier = [(user if at % 2 == 0 else assistant)(blocks_of(m)) for at, m in enumerate(talk[: end - 1])]
        await proxy.post("messages", {"model": "m", "messages": [*earlier, newest]})
        prompts.append(((await proxy.record()).row["action"], upstream.last.messages))
    appended = [(before, after) for (_, before), (action, after) in pairwise(prompts) if action == "appended"]
    assert len(appended) > 4
    assert all(after[: len(before) - 1] == before[:-1] for before, after in appended)
