"""Sessions, state, errors and the commands in both formats, and the requests that are not folded."""

import gzip
import json

import pytest
from aiohttp import web

import ctxfold
from ctxfold.policies.formats.registry import FORMATS
from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.config.settings import Upstream
from ctxfold.proxy.server.reading import check_serves
from ctxfold.storage.records import Filter, count_requests
from tests.formats.client import TASK, TOOLS, Client, both_formats, lookups, sent_text
from tests.formats.strict import sse
from tests.support.proxies import AS_ADMIN, run_cli
from tests.support.talk import small_talk, user
from tests.support.upstream import open_stream

STATE = "/ctxfold/v1/sessions/s/state"
LONG = [
    user("My locker code is 48213."),
    {"role": "assistant", "content": "Noted."},
    *small_talk(20),
    user("What is my locker code?"),
]


@both_formats
@pytest.mark.parametrize("policy", ["default", "shadow"])
async def test_what_needs_no_change_goes_byte_for_byte(start, upstream, format, policy, tmp_path):
    (tmp_path / "shadow.yaml").write_text("shadow: true\nbudget: {tokens: 500}")
    proxy = await start(policies={"shadow": str(tmp_path / "shadow.yaml")})
    items = [{"type": "reasoning", "summary": []}] * (format == "responses")
    body = (
        json.dumps(Client(proxy, format).body([LONG[0], *items, *LONG[1:]]), indent=1)
        .replace("},\n", "} ,\n", 2)
        .encode()
    )
    await proxy.http.post(f"/v1/{format}?beta=true", data=body, headers={"x-ctxfold-policy": policy})
    record = await proxy.record()
    assert (upstream.last.body, upstream.last.path, record.received) == (body, f"/v1/{format}?beta=true", body)
    assert (record.row["format"], bool(record.state.fold)) == (format, policy == "shadow")


@both_formats
async def test_a_session_supplies_history_state_and_profile(start, upstream, format, model):
    proxy = await start()
    first, second = Client(proxy, format, session="s", user="u"), Client(proxy, format, session="t", user="u")
    await first.post([user("I'm allergic to peanuts.")])
    await first.post([user("Is it on its way?")], ctxfold={"state": {"order": "A-1042"}})
    assert all(text in sent_text(upstream) for text in ("peanuts", "Done.", "A-1042"))
    assert "ctxfold" not in json.loads(upstream.last.body)
    context = await (await proxy.http.get("/ctxfold/v1/sessions/s/context?message=Hi")).json()
    assert context["messages"][: len(upstream.last.messages)] == upstream.last.messages
    await second.post([user("Suggest a snack.")])
    assert ("peanuts" in sent_text(upstream), model.refusals) == (True, [])
    await proxy.http.delete("/ctxfold/v1/users/u")
    assert await proxy.services.database.read(count_requests, Filter()) == 0


async def test_input_that_is_a_text_or_missing(start, upstream):
    proxy = await start()
    for body in (
        b'{"model": "m", "input": "I live in Leeds." }',
        b'{"model": "m", "prompt": {"id": "p"}}',
        b'{"model":"m","input":[ ]}',
    ):
        await proxy.http.post("/v1/responses", data=body)
        assert upstream.last.body == (await proxy.record()).received == body
    for text in ("I live in Leeds.", "Where do I live?"):
        await proxy.post("responses", {"model": "m", "input": text}, session="s")
    assert [upstream.last.messages[at] for at in (0, -1)] == [user("I live in Leeds."), user("Where do I live?")]


@pytest.mark.parametrize(
    ("format", "fields"),
    [
        ("responses", {"previous_response_id": "resp_1", "input": "And now?"}),
        (
            "responses",
            {
                "previous_response_id": "resp_1",
                "input": [{"type": "function_call_output", "call_id": "c", "output": "ok"}],
            },
        ),
        ("responses", {"conversation": "conv_1", "input": [user("And now?")]}),
        ("responses", {"input": [user("Hi"), {"type": "item_reference", "id": "x"}, user("And now?")]}),
        ("messages", {"thread": {"type": "continue", "previous_message_id": "m"}, "messages": [user("And now?")]}),
    ],
)
async def test_an_increment_is_recorded_and_relayed_with_the_state(start, upstream, format, fields):
    proxy, body = await start(), {"model": "m", **fields}
    await Client(proxy, format, session="s").post([user("An earlier message.")])
    await proxy.post(format, body, session="s")
    assert json.loads(upstream.last.body) == body
    await proxy.http.put(STATE, json={"refund": "denied"})
    response = await proxy.post(format, body, session="s")
    assert (response.status, response.headers["x-ctxfold-unmanaged"]) == (200, "increment")
    assert "denied" in json.dumps(upstream.last.messages[-1])
    assert "earlier message" not in sent_text(upstream)
    assert (await proxy.record()).sent == upstream.last.body


