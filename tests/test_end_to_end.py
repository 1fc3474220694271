import pytest

from tests.support.proxies import run_cli
from tests.support.talk import assistant, requests_of, small_talk, system, user

pytestmark = pytest.mark.both_databases


async def test_a_long_conversation_is_folded_remembered_and_logged(launch, upstream, db):
    proxy = await launch("--budget", 1500)
    talk = [system(), user("My ticket is ZX-4471 btw"), assistant(), *small_talk(40), user("Where do things stand?")]
    for messages in requests_of(talk):
        response = await proxy.chat(messages)
        assert int(response.headers["x-ctxfold-tokens-sent"]) <= 1500

    assert "ZX-4471" in upstream.last.text
    assert len(upstream.last.messages) < 25
    shown = await run_cli("log", "show", response.headers["x-ctxfold-request-id"], "--raw", "--db", db, text=False)
    assert shown.stdout == upstream.last.body
    assert (await run_cli("verify", "--db", db)).stdout == "42 intact, 0 erased, 0 damaged\n"


async def test_state_and_profile_reach_the_prompt_and_can_be_erased(start, upstream):
    proxy = await start()
    await proxy.http.put("/ctxfold/v1/sessions/one/state", json={"status": "confirmed"})
    await proxy.chat([user("I'm allergic to peanuts.")], session="one", user="ann")
    await proxy.chat([user("What should I cook?")], session="one", user="ann")
    assert [message["role"] for message in upstream.last.messages] == ["user", "assistant", "user"]
    assert '{"status":"confirmed"}' in upstream.last.text

    await proxy.chat([user("Suggest a snack.")], session="two", user="ann")
    assert "allergic to peanuts" in upstream.last.text

    assert (await proxy.http.delete("/ctxfold/v1/users/ann")).status == 200
    await proxy.chat([user("And another?")], session="two", user="ann")
    assert "peanuts" not in upstream.last.text
