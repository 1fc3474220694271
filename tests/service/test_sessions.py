import json
import random

import openai
import pytest
from aiohttp import web

from ctxfold.policies.conversation.align import aligned
from ctxfold.policies.conversation.history import History
from ctxfold.policies.formats.registry import CHAT
from tests.service.support import SESSION, call, play, rewrites, said
from tests.support.talk import assistant, requests_of, small_talk, system, tool_step, user
from tests.support.upstream import event, open_stream

OPENING = [user("My ticket is ZX-4471."), assistant("Thank you, I have found the ticket.")]
TRIMS = {
    "newest only": lambda messages: messages[-1:],
    "last reply": lambda messages: messages[-2:],
    "window": lambda messages: messages[-5:],
    "opening and window": lambda messages: messages[:2] + messages[2:][-3:],
}


@pytest.mark.both_databases
@pytest.mark.parametrize("trim", TRIMS)
async def test_a_trimming_client_gets_the_prompts_of_one_that_sends_everything(serve, upstream, trim):
    replicas, talk = [await serve(budget=1200), await serve(budget=1200)], [*OPENING, *small_talk(16)]
    for turn, messages in enumerate(requests_of(talk)):
        upstream.reply = talk[len(messages)]["content"]
        await replicas[0].chat([system(), *messages], session="whole")
        await replicas[turn % 2].chat([system(), *TRIMS[trim](messages)], session="trimmed")
        assert upstream.last.messages == upstream.chats[-2].messages
    assert "ZX-4471" in upstream.last.text and len(upstream.last.messages) < 20


async def test_streamed_replies_and_tool_results_join_a_newest_only_conversation(serve, upstream):
    proxy, (asked, result) = await serve(), tool_step("poll", {"job": 1}, "pending")

    async def calls_a_tool(request):
        response = await open_stream(request)
        await response.write(event({"tool_calls": [{"index": 0, **asked["tool_calls"][0]}]}))
        await response.write(event({}, "tool_calls") + b"data: [DONE]\n\n")
        return response

    async def stream(message, handler):
        upstream.handler, create = handler, proxy.sdk.chat.completions.create
        chunks = await create(model="m", messages=[message], stream=True, extra_headers={"x-ctxfold-session": "s"})
        assert [chunk async for chunk in chunks]

    await stream(user("Wait for the job."), calls_a_tool)
    await stream(result, calls_a_tool)
    await stream(result, None)  # the same id and the same result as one step before
    await stream(user("Thanks"), None)
    step = [{"role": "assistant", "tool_calls": asked["tool_calls"]}, result]
    assert upstream.last.messages == [user("Wait for the job."), *step, *step, assistant(), user("Thanks")]


async def test_the_clients_copy_of_a_reply_wins(serve, upstream):
    proxy = await serve()
    await proxy.chat([user("One")], session="s")
    await proxy.chat([assistant("Edited by the client"), user("Two")], session="s")
    assert said(upstream.last) == ["One", "Edited by the client", "Two"]


async def test_a_failed_turn_can_be_retried_or_continued_from_the_clients_copy(serve, upstream):
    async def fails(_):
        return web.json_response({"error": {"message": "busy"}}, status=500)

    async def fail(text):
        upstream.handler = fails
        with pytest.raises(openai.InternalServerError):
            await proxy.chat([user(text)], session="s")
        upstream.handler = None

    proxy = await serve()
    await proxy.chat([user("One")], session="s")
    await fail("Two")
    await proxy.chat([user("Two")], session="s")
    assert said(upstream.last) == ["One", "OK.", "Two"]
    await fail("Three")
    await proxy.chat([assistant("Half a rep"), user("Four")], session="s")
    assert said(upstream.last) == ["One", "OK.", "Two", "OK.", "Three", "Half a rep", "Four"]


async def test_saying_the_same_again_is_a_new_turn(serve, upstream):
    proxy = await serve()
    for text in ("Count", "More", "More", "More"):
        await proxy.chat([user(text)], session="s")
    assert said(upstream.last)[::2] == ["Count", "More", "More", "More"]


async def test_editing_the_opening_starts_afresh(serve, upstream):
    proxy = await serve()
    await play(proxy, [*OPENING, *small_talk(2)], session="s")
    await proxy.chat([user("My ticket is ZX-9000.")], session="s")
    assert said(upstream.last) == ["My ticket is ZX-9000."]


