"""Conversations are told apart, and followed, with no header from the client."""

import asyncio

import openai
import pytest

from ctxfold.policies.caching import PrefixCache
from tests.service.support import call, folds, play, rewrites
from tests.support.talk import assistant, requests_of, small_talk, system, user

TALK = [user("Hello"), assistant(), user("My ticket is ZX-4471."), assistant(), *small_talk(24)]


def label(response):
    return response.headers["x-ctxfold-session"]


def marked(messages):
    return [*messages[:-1], user([{"type": "text", "text": messages[-1]["content"], "cache_control": {"type": "x"}}])]


HABITS = {
    "a clock in the system prompt": lambda messages: [system(f"It is 10:{10 + len(messages) // 2}."), *messages],
    "a decorated last message": lambda messages: [*messages[:-1], user(messages[-1]["content"] + "\n(See the wiki)")],
    "moving cache markers": marked,
    "null fields": lambda messages: [*({**m, "refusal": None} for m in messages[:-1]), messages[-1]],
}


@pytest.mark.parametrize("habit", HABITS)
async def test_a_clients_habits_do_not_cost_it_the_fold(serve, upstream, habit):
    proxy = await serve(budget=1500)
    for messages in map(HABITS[habit], requests_of(TALK)):
        await proxy.chat(messages)
        newest, sent = messages[-1]["content"], upstream.last.messages[-1]["content"]
        assert sent[-len(newest) :] == newest
    memories = {chat.text.partition("<ctxfold-memory>")[2].partition("</ctxfold-memory>")[0] for chat in upstream.chats}
    assert 2 <= len(memories - {""}) <= await folds(proxy) <= 4
    assert "ZX-4471" in upstream.last.text


@pytest.mark.both_databases
async def test_retries_replicas_and_restarts_send_the_same_bytes(serve, upstream):
    replicas, labels = [await serve(budget=1500), await serve(budget=1500)], set()
    for turn, messages in enumerate(requests_of(TALK)):
        for proxy in (replicas[turn % 2], replicas[turn // 2 % 2]):
            labels.add(label(await proxy.chat(messages)))
        assert upstream.last.body == upstream.chats[-2].body
    assert rewrites(upstream.chats) == await folds(replicas[0]) <= 4

    labels.add(label(await (await serve(budget=1500)).chat(TALK[:-1])))
    assert upstream.last.body == upstream.chats[-2].body
    assert len(labels) == 1


@pytest.mark.both_databases
async def test_folds_that_race_agree(serve, upstream):
    replicas = [await serve(budget=1500), await serve(budget=1500)]
    await asyncio.gather(*(proxy.chat(TALK[:-1]) for proxy in replicas * 4))
    assert len({chat.body for chat in upstream.chats}) == await folds(replicas[0]) == 1


async def test_an_edit_inside_the_fold_is_a_branch(serve, upstream):
    proxy, question = await serve(budget=1500), user("What was my ticket?")
    await play(proxy, TALK)
    before = upstream.last
    await proxy.chat([*TALK[:2], user("My ticket is QP-9000."), *TALK[3:], question])
    assert "QP-9000" in upstream.last.text and "ZX-4471" not in upstream.last.text
    await proxy.chat([*TALK, user("Go on.")])
    assert "QP-9000" not in upstream.last.text
    await proxy.chat(TALK[:-1])
    assert upstream.last.body == before.body


async def test_a_title_request_and_a_regenerated_reply_leave_the_prefix_alone(serve, upstream):
    proxy = await serve(budget=1500)
    await proxy.chat(TALK[:-1])
    await proxy.chat([*TALK, user("Write a short title for this conversation.")])
    await proxy.chat([*TALK, user("Go on.")])
    await proxy.chat([*TALK[:-1], assistant("Another answer."), user("Go on.")])
    assert all(rewrites([upstream.chats[0], chat]) == 0 for chat in upstream.chats)
    assert "title" not in upstream.chats[2].text


@pytest.mark.both_databases
@pytest.mark.parametrize("replicas", [1, 2])
async def test_chats_that_open_alike_share_no_secret_and_no_label(serve, upstream, replicas):
    proxies = [await serve(budget=1200) for _ in range(replicas)]
    talks = {s: [*TALK[:2], user(f"My ticket is {s}."), assistant(), *small_talk(12)] for s in ("AA-1111", "BB-2222")}
    labels = {secret: [] for secret in talks}
    for turn in zip(*map(requests_of, talks.values()), strict=True):
        for number, (secret, messages) in enumerate(zip(talks, turn, strict=True)):
            labels[secret].append(label(await proxies[number % replicas].chat(messages)))
            assert not any(other in upstream.last.text for other in talks.keys() - {secret})
    one, other = (set(seen[1:]) for seen in labels.values())
    assert len(one) == len(other) == 1 and one != other


async def test_a_label_is_no_session_id(serve):
    proxy = await serve()
    shown = label(await proxy.chat([user("Hello")]))
    with pytest.raises(openai.BadRequestError, match="display labels"):
        await proxy.chat([user("Hello")], session=shown)
    await call(proxy, "GET", f"/ctxfold/v1/sessions/{shown}/context", status=400)


async def test_a_new_key_folds_the_same_history_afresh(serve, upstream):
    proxy = await serve(budget=1500)
    await play(proxy, TALK)
    response = await proxy.chat([*TALK, user("Go on.")], key="sk-rotated-0123456789")
    assert int(response.headers["x-ctxfold-tokens-sent"]) <= 1500
    assert upstream.last.messages[0]["role"] == "user" and "ZX-4471" in upstream.last.text


async def test_sessions_that_open_alike_leave_nothing_behind_in_each_others_cache(serve, monkeypatch):
    proxy, sizes, keep = await serve(), [], PrefixCache.put

    def measured(cache, *arguments, **options):
        keep(cache, *arguments, **options)
        sizes.append(len(cache._values))

    monkeypatch.setattr(PrefixCache, "put", measured)
    for number in range(30):
        await play(proxy, [*TALK[:2], user(f"Message {number}")], session=f"s{number}")
    assert max(sizes) < 10
