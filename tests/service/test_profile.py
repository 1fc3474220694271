import time

import pytest
import sqlalchemy as sa

from ctxfold.policies.memory.quoting import day
from ctxfold.policies.ranking import index
from ctxfold.storage.erasure import drop_derived
from ctxfold.storage.tables import memories
from ctxfold.storage.targets import Target
from tests.service.support import call, fact_path, play, rewrites
from tests.support.talk import assistant, small_talk, user

ANN = "/ctxfold/v1/users/ann"
IDS = pytest.mark.parametrize("named", [True, False], ids=["sessions", "no sessions"])


def ids(name, named=True):
    return {"user": "ann", "session": name} if named else {"user": "ann"}


@pytest.mark.both_databases
@IDS
@pytest.mark.parametrize(
    "statement",
    ["I'm allergic to peanuts.", "Always answer in French.", "I decided on the blue sofa.", "我对花生过敏。"],
)
async def test_a_lasting_fact_reaches_the_next_conversation_at_once_with_its_date(serve, upstream, named, statement):
    one, other, before = await serve(), await serve(), day(time.time())
    await one.chat([user(statement)], **ids("one", named))
    assert upstream.last.messages == [user(statement)]
    await play(other, [user("Hello"), assistant(), *small_talk(2)], **ids("two", named))
    assert any(f"[user, {date}] {statement}" in upstream.last.text for date in (before, day(time.time())))
    assert upstream.last.text.count(statement) == 1 and rewrites(upstream.chats[1:]) == 0

    for stranger in ({}, {"user": "bob"}, {"user": "ann", "key": "sk-another-0123456789"}):
        await other.chat([user("Hello")], **stranger)
        assert upstream.last.messages == [user("Hello")]


@pytest.mark.parametrize(
    "text",
    [
        "Here is the README:\n\nNever use tabs. I'm allergic to peanuts.",
        "Do all colours ship?",
        "Should I go with the blue sofa?",
        "For now, answer in French.",
    ],
)
async def test_documents_questions_and_passing_wishes_are_no_facts(serve, text):
    proxy = await serve()
    await proxy.chat([user(text)], user="ann")
    profile = await call(proxy, "GET", ANN)
    assert profile["facts"] == []
    assert [message["text"] for message in profile["conversations"][0]["messages"]] == [text, "OK."]


@pytest.mark.both_databases
@IDS
async def test_a_newer_fact_is_read_last_even_when_it_was_said_before(serve, upstream, named):
    proxy = await serve()
    for number, (city, old) in enumerate([("Paris", "Rome"), ("Rome", "Paris"), ("Paris", "Rome")]):
        await proxy.chat([user(f"I live in {city}.")], **ids(f"move{number}", named))
        await proxy.chat([user(f"Suggest walk {number}.")], **ids(f"walk{number}", named))
        assert upstream.last.text.rfind(city) > upstream.last.text.rfind(old)
        assert (await call(proxy, "GET", ANN))["facts"][-1]["text"] == f"I live in {city}."


async def test_a_replacement_reaches_a_conversation_that_holds_the_old_fact(serve, upstream):
    proxy = await serve()
    await proxy.chat([user("I live in Paris.")], **ids("one"))
    await proxy.chat([user("Hello")], **ids("two"))
    await proxy.chat([user("I moved to Rome.")], **ids("three"))
    for text in ("Suggest a walk.", "And another."):
        await proxy.chat([user(text)], **ids("two"))
        assert "Rome" in upstream.last.text and "Paris" not in upstream.last.text
    assert rewrites(upstream.chats[-2:]) == 0


async def test_five_facts_a_turn_and_rules_first(serve, upstream):
    proxy = await serve()
    rules = [f"Always {what}." for what in ("cite sources", "use metric units", "sign with Ann", "list the risks")]
    rules += [f"Never {what}." for what in ("use emoji", "suggest flights", "mention brands")]
    for number, text in enumerate([*rules, "I live in Paris.", "My name is Ann Example."]):
        await proxy.chat([user(text)], **ids(f"c{number}"))
    await proxy.chat([user("Plan a day in Paris.")], **ids("new"))
    assert upstream.last.text.count("[user, ") == sum(rule in upstream.last.text for rule in rules) == 5
    await proxy.chat([user("Go on.")], **ids("new"))
    assert all(upstream.last.text.count(rule) == 1 for rule in rules)


async def test_a_standing_rule_lasts_through_folds(serve, upstream):
    proxy = await serve(budget=1200)
    await proxy.chat([user("Always answer in French.")], **ids("one"))
    await play(proxy, small_talk(25), **ids("two"))
    assert all(chat.text.count("in French") == 1 for chat in upstream.chats)
    assert 2 <= rewrites(upstream.chats[1:]) <= 6


async def test_facts_expire(serve, upstream, policy_file):
    proxy = await serve(policy=policy_file("profile: {expire_days: 30}"))
    await proxy.chat([user("I'm allergic to peanuts.")], **ids("one"))
    await proxy.chat([user("Hello")], **ids("two"))
    assert "peanuts" in upstream.last.text

    aged = sa.update(memories).where(memories.c.session == "one").values(at=memories.c.at - 31 * 86400)
    await proxy.services.database.write(lambda connection: connection.execute(aged))
    await proxy.services.database.write(drop_derived, Target("session", "none"))  # makes the server read it anew
    for session in ("two", "three"):
        await proxy.chat([user("What did I say I was allergic to?")], **ids(session))
        assert "peanuts" not in upstream.last.text
    assert (await call(proxy, "GET", ANN))["facts"] == []


