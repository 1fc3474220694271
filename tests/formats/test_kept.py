"""What no fold may cut or lose."""

import json

import pytest

import ctxfold
from tests.formats.client import TASK, Client, both_formats, lookups, record_of, sent_text
from tests.formats.strict import blocks_of
from tests.support.talk import assistant, small_talk, user

RULES = "\n".join(f"- Module {name} is built with flag --{name}-strict." for name in "abcdefghijklmnop")


def use(call_id, name="look_up"):
    return {"type": "tool_use", "id": call_id, "name": name, "input": {}}


def result(call_id, content):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content}


async def go_on(client, model):
    """Through folds inside a loop, and then between turns."""
    for calls in (14, 0, 14):
        model.calls = lookups(calls)
        await client.say(f"Audit {calls} more.")
        yield
    await client.chat(12)
    assert record_of(13) not in (await client.proxy.record()).sent.decode()
    yield


LASTING = {
    "responses": [
        [{"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "restock"}]}],
        [{"type": "configuration_update", "reasoning": {"effort": "high"}}],
        [{"type": "mcp_list_tools", "id": "m1", "server_label": "stock", "tools": [{"name": "restock"}]}],
        [{"type": "compaction", "id": "c1", "encrypted_content": "gAAAB"}],
        [{"type": "function_call", "call_id": "slow", "name": "recount", "arguments": "{}", "async": True}],
        [
            {"type": "tool_search_call", "call_id": "t1", "arguments": {"query": "restock"}},
            {"type": "tool_search_output", "call_id": "t1", "tools": [{"type": "function", "name": "restock"}]},
        ],
    ],
    "messages": [
        [
            assistant([use("t1", "find_tools")]),
            user([result("t1", [{"type": "tool_reference", "tool_name": "restock"}])]),
        ],
        [
            {
                "role": "system",
                "content": [{"type": "tool_addition", "tool": {"type": "tool_reference", "name": "restock"}}],
            }
        ],
        [
            assistant([{"type": "server_tool_use", "id": "srv", "name": "restock", "input": {}}, use("t1")]),
            user([result("t1", "ok")]),
        ],
    ],
}


@pytest.mark.parametrize(("format", "entries"), [(name, each) for name, cases in LASTING.items() for each in cases])
async def test_what_later_turns_depend_on_stays(start, model, upstream, format, entries):
    client = Client(await start(budget=1500), format)
    client.history = [*small_talk(1), user(TASK), *entries, assistant("Ready.")]
    async for _ in go_on(client, model):
        assert [entry for entry in upstream.last.messages if entry in entries] == entries


async def test_a_late_output_finds_its_call_and_then_both_may_fold(start, model, upstream):
    client = Client(await start(budget=1500), "responses")
    call = {"type": "function_call", "call_id": "slow", "name": "recount", "arguments": "{}", "async": True}
    client.history = [user(TASK), call, assistant("Started.")]
    await client.chat(12)
    client.history.append({"type": "function_call_output", "call_id": "slow", "output": "212 counted"})
    await client.step()
    await client.chat(14, seed=1)
    assert (call in upstream.last.messages, model.refusals) == (False, [])


async def test_an_unknown_item_stays_with_its_step(start, model, upstream):
    client = Client(await start(budget=1500), "responses")
    model.calls = lookups(25)
    client.add(TASK)
    for number in range(25):
        client.history.append({"type": "before_the_step", "number": number})
        await client.step()
        client.history.insert(-1, {"type": "within_the_step", "number": number})
        kinds = [item.get("type") for item in upstream.last.messages[1:-1]]
        step = ["before_the_step", "reasoning", "function_call", "within_the_step", "function_call_output"]
        assert kinds == step * (len(kinds) // 5)
    assert len(kinds) < 60


async def test_the_memory_stands_after_a_compaction_block(start, model, upstream):
    client = Client(await start(budget=1500), "messages")
    summary = assistant([{"type": "compaction", "content": "So far: shelves A to J."}, use("t1")])
    client.history = [user(TASK), summary, user([result("t1", "ok")])]
    model.calls = lookups(20)
    while await client.step():
        pass
    assert upstream.last.messages[:2] == [user(TASK), summary]
    assert "<ctxfold-memory>" in upstream.last.messages[2]["content"][0]["content"]


async def test_turns_that_follow_a_brief_result_in_its_message_are_the_users(start, upstream):
    """As with pydantic-ai's output tools."""
    client = Client(await start(budget=1500), "messages")
    said = [
        "Hello.",
        "My locker code is 48213.",
        *(m["content"] for m in small_talk(20)[1::2]),
        "What is my locker code?",
    ]
    for number, words in enumerate(said):
        answers = [result(f"t{number}", "Final result processed.")] * (number > 0)
        client.add([*answers, {"type": "text", "text": words}])
        assert (await client.post()).status == 200
        client.history.append(assistant([use(f"t{number + 1}", "final_result")]))
    assert "user] My locker code is 48213." in sent_text(upstream)
    assert blocks_of(upstream.last.messages[-1])[0] == result(f"t{number}", "Final result processed.")
    assert len(upstream.last.messages) < 20


def test_words_after_a_long_result_are_quoted_as_the_users():
    history = [user(TASK)]
    for number in range(20):
        words = [{"type": "text", "text": "Skip aisle 9 from now on."}] * (number == 2)
        history += [assistant([use(f"t{number}")]), user([result(f"t{number}", record_of(number)), *words])]
    prompt = ctxfold.Context(1500).fold(history, format="messages")
    assert "user, excerpt] Skip aisle 9 from now on." in prompt.messages[0]["content"]


async def test_instructions_that_open_the_input_as_user_messages_stay_whole(start, model, upstream):
    client = Client(await start(budget=2000), "responses")
    opening = [
        {"role": "developer", "content": "Work in the sandbox."},
        user(f"# AGENTS.md instructions for /shop\n\n<INSTRUCTIONS>\n{RULES}\n</INSTRUCTIONS>"),
        user("<environment_context>\n<cwd>/shop</cwd>\n</environment_context>"),
    ]
    client.history = list(opening)
    async for _ in go_on(client, model):
        assert upstream.last.messages[:3] == opening


@both_formats
async def test_instructions_within_a_turn_are_quoted_whole_and_only_the_latest_of_each(start, model, upstream, format):
    client = Client(await start(budget=2000), format, user="u")
    await client.say(f"<system-reminder>\nAlways follow CLAUDE.md:\n{RULES}\n</system-reminder>\n{TASK}")
    for folder in ("old", "new"):
        await client.say(f"Go on.\n<environment_context>\n<cwd>/{folder}</cwd>\n</environment_context>")
    async for _ in go_on(client, model):
        assert json.dumps(RULES)[1:-1] in sent_text(upstream)
        assert ("/new<" in sent_text(upstream), "/old<" in sent_text(upstream)) == (True, False)
    assert "CLAUDE" not in json.dumps((await (await client.proxy.http.get("/ctxfold/v1/users/u")).json())["facts"])