@pytest.mark.parametrize(("format", "path"), [("responses", "/input_tokens"), ("messages", "/count_tokens")])
async def test_counting_sees_the_folded_prompt_and_stores_nothing(start, upstream, format, path):
    client = Client(await start(budget=1500), format, session="s")
    upstream.routes[f"/v1/{format}{path}"] = {"input_tokens": 12}
    assert (await client.post(LONG, path, ctxfold={"state": {"a": 1}})).data == {"input_tokens": 12}
    assert await client.proxy.services.database.read(count_requests, Filter()) == 0
    assert await (await client.proxy.http.get(STATE)).json() == {}
    await client.post(LONG, ctxfold={"state": {"a": 1}})
    assert upstream.others[-1].body == upstream.last.body
    assert len(upstream.last.messages) < 20


async def test_a_compaction_sees_all_that_the_window_takes(start, upstream):
    upstream.routes["/v1/responses/compact"] = {"output": []}
    for window, is_whole in ((100_000, True), (2000, False)):
        client = Client(await start(budget=1000, models=[{"match": "*", "window": window}]), "responses", session="s")
        response = await client.post(LONG, "/compact")
        assert (upstream.others[-1].messages == LONG) == is_whole
        assert (await client.proxy.record(response.headers["x-ctxfold-request-id"])).row["kind"] == "side"


@both_formats
async def test_an_agents_other_conversations_do_not_mix_with_its_session(start, upstream, model, format):
    client = Client(await start(), format, session="s")
    model.calls = lookups(2)
    await client.say(TASK)
    for lone in (
        "You are a sub-agent. List the shelves.",
        "Another sub-agent.",
        "Summary of the work so far: shelves A to J.",
    ):
        await client.post([user(lone)])
        assert upstream.last.messages == [user(lone)]
    await client.say("Thanks.")
    await client.proxy.http.post(
        f"/v1/{format}",
        json=client.body([user("Suggest a prompt.")]),
        headers={"x-ctxfold-session": "s", "x-claude-code-request-class": "auxiliary"},
    )
    assert upstream.chats[-2].messages == client.history[: len(upstream.chats[-2].messages)]
    assert (await client.proxy.record()).row["preview"] == "Thanks."


@both_formats
@pytest.mark.parametrize("where", ["status", "body", "stream"])
async def test_an_overflow_is_retried(start, upstream, format, where):
    error = {"code": "context_length_exceeded", "message": "prompt is too long: 2900 tokens > 2000 maximum"}

    async def refuse_once(request):
        upstream.handler = None
        if where != "stream":
            return web.json_response({"error": error}, status=400 if where == "status" else 200)
        stream = await open_stream(request)
        events = {
            "responses": [
                {"type": "response.created", "response": {}},
                {"type": "response.failed", "response": {"error": error}},
            ],
            "messages": [{"type": "message_start", "message": {}}, {"type": "error", "error": error}],
        }
        for event in events[format]:
            await stream.write(sse(event))
        return stream

    upstream.handler = refuse_once
    response = await Client(await start(), format).post(LONG, stream=where == "stream")
    assert ("Done." in str(response.data), "too long" in str(response.data), len(upstream.chats)) == (True, False, 2)
    assert "48213" in sent_text(upstream)


@both_formats
async def test_a_stream_that_breaks_off_makes_the_sdk_raise(start, upstream, format):
    import anthropic
    import openai

    async def break_off(request):
        stream = await open_stream(request)
        await stream.write(sse({"type": "ping"}))
        return stream

    proxy, upstream.handler = await start(), break_off
    with pytest.raises((openai.APIError, anthropic.APIError), match="ended its stream early"):
        async with anthropic.AsyncAnthropic(base_url=proxy.address, api_key="k") as other:
            create = other.messages.create if format == "messages" else proxy.sdk.responses.create
            _ = [event async for event in await create(**Client(proxy, format).body([user("Hi")]), stream=True)]