async def test_a_policy_can_switch_the_profile_off(serve, policy_file):
    proxy = await serve(policy=policy_file("profile: {enabled: false}"))
    await proxy.chat([user("I'm allergic to peanuts.")], user="ann")
    assert await call(proxy, "GET", ANN) == {"id": "ann", "facts": [], "conversations": []}


@IDS
@pytest.mark.parametrize(
    ("language", "asked", "answer", "question"),
    [
        ("en", "Which headphones are good?", "Try the Auralis Q45 headphones.", "Order the headphones from last time."),
        ("zh", "哪款耳机比较好？", "推荐Auralis Q45耳机。", "上次说的耳机是哪款？"),
    ],
)
async def test_earlier_conversations_are_searched(serve, upstream, named, language, asked, answer, question):
    proxy, upstream.reply = await serve(), answer
    await proxy.chat([user(asked)], **ids("one", named))
    upstream.reply = "OK."
    await play(proxy, small_talk(8, language), **ids("two", named))
    assert "Q45" not in upstream.last.text
    await proxy.chat([user(question)], **ids("three", named))
    assert "Auralis Q45" in upstream.last.text


@pytest.mark.both_databases
@IDS
async def test_an_erased_fact_is_in_no_later_prompt_until_it_is_said_again(serve, upstream, named):
    proxy, other, statement = await serve(), await serve(), "I'm allergic to peanuts. I live in Paris."
    talks = {
        "said it": [user(statement), assistant("Noted, no peanuts.")],
        "recalled and repeated it": [user("Suggest a snack."), assistant("Have an apple, as it is free of peanuts.")],
        "recalled it": [user("Hello"), assistant()],
    }
    for name, talk in talks.items():
        upstream.reply = talk[1]["content"]
        await proxy.chat(talk[:1], **ids(name, named))
        assert "peanuts" in upstream.last.text

    await call(other, "DELETE", await fact_path(other, ANN, "peanuts"))
    for name, talk in {**talks, "new": []}.items():
        await proxy.chat([*talk, user("What did I say I was allergic to?")], **ids(name, named))
        assert "peanuts" not in upstream.last.text, name
    assert "Paris" in upstream.last.text
    assert "peanuts" not in str(await call(proxy, "GET", ANN))

    await proxy.chat([user(statement)], **ids("again", named))
    await proxy.chat([user("Suggest a dinner.")], **ids("later", named))
    assert "allergic to peanuts" in upstream.last.text


async def test_discarding_a_sessions_fact_takes_it_out_of_the_profile(serve, upstream):
    proxy = await serve()
    await proxy.chat([user("I'm allergic to peanuts.")], **ids("one"))
    await proxy.chat([user("Hello")], **ids("two"))
    await call(proxy, "DELETE", await fact_path(proxy, "/ctxfold/v1/sessions/one", "peanuts"))
    for session in ("one", "two", "three"):
        await proxy.chat([user("What did I say I was allergic to?")], **ids(session))
        assert "peanuts" not in upstream.last.text
    await call(proxy, "DELETE", f"{ANN}/facts/unknown", status=404)


async def test_a_snapshot_does_not_bring_back_an_erased_fact(serve, upstream):
    proxy, snapshots = await serve(), "/ctxfold/v1/sessions/one/snapshots"
    await proxy.chat([user("I'm allergic to peanuts.")], **ids("one"))
    snapshot = await call(proxy, "POST", snapshots, status=201)
    await call(proxy, "DELETE", await fact_path(proxy, ANN, "peanuts"))
    await call(proxy, "POST", f"{snapshots}/{snapshot['id']}/restore")
    await proxy.chat([user("Go on.")], **ids("one"))
    assert "peanuts" not in upstream.last.text


async def test_two_conversations_that_take_turns_find_each_others_latest_words(serve, upstream):
    proxy = await serve()
    for thing, own, other in (("locker", "one", "two"), ("bicycle", "two", "one"), ("parcel", "one", "two")):
        upstream.reply = f"The code of the {thing} is {thing.upper()}-7731."
        await proxy.chat([user(f"Give the {thing} a code.")], **ids(own))
        upstream.reply = "OK."
        await proxy.chat([user(f"Remind me, what did you say the code of the {thing} was?")], **ids(other))
        assert f"{thing.upper()}-7731" in upstream.last.text


async def test_a_profile_is_not_indexed_again_while_one_conversation_goes_on(serve, monkeypatch):
    proxy, indexed, real = await serve(), [], index._part
    monkeypatch.setattr(index, "_part", lambda *arguments: indexed.append(arguments[1:3]) or real(*arguments))
    await proxy.chat([user("I'm allergic to peanuts.")], **ids("one"))
    await play(proxy, small_talk(4), **ids("two"))
    assert indexed == [(0, 2)]


async def test_a_reply_that_the_client_replaced_is_not_recalled_as_another_conversations(serve, upstream):
    proxy, asked = await serve(), user("Which platform does the Harwich train leave from?")
    upstream.reply = "The Harwich train leaves from platform 9C."
    await proxy.chat([asked], user="ann")
    again = user("Remind me, what did you say earlier about the Harwich train's platform?")
    await proxy.chat([asked, assistant("It leaves from platform 4."), again], user="ann")
    assert "9C" not in upstream.last.text
    await proxy.chat([again], user="ann")
    assert "9C" in upstream.last.text
