import asyncio
import json
import os
from dataclasses import replace

import msgspec
import pytest
from aiohttp import web

from ctxfold.policies.formats.registry import CHAT
from ctxfold.policies.settings.policy import preset
from ctxfold.proxy.audit.logged import Reader, caveats, explain_record
from ctxfold.proxy.audit.replay import check, what_if
from ctxfold.proxy.audit.traffic import Recheck
from ctxfold.proxy.cli.replaying import replay_one
from ctxfold.proxy.config.settings import Config
from ctxfold.storage.pieces import NOTHING
from tests.audit.support import ESCAPES, cli_json, damage, is_inert, long_talk, play, send
from tests.support.proxies import run_cli
from tests.support.talk import assistant, requests_of, small_talk, user
from tests.support.upstream import serving_upstream


def with_key(key):
    return {**os.environ, "OPENAI_API_KEY": key}


@pytest.mark.both_databases
async def test_mixed_traffic_replays_to_the_same_bytes_after_everything_has_changed(start, upstream, db, tmp_path):
    own = tmp_path / "own.yaml"
    own.write_text("extends: support\nshadow: true")
    proxy = await start(budget=1000, policies={"own": str(own)})
    await proxy.http.put("/ctxfold/v1/sessions/s/state", json={"status": "confirmed"})
    await play(proxy, long_talk(), session="s", user="ann")
    await proxy.http.put("/ctxfold/v1/sessions/s/state", json={"status": "cancelled"})
    await send(proxy, [user("Only the newest message.")], session="s", user="ann")
    await send(proxy, [user("What was my ticket?")], session="t", user="ann")
    await play(proxy, long_talk("An edited ending."), policy="own")
    await send(proxy, long_talk(), body={"ctxfold": {"state": {"step": 2}}}, scene="billing")
    await send(proxy, long_talk(), bypass="1")
    own.unlink()
    sent = len(upstream.chats)

    report = await cli_json("replay", "--since", "1h", "--db", db)
    assert report == {
        "same": sent - 1,
        "different": 0,
        "older": 0,
        "damaged": 0,
        "erased": 0,
        "unplanned": 1,
        "faults": [],
    }
    assert len(upstream.chats) == sent


async def test_other_bytes_are_a_failure_with_a_diff(start, capsys):
    record = await play(await start(budget=1000), long_talk())
    forgetful = preset("truncate").with_budget(1000).text
    afresh = msgspec.structs.replace(record.manifest, previous=NOTHING)
    changed = replace(record, policy_text=forgetful, manifest=afresh)
    older = replace(changed, manifest=msgspec.structs.replace(afresh, engine=0))
    capsys.readouterr()

    assert await replay_one(older, Config(), None, None, as_json=False) == 0
    assert "Made by an older engine: engine version 0 made it" in capsys.readouterr().out

    assert await replay_one(changed, Config(), None, None, as_json=False) == 1
    output = capsys.readouterr().out
    assert "DIFFERENT bytes" in output
    assert any(line.startswith("-") and "ZX-4471" in line for line in output.splitlines())
    recheck = Recheck()
    recheck.visit(changed.row, changed)
    recheck.visit(changed.row, replace(changed, policy_text=b'{"retired_key": 1, "strategies": []}'))
    assert [fault["outcome"] for fault in recheck.faults] == ["different", "different"]


async def test_erased_is_not_a_mismatch_but_damaged_fails(start, db):
    proxy = await start()
    await send(proxy, [user("I'm allergic to peanuts.")], session="one", user="ann")
    quoting = await send(proxy, [user("Suggest a snack.")], session="two", user="ann")
    other = await send(proxy, [user("A zeppelin.")])
    await run_cli("forget", "--session", "one", "--yes", "--db", db)

    assert (await cli_json("replay", quoting.row["id"], "--db", db, status=3))["outcome"] == "erased"
    assert (await run_cli("replay", "--all", "--db", db)).stdout.startswith("1 same, 0 different, 0 damaged, 1 erased")
    damage(db, "zeppelin")
    faults = (await cli_json("replay", "--all", "--db", db, status=1))["faults"]
    assert [(fault["id"], fault["outcome"]) for fault in faults] == [(other.row["id"], "damaged")]


async def test_a_summariser_is_not_needed_for_replay_and_its_calls_are_explained(start):
    async with serving_upstream() as model:
        model.reply = "Goal: talk about gardens.\nDone: compared things.\nOpen: nothing.\nHard facts: none."
        proxy = await start(budget=1500, summariser={"url": model.url, "model": "small"})
        for messages in requests_of([*small_talk(40), user("Well?")]):
            await proxy.chat(messages)
            await asyncio.gather(*proxy.services.planner._summariser._tasks)
            await proxy.services.writer.flush()
    records, reader = await proxy.records(), Reader()

    outcomes = {(record.row["kind"], check(record, reader).outcome) for record in records}
    assert outcomes == {("chat", "same"), ("summary", "unplanned")}
    call = next(record for record in records if record.row["kind"] == "summary")
    assert "summariser" in caveats(call)[0]
    assert explain_record(call).parts[-1].text == json.loads(call.sent)["messages"][-1]["content"]
    last = explain_record([record for record in records if record.row["kind"] == "chat"][-1])
    assert any("the summariser's summary of turns" in message.reason for message in last.messages)


