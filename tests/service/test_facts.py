import time
from datetime import UTC, datetime

import pytest

from tests.service.support import SESSION, call, fact_path, play, rewrites
from tests.support.talk import assistant, small_talk, system, tool_step, user
from tests.support.waiting import eventually

FACTS, SNAPSHOTS, CONTEXT, STATE = (f"{SESSION}/{name}" for name in ("facts", "snapshots", "context", "state"))


async def add(proxy, **fact):
    return f"{FACTS}/{(await call(proxy, 'POST', FACTS, fact, status=201))['id']}"


async def next_prompt(proxy, upstream, text="Go on."):
    await proxy.chat([user(text)], session="s")
    return upstream.last.text


@pytest.mark.both_databases
async def test_a_fact_is_added_corrected_and_discarded(serve, upstream):
    proxy = await serve()
    await next_prompt(proxy, upstream, "Hello")
    fact = await add(proxy, key="voucher", text="VX-100")
    assert "voucher: VX-100" in await next_prompt(proxy, upstream)
    assert rewrites(upstream.chats) == 0

    await call(proxy, "PATCH", fact, {"text": "VX-200"})
    prompt = await next_prompt(proxy, upstream)
    assert "voucher: VX-200" in prompt and "VX-100" not in prompt

    assert await add(proxy, key="voucher", text="VX-300") == fact
    await call(proxy, "DELETE", fact)
    assert "VX-" not in await next_prompt(proxy, upstream)
    await proxy.chat([user("Hello"), assistant(), user("Go on.")], session="s")  # back to a turn that had shown it
    assert "VX-" not in upstream.last.text
    await call(proxy, "DELETE", fact, status=404)


async def test_a_fact_lasts_through_folds_and_leaves_in_a_tool_loop(serve, upstream):
    proxy, talk = await serve(budget=1200), [*small_talk(25), user("Book it."), *tool_step("book", {}, "ok")]
    fact = await add(proxy, text="Gold member GM-77")
    await play(proxy, talk, session="s")
    assert all(chat.text.count("GM-77") == 1 for chat in upstream.chats)
    await call(proxy, "DELETE", fact)
    await proxy.chat([*talk, *tool_step("pay", {}, "ok")], session="s")
    assert "GM-77" not in upstream.last.text


async def test_an_immutable_fact_holds_until_it_expires(serve, upstream):
    proxy = await serve()
    fact = await add(proxy, key="price", text="Quoted 420", immutable=True, expires_at="2999-01-01T00:00:00Z")
    for change in ({"text": "Quoted 1"}, {"immutable": False}):
        assert (await call(proxy, "PATCH", fact, change, status=409))["error"]["code"] == "fact_immutable"
    await call(proxy, "POST", FACTS, {"key": "price", "text": "Quoted 1"}, status=409)
    assert "Quoted 420" in await next_prompt(proxy, upstream)

    await call(proxy, "PATCH", fact, {"expires_at": datetime.fromtimestamp(time.time() + 0.1, UTC).isoformat()})

    async def has_expired():
        return not (await call(proxy, "GET", FACTS))["data"]

    await eventually(has_expired)
    assert "420" not in await next_prompt(proxy, upstream, "And now?")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "text"),
        ({"text": " "}, "text"),
        ({"text": "x" * 1001}, "1000"),
        ({"txet": "a"}, "text"),
        ({"text": "a", "expires_at": "soon"}, "expires_at"),
        ({"text": "a", "expires_at": "9999-12-31T23:59:59-10:00"}, "expires_at"),
        ({"text": "\ud800"}, "surrogate"),
    ],
)
async def test_a_bad_fact_is_refused(serve, body, cause):
    proxy = await serve()
    assert cause in (await call(proxy, "POST", FACTS, body, status=400))["error"]["message"]
    assert await call(proxy, "GET", FACTS) == {"data": []}


async def test_facts_have_a_limit_in_bytes(serve):
    proxy = await serve()
    for _ in range(16):
        await add(proxy, text="x" * 1000)
    await call(proxy, "POST", FACTS, {"text": "x" * 1000}, status=413)


@pytest.mark.parametrize("exchanges", [0, 20])
@pytest.mark.parametrize(
    ("statement", "reply", "secret"),
    [
        ("My phone number is 555-0188-221.", "I will ring 555-0188-221.", "0188"),
        ("I'm allergic to peanuts.", "Noted, no peanuts for you.", "peanuts"),
        ("我对花生过敏。", "好的，已记下您对花生过敏。", "花生"),
    ],
)
async def test_a_discarded_statement_leaves_with_the_replies_that_repeat_it(
    serve, upstream, exchanges, statement, reply, secret
):
    proxy = await serve(budget=1500)
    talk = [user("My ticket is ZX-4471."), assistant(), user(statement), assistant(reply), *small_talk(exchanges + 1)]
    await play(proxy, talk, session="s")
    await call(proxy, "DELETE", await fact_path(proxy, SESSION, statement))
    for question in ("What did I say in turn 2?", "Remind me of my phone number and allergies."):
        talk += [user(question)]
        await proxy.chat(talk, session="s")
        assert secret not in upstream.last.text and "ZX-4471" in upstream.last.text
        talk += [assistant()]