@pytest.mark.parametrize("window", [3, 4, 7, 1000])
def test_random_edits_regenerations_and_tool_loops_align_to_the_clients_conversation(window):
    def history_of(messages):
        return History.empty("tenant", CHAT, "cl100k_base_offline").reading(
            0, [json.dumps(m).encode() for m in messages]
        )

    for seed in range(30):
        rng, talk = random.Random(seed), [user("Hello"), assistant("Hi")]
        for step in range(25):
            stored, move = history_of(talk), rng.choice(["say", "say", "yes", "regenerate", "edit"])
            if talk[-1].get("tool_calls"):
                talk = [*talk, tool_step("f", {}, "ok")[1]]
            elif move == "regenerate" or (move == "edit" and talk[-2]["role"] == "user" and len(talk) > 2):
                talk = talk[:-1] if move == "regenerate" else [*talk[:-2], user(f"Edit {step}")]
            else:
                talk = [*talk, user("yes" if move == "yes" else f"Message {step}")]
            joined = aligned(stored, history_of(talk[-window:]), sent_history=len(talk) <= window)
            assert joined.nodes == history_of(talk).nodes, (seed, step)
            talk.append(tool_step("f", {"n": step}, "")[0] if rng.random() < 0.3 else assistant(f"Reply {step}"))


@pytest.mark.parametrize(
    "side",
    [
        [user("### Task:\nGenerate a concise, 3-5 word title with an emoji summarizing the chat history.")],
        [*OPENING, user("Write a short title for this conversation.")],
        [system("You are a title generator. Output only the title."), OPENING[0]],
        [user(f"Classify the mood.\nUser: {OPENING[0]['content']}\nAI: {OPENING[1]['content']}")],
        [user("请为以下对话生成一个简短的标题")],
    ],
)
async def test_a_side_request_neither_gets_nor_enters_the_memory(serve, upstream, side):
    proxy, upstream.reply = await serve(), OPENING[1]["content"]
    await call(proxy, "PUT", f"{SESSION}/state", {"status": "open"})
    await proxy.chat(OPENING[:1], session="s", user="ann")
    upstream.reply = "A Fine Title"
    await proxy.chat(side, session="s", user="ann")
    assert upstream.last.messages == side

    assert "Fine Title" not in str(await call(proxy, "GET", "/ctxfold/v1/users/ann"))
    await proxy.chat([user("Go on.")], session="s", user="ann")
    assert upstream.last.messages[1:] == [OPENING[1], user("Go on.")]
    assert rewrites(upstream.chats[::2]) == 0
    assert [record.row["kind"] for record in await proxy.records()] == ["chat", "side", "chat"]


async def test_a_system_prompt_that_mentions_titles_keeps_its_memory(serve, upstream):
    proxy = await serve()
    instructions = system("You help our customers with their orders. " * 6 + "If asked, suggest a title for the chat.")
    for text in ("One", "Two"):
        await proxy.chat([instructions, user(text)], session="s")
    assert said(upstream.last)[1:] == ["One", "OK.", "Two"]


@pytest.mark.both_databases
async def test_another_user_is_refused(serve, upstream):
    proxy = await serve()
    await proxy.chat(OPENING[:1], session="s", user="ann")
    with pytest.raises(openai.ConflictError, match="belongs to another user"):
        await proxy.chat([user("What is the ticket?")], session="s", user="bob")
    assert len(upstream.chats) == 1
    for route in ("state", "facts", "snapshots", "context"):
        await call(proxy, "GET", f"{SESSION}/{route}", headers={"x-ctxfold-user": "bob"}, status=409)


@pytest.mark.parametrize(
    ("identity", "options"),
    [
        (
            {"session_headers": ["X-OpenWebUI-Chat-Id"], "user_headers": ["X-OpenWebUI-User-Id"]},
            {"extra_headers": {"x-openwebui-chat-id": "s", "x-openwebui-user-id": "ann"}},
        ),
        ({"session_fields": ["metadata.chat"], "user_fields": ["user"]}, {"metadata": {"chat": "s"}, "user": "ann"}),
    ],
)
async def test_other_headers_and_fields_count_only_once_they_are_mapped(serve, upstream, identity, options):
    for settings, expected in (({}, ["Two"]), ({"identity": identity}, ["One", "OK.", "Two"])):
        proxy = await serve(**settings)
        for text in ("One", "Two"):
            await proxy.sdk.chat.completions.create(model="m", messages=[user(text)], **options)
        assert said(upstream.last) == expected
    row = (await proxy.record()).row
    assert (row["session"], row["user"]) == ("s", "ann")