@pytest.mark.parametrize("name", ["truncate", "support", "passthrough"])
async def test_a_what_if_is_what_the_proxy_sends_after_switching_policy(start, upstream, name):
    proxy = await start(budget=1000)
    record = await play(proxy, long_talk())
    await proxy.chat(long_talk(), policy=name)
    assert what_if(record, preset(name).with_budget(1000)).body == upstream.last.body != record.sent


async def test_another_policy_keeps_the_logged_budget_unless_one_is_given(start, db):
    await play(await start(budget=1000), long_talk())

    shown = await run_cli("replay", "last", "--policy", "truncate", "--db", db)
    assert shown.returncode == 0
    assert "The logged budget of 1,000 tokens is kept" in shown.stdout
    assert any(line.startswith("-  memory/") and "ZX-4471" in line for line in shown.stdout.splitlines())
    roomy = (await cli_json("replay", "last", "--budget", 9000, "--db", db))["what_if"]
    assert (roomy["policy"], roomy["action"], json.loads(roomy["body"])["messages"]) == (
        "default",
        "passed",
        long_talk(),
    )


async def test_a_comparison_predicts_what_the_other_policy_really_sends(start, db):
    proxy = await start(budget=1500)
    talk = long_talk(exchanges=40)
    for session, policy in (("a", "default"), ("b", "truncate")):
        await play(proxy, talk, session=session, policy=policy)
        await send(proxy, [*talk[:41], user("An edit.")], session=session, policy=policy)

    flags = ("--policy", "truncate", "--policy", "default", "--db", db)
    full, logged, predicted, itself = (await cli_json("replay", "--session", "a", *flags))["policies"]
    real = (await cli_json("replay", "--session", "b", *flags))["policies"][1]
    assert predicted | {"policy": ""} == real | {"policy": ""}
    assert itself | {"policy": ""} == logged | {"policy": ""}
    records = [record.row for record in await proxy.records() if record.row["session"] == "a"]
    assert (full["tokens"], logged["tokens"]) == tuple(sum(r[n] for r in records) for n in ("tokens_in", "tokens_sent"))


async def test_bulk_replay_reads_each_message_once(start, monkeypatch):
    proxy = await start(budget=1000)
    talks = [[user(f"Chat {seed}"), assistant(), *small_talk(15, seed=seed), user("Well?")] for seed in range(3)]
    for turn in zip(*map(requests_of, talks), strict=True):
        for messages in turn:
            await proxy.chat(messages)
    records, read, recheck = await proxy.records(), [], Recheck()
    original = CHAT.read_message
    monkeypatch.setattr(CHAT, "read_message", lambda raw, count: read.append(raw) or original(raw, count))

    for record in records:
        recheck.visit(record.row, record)
    assert recheck.counts["same"] == len(records)
    assert len(read) == sum(map(len, talks))


async def test_send_shows_both_replies(start, upstream, db):
    proxy = await start(budget=1000)
    upstream.reply = "The logged answer."
    record = await play(proxy, long_talk())
    upstream.reply = f"A new answer. {ESCAPES}"

    flags = ("--send", "--upstream", upstream.url, "--db", db)
    output = (await run_cli("replay", "last", *flags, env=with_key("sk-env"), text=False)).stdout.decode()
    assert any("The logged answer." in line and "A new answer." in line for line in output.splitlines())
    assert is_inert(output)
    assert (upstream.last.body, upstream.last.headers["authorization"]) == (record.sent, "Bearer sk-env")

    report = await cli_json("replay", "last", "--policy", "truncate", "--model", "other", *flags)
    assert json.loads(upstream.last.body) == json.loads(report["what_if"]["body"]) | {"model": "other"}


async def test_a_configured_key_goes_only_to_its_own_upstream(start, upstream, db, tmp_path):
    proxy = await start()
    stream = await proxy.sdk.chat.completions.create(model="m", messages=[user("Hi")], stream=True)
    assert [chunk async for chunk in stream]
    await proxy.record()
    config = tmp_path / "config.yaml"
    config.write_text(f"db: {db}\nupstream: {{url: '{upstream.url}', api_key: sk-configured}}")

    report = await cli_json("replay", "last", "--send", "--config", config, env=with_key("sk-env"))
    assert (report["replies"]["now"], upstream.last.headers["authorization"]) == ("OK.", "Bearer sk-configured")
    async with serving_upstream() as other:

        async def refuse(request):
            return web.json_response({"error": {"message": "Bad key sk-env"}}, status=401)

        other.handler = refuse
        flags = ("--send", "--config", config, "--upstream", other.url)
        report = await cli_json("replay", "last", *flags, env=with_key("sk-env"), status=1)
        assert other.last.headers["authorization"] == "Bearer sk-env"
        assert "Bad key [key]" in report["replies"]["error"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["nothing"], 1, "no request has the id 'nothing'"),
        (["--session", "nothing"], 1, "no session has the id 'nothing'"),
        (["last", "--policy", "suport"], 2, "did you mean 'support'?"),
        (["last", "--session", "s"], 2, "either an ID, or traffic"),
        (["last", "--model", "m"], 2, "only with --send"),
        (["nothing", "--send"], 2, "--send needs --upstream or --config"),
    ],
)
async def test_mistakes_are_named(start, db, arguments, status, message):
    await send(await start(), [user("Hi")])
    done = await run_cli("replay", *arguments, "--db", db)
    assert (done.returncode, message in done.stderr, done.stdout) == (status, True, "")