async def test_correcting_a_statement_makes_it_the_applications(serve, upstream):
    proxy = await serve()
    await next_prompt(proxy, upstream, "My ticket is ZX-4471.")
    corrected = await call(proxy, "PATCH", await fact_path(proxy, SESSION, "ZX-4471"), {"text": "Ticket ZX-9000"})
    assert (await call(proxy, "GET", FACTS))["data"] == [corrected]
    prompt = await next_prompt(proxy, upstream)
    assert "[application] Ticket ZX-9000" in prompt and "ZX-4471" not in prompt


@pytest.mark.both_databases
async def test_a_snapshot_brings_back_state_facts_and_statements(serve, upstream):
    proxy, talk = await serve(budget=1200, policy="truncate"), [user("My budget is 740 for a laptop."), assistant()]
    await call(proxy, "PUT", STATE, {"step": "choosing"})
    fact = await add(proxy, text="Offer A")
    await play(proxy, talk, session="s")
    snapshot = await call(proxy, "POST", SNAPSHOTS, {"name": "laptop"}, status=201)
    await call(proxy, "PUT", STATE, {"step": "paying"})
    await call(proxy, "PATCH", fact, {"text": "Offer B"})
    await play(proxy, [*talk, *small_talk(15)], session="s")
    assert "740" not in upstream.last.text

    await call(proxy, "POST", f"{SNAPSHOTS}/{snapshot['id']}/restore")
    assert (await call(proxy, "GET", FACTS))["data"][0]["text"] == "Offer A"
    await call(proxy, "PATCH", fact, {"text": "Offer C"})
    prompt = await next_prompt(proxy, upstream)
    assert "740" in prompt and "choosing" in prompt and "Offer C" in prompt and "Offer B" not in prompt

    await call(proxy, "DELETE", f"{SNAPSHOTS}/{snapshot['id']}")
    await call(proxy, "POST", f"{SNAPSHOTS}/{snapshot['id']}/restore", status=404)


async def test_a_snapshot_does_not_bring_back_what_was_discarded(serve, upstream):
    proxy = await serve()
    fact = await add(proxy, text="Voucher VX-100")
    await next_prompt(proxy, upstream, "My ticket is ZX-4471.")
    restore = f"{SNAPSHOTS}/{(await call(proxy, 'POST', SNAPSHOTS, status=201))['id']}/restore"
    await call(proxy, "DELETE", fact)
    await call(proxy, "POST", restore)
    await call(proxy, "DELETE", await fact_path(proxy, SESSION, "ZX-4471"))
    prompt = await next_prompt(proxy, upstream)
    assert "VX-100" not in prompt and "ZX-4471" not in prompt


async def test_scenes_that_the_client_names_have_snapshots(serve):
    proxy = await serve()
    for scene, text in (("laptops", "It must last 12 hours."), ("monitors", "It must be 27 inches."), ("pay", "OK")):
        await proxy.chat([user(text)], session="s", scene=scene)
    listed = [(s["name"], s["lines"][0]["text"]) for s in (await call(proxy, "GET", SNAPSHOTS))["data"]]
    assert listed == [("laptops", "It must last 12 hours."), ("monitors", "It must be 27 inches.")]


@pytest.mark.both_databases
async def test_context_is_what_the_next_turn_sends(serve, upstream):
    proxy, question = await serve(budget=1500), "What was my ticket?"
    assert (await call(proxy, "GET", CONTEXT, params={"message": "Hi"}))["messages"] == [user("Hi")]
    await proxy.chat([user("I'm allergic to peanuts.")], session="earlier", user="ann")
    await play(proxy, [system(), user("Ticket ZX-4471 btw"), assistant(), *small_talk(20)], session="s", user="ann")
    await call(proxy, "PUT", STATE, {"status": "open"})
    logged = len(await proxy.records())

    context = await call(proxy, "GET", CONTEXT, params={"message": question})
    assert len(await proxy.records()) == len(upstream.chats) == logged
    response = await proxy.chat([system(), user(question)], session="s", user="ann")
    assert context["messages"] == upstream.last.messages
    assert context["tokens"] == int(response.headers["x-ctxfold-tokens-sent"])
    assert {"state", "profile"} <= {line["layer"] for line in context["lines"]}