async def test_anthropics_key_header_and_error_shape(start, upstream):
    import anthropic

    proxy = await start(clients=[{"name": "shop", "keys": ["shop-key"], "upstream_key": "real-key"}])
    request = {"model": "m", "max_tokens": 5, "messages": [user("Hi")]}
    async with anthropic.AsyncAnthropic(base_url=proxy.address, api_key="wrong") as client:
        with pytest.raises(anthropic.AuthenticationError) as refusal:
            await client.messages.create(**request)
    assert (refusal.value.body["type"], refusal.value.body["error"]["type"]) == ("error", "authentication_error")
    await proxy.http.post("/v1/messages", json=request, headers={"x-api-key": "shop-key", "authorization": ""})
    assert ("real-key" in str(upstream.last.headers), "shop-key" in str(upstream.last.headers)) == (True, False)
    assert (await proxy.record()).row["tenant"] == "shop"


def test_messages_never_go_to_the_default_upstream():
    with pytest.raises(ApiError, match="--upstream"):
        check_serves(Upstream(), FORMATS["messages"])


async def test_what_is_not_managed_says_so_and_loses_ctxfolds_field(start, upstream):
    proxy, body = await start(), {"model": "m", "input": "a", "ctxfold": {"state": {}}}
    for data, headers in (
        (json.dumps(body), {}),
        (gzip.compress(json.dumps(body).encode()), {"content-encoding": "gzip", "content-type": "application/json"}),
    ):
        response = await proxy.http.post("/v1/embeddings", data=data, headers=headers)
        assert (json.loads(upstream.others[-1].body), response.headers["x-ctxfold-unmanaged"]) == (
            {"model": "m", "input": "a"},
            "route",
        )
    assert (await proxy.post("threads/t1/messages", user("Hi"))).headers["x-ctxfold-unmanaged"] == "route"
    assert (await proxy.post("responses", body, bypass="1")).headers["x-ctxfold-unmanaged"] == "bypass"
    assert json.loads(upstream.last.body) == {"model": "m", "input": [user("a")]}
    assert "x-ctxfold-unmanaged" not in (await proxy.post("responses", body)).headers
    assert (
        await proxy.http.get("/v1/responses", headers={"upgrade": "websocket", "connection": "upgrade"})
    ).status == 426
    metrics = await (await proxy.http.get("/ctxfold/metrics", headers=AS_ADMIN)).text()
    assert 'ctxfold_unmanaged_total{reason="route"} 3.0' in metrics
    assert 'ctxfold_unmanaged_total{reason="bypass"} 1.0' in metrics


@both_formats
async def test_the_commands_the_inspector_and_the_library(start, upstream, model, format, db):
    client, context = Client(await start(budget=1500), format, session="s"), ctxfold.Context(1500)
    model.calls = lookups(14)
    client.add(TASK)
    for _ in range(15):
        prompt = context.fold(client.history, tools=TOOLS[format], instructions="You audit stock.", format=format)
        await client.step()
        assert prompt.messages == upstream.last.messages
    record = await client.proxy.record()
    assert sum(part.tokens for part in prompt.explain().parts) == record.row["tokens_sent"]
    page = await (await client.proxy.http.get(f"/ctxfold/ui/requests/{record.row['id']}", headers=AS_ADMIN)).text()
    assert all(text in page for text in ("You audit stock.", "look_up", "Done."))
    for command, expected in (
        (["log", "show", "last"], "Record 13"),
        (["explain", "last", "--find", "K-4471"], "is in the prompt"),
        (["replay", "--all"], "15 same, 0 different"),
        (["replay", "last", "--send", "--upstream", upstream.url], "Done."),
        (["stats"], "Calls: 15"),
    ):
        result = await run_cli(*command, "--db", db)
        assert (result.returncode, expected in result.stdout) == (0, True), result.stderr


async def test_a_title_request_of_two_user_messages_stays_out_of_the_session(start, upstream):
    client = Client(await start(), "responses", session="s")
    await client.post([user("Generate a title for this conversation:\n"), user(TASK)])
    await client.post([user(TASK)])
    assert upstream.last.messages == [user(TASK)]
