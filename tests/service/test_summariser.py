import asyncio
import json

import pytest
from aiohttp import web

from tests.service.support import call, folds, is_stored, play, rewrites
from tests.support.talk import assistant, requests_of, small_talk, user
from tests.support.upstream import answers, completion, hangs, serving_upstream
from tests.support.waiting import eventually

SUMMARY = "Goal: a chat about gardens and rivers."
TALK = [user("My ticket is ZX-4471."), assistant(), user("The cellar floods in spring."), assistant(), *small_talk(48)]


@pytest.fixture
async def model():
    async with serving_upstream() as server:
        server.reply = SUMMARY
        yield server


def settings(model, **more):
    return {"budget": 2000, "summariser": {"url": model.url, "model": "small", **more}}


async def settle(*proxies):
    for proxy in proxies:
        await asyncio.gather(*proxy.services.planner._summariser._tasks)
        await proxy.services.writer.flush()


async def play_slowly(proxies, talk, **options):
    """Lets the summariser finish between turns."""
    for turn, messages in enumerate(requests_of(talk)):
        await proxies[turn % len(proxies)].chat(messages, **options)
        await settle(*proxies)


@pytest.mark.both_databases
@pytest.mark.parametrize("replicas", [1, 2])
async def test_a_summary_is_made_once_logged_and_adopted_only_at_a_fold(serve, upstream, model, replicas):
    model.reply = f"{SUMMARY}\nFACT: The cellar floods in spring\nFACT: The user owns a yacht"
    proxies = [await serve(**settings(model, api_key="sk-own", extra_body={"seed": 3})) for _ in range(replicas)]
    await play_slowly(proxies, TALK)
    folded = await folds(proxies[0])
    assert 3 <= folded == rewrites(upstream.chats) and folded <= len(model.chats) <= folded + 1
    assert all((SUMMARY in chat.text) == ("<ctxfold-memory>" in chat.text) for chat in upstream.chats)
    assert "The cellar floods in spring." in upstream.last.text and "yacht" not in upstream.last.text

    logged = await proxies[0].records(kind="summary")
    assert [record.sent for record in logged] == [chat.body for chat in model.chats]
    assert all(r.row["status"] == 200 and not r.row["error"] and SUMMARY.encode() in r.reply for r in logged)
    assert json.loads(model.last.body)["seed"] == 3
    assert (model.last.headers["authorization"], model.last.headers["content-type"]) == (
        "Bearer sk-own",
        "application/json",
    )


@pytest.mark.both_databases
async def test_replicas_that_race_from_different_turns_make_one_call(serve, model):
    proxies = [await serve(**settings(model)) for _ in range(2)]
    summarisers = [proxy.services.planner._summariser for proxy in proxies]
    both_have_looked = asyncio.Barrier(2)
    for summariser in summarisers:

        async def run(*arguments, run=summariser._run):
            await both_have_looked.wait()
            await run(*arguments)

        summariser._run = run
    await proxies[0].chat(TALK[:27])
    await proxies[1].chat(TALK[:29])
    await asyncio.wait_for(settle(*proxies), 60)
    assert (await folds(proxies[0]), len(model.chats)) == (0, 1)


async def test_a_summariser_that_hangs_holds_up_no_request(serve, upstream, model):
    model.handler, proxy = hangs, await serve(**settings(model))
    await play(proxy, TALK)
    assert model.chats and await folds(proxy) >= 3 and "ZX-4471" in upstream.last.text


async def breaks_off(request):
    response = web.StreamResponse(headers={"content-length": "500", "content-type": "application/json"})
    await response.prepare(request)
    await response.write(b'{"choices": [{"message": {"content": "TROUBLE')
    request.transport.close()
    return response


FAULTS = {
    "status 429": answers({"error": {"message": "TROUBLE"}}, 429),
    "rejected: it is cut off": answers(completion("TROUBLE with", "length")),
    "rejected: it is empty": answers(completion(None)),
    "empty": answers(["TROUBLE"]),
    "'9999'": answers(completion("TROUBLE with ticket 9999.")),
    "Error": breaks_off,
}


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_failed_summary_is_logged_and_the_extractive_one_stands(serve, upstream, model, fault):
    model.handler, proxy = FAULTS[fault], await serve(**settings(model))
    await play_slowly([proxy], TALK[:44])
    errors = [record.row["error"] for record in await proxy.records(kind="summary")]
    assert errors and all(fault in error for error in errors) and len(model.chats) <= await folds(proxy) + 1
    assert not any("TROUBLE" in chat.text for chat in upstream.chats)
    assert "<ctxfold-memory>" in upstream.last.text and "ZX-4471" in upstream.last.text


async def test_a_dead_summariser_is_logged(serve, upstream):
    async with serving_upstream() as gone:
        proxy = await serve(**settings(gone))
    await play_slowly([proxy], TALK[:44])
    assert {record.row["error"][:12] for record in await proxy.records(kind="summary")} == {"Cannot reach"}
    assert "ZX-4471" in upstream.last.text


@pytest.mark.both_databases
async def test_a_pending_summary_cannot_bring_back_what_was_erased(serve, model):
    erased = asyncio.Event()

    async def waits(_):
        await erased.wait()
        return web.json_response(completion("Hard facts: ticket ZX-4471."))

    async def is_asked():
        return model.chats

    model.handler, proxy = waits, await serve(**settings(model))
    await proxy.chat(TALK[:27], session="s", user="ann")
    await eventually(is_asked)
    await call(proxy, "DELETE", "/ctxfold/v1/users/ann")
    erased.set()
    await settle(proxy)
    assert not await is_stored(proxy, "ZX-4471")
