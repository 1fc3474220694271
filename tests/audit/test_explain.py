import json
import random
import subprocess
import sys
from dataclasses import replace

import msgspec
import pytest

from ctxfold.policies.explain.find import find
from ctxfold.proxy.audit.logged import caveats, explain_record
from tests.audit.support import ESCAPES, cli_json, is_inert, long_talk, play, send
from tests.support.proxies import run_cli
from tests.support.talk import assistant, small_talk, system, tool_step, user
from tests.support.upstream import text_of


def random_talk(rng):
    messages = [system()]
    for number in range(12):
        messages.append(user(rng.choice([f"My order number is AB-{number}771.", "Never call me.", "还有别的办法吗？"])))
        for step in range(rng.choice([0, 0, 5])):
            messages += tool_step("look", {"id": f"K{number}X{step}77"}, "a row of results\n" * rng.randint(1, 40))
        messages += [assistant(), *small_talk(rng.randint(0, 3), rng.choice(["en", "zh"]), rng.random())]
    return [*messages, user("What did I say in turn 2?")]


@pytest.mark.parametrize("seed", range(4))
async def test_an_explanation_accounts_for_exactly_what_the_upstream_received(start, upstream, seed):
    rng = random.Random(seed)
    proxy = await start(budget=rng.choice([700, 1500]), policy=["default", "support", "coding", "truncate"][seed])
    await play(proxy, random_talk(rng))

    records = await proxy.records()
    assert any(record.state.fold for record in records)
    for record, received in zip(records, upstream.chats, strict=True):
        explanation, sent = explain_record(record), received.messages
        assert sum(part.tokens for part in explanation.parts) == record.row["tokens_sent"]
        for part in explanation.parts:
            if part.block or part.speaker in ("system", "user", "tool"):
                assert part.text in text_of(sent[part.position])
        assert [message.message for message in explanation.messages] == list(range(len(record.history)))
        assert sum(message.fate == "kept" for message in explanation.messages) == len(sent) - 1
        dropped = {message.message for message in explanation.messages if message.fate == "dropped"}
        assert not dropped & {part.message for part in explanation.parts}


async def test_each_fate_is_told_apart(start):
    proxy = await start(budget=1500)
    talk = long_talk("What did I say in turn 3?")
    explanation = explain_record(await play(proxy, talk))

    fates = [message.fate for message in explanation.messages]
    assert (fates[0], fates[5], fates[-1]) == ("pinned", "recalled", "kept")
    assert set(fates) == {"kept", "pinned", "summarised", "recalled", "dropped"}
    rule = next(part for part in explanation.parts if part.layer == "rule")
    assert (rule.text, rule.turn, rule.state, rule.score) == (talk[1]["content"], 1, "active", 100)


async def test_the_ledger_shows_a_replaced_value_with_its_scene_and_stage(start):
    proxy = await start()
    talk = [
        user("My order number is AB-1001."),
        assistant(),
        user("Sorry, my order number is AB-2002, not AB-1001."),
        assistant(),
    ]
    await play(proxy, talk, scene="orders", session="s", body={"ctxfold": {"state": {"stage": "intake"}}})
    record = await send(proxy, [*talk, user("Do you sell lamps?")], scene="lamps", session="s")

    explanation = explain_record(record)
    old, new = explanation.facts[:2]
    assert (old.scene_name, old.stage, old.state, new.state) == ("orders", "intake", "discarded", "active")
    assert [(step.turn, step.event) for step in old.history] == [
        (1, "mentioned"),
        (1, "pinned"),
        (2, "used again"),
        (2, "replaced"),
    ]
    assert [(taken.name, taken.first_turn, taken.last_turn) for taken in explanation.snapshots] == [("orders", 1, 2)]


async def test_pins_that_did_not_fit_are_named(start, upstream):
    proxy = await start(budget=500)
    rules = [[user(f"Always file report R{n}X-{n}77 under the heading of region {n}."), assistant()] for n in range(40)]
    explanation = explain_record(await send(proxy, [*(m for pair in rules for m in pair), user("Hello")]))

    absent = [pair[0]["content"] for pair in rules if pair[0]["content"] not in upstream.last.text]
    assert absent
    assert [fact.text for fact in explanation.unpinned] == absent


@pytest.mark.parametrize(
    ("state", "said", "is_conflict"),
    [
        ({"status": "confirmed"}, "I don't want it any more.", True),
        ({"status": "已确认"}, "算了，我不要了。", True),
        ({"status": "confirmed", "cancelled": False}, "Never mind, forget it.", True),
        ({"address": "18 Harbour Road"}, "My address is 5 Mill Lane.", True),
        ({"address": "5 Mill Lane"}, "My address is 5 Mill Lane.", False),
        ({"status": "cancelled"}, "I don't want it any more.", False),
        ({"order": {"is_cancelled": True}}, "I don't want it any more.", False),
        ({"status": "confirmed"}, "When does it arrive?", False),
    ],
)
async def test_newer_words_against_the_business_state_are_flagged(start, state, said, is_conflict):
    proxy = await start()
    talk = [user("Please order the lamp."), assistant("OK.")]
    await proxy.chat(talk[:1], session="s")
    await proxy.http.put("/ctxfold/v1/sessions/s/state", json=state)
    record = await send(proxy, [*talk, user(said)], session="s")
    assert [conflict.turn for conflict in explain_record(record).conflicts] == [2] * is_conflict


async def test_a_conflict_outlasts_folds_and_ends_when_the_state_is_set_again(start, db):
    proxy = await start(budget=1000)
    await proxy.http.put("/ctxfold/v1/sessions/s/state", json={"status": "confirmed"})
    talk = [user("I don't want it any more."), assistant(), *small_talk(20), user("So?")]
    await play(proxy, talk, session="s")
    assert "Conflict: the user withdrew a request" in (await run_cli("explain", "last", "--db", db)).stdout

    await proxy.http.put("/ctxfold/v1/sessions/s/state", json={"status": "on hold"})
    assert not explain_record(await send(proxy, [*talk, assistant(), user("And?")], session="s")).conflicts


async def test_what_the_application_and_the_profile_add_is_shown_until_it_is_erased(start, db):
    proxy = await start()
    await proxy.chat([user("I'm allergic to peanuts.")], session="one", user="ann")
    await proxy.http.put("/ctxfold/v1/sessions/two/state", json={"plan": "gold"})
    await proxy.http.post("/ctxfold/v1/sessions/two/facts", json={"text": "The kitchen closes at nine."})
    record = await send(proxy, [user("Suggest a snack.")], session="two", user="ann")

    added = {part.source.partition(":")[0]: part.text for part in explain_record(record).parts if part.source}
    expected = {
        "state": '{"plan":"gold"}',
        "fact": "The kitchen closes at nine.",
        "profile": "I'm allergic to peanuts.",
    }
    assert added == expected

    assert (await run_cli("forget", "--session", "one", "--yes", "--db", db)).returncode == 0
    shown = await run_cli("explain", record.row["id"], "--db", db)
    assert (shown.returncode, "erased" in shown.stdout, "peanuts" in shown.stdout) == (0, True, False)


async def test_unusual_records_say_what_they_are(start, tmp_path):
    (tmp_path / "shadow.yaml").write_text("shadow: true")
    proxy = await start(budget=1000, policies={"shadow": str(tmp_path / "shadow.yaml")})

    shadowed = await send(proxy, long_talk(), policy="shadow")
    assert "Shadow mode" in caveats(shadowed)[0]
    assert sum(part.tokens for part in explain_record(shadowed).parts) <= 1000 < shadowed.row["tokens_sent"]

    bypassed = await send(proxy, long_talk(), bypass="1")
    assert "x-ctxfold-bypass" in caveats(bypassed)[0]
    assert {message.fate for message in explain_record(bypassed).messages} == {"kept"}

    first = await send(proxy, [user("Hello there.")], session="s")
    aligned = await send(proxy, [user("And then?")], session="s")
    assert caveats(first) == []
    assert caveats(aligned) == ["The session supplied 2 earlier messages that the client did not send."]
    assert [message.text for message in explain_record(aligned).messages] == ["Hello there.", "OK.", "And then?"]

    side = await send(proxy, [user("Generate a short title for this conversation.")], session="s")
    assert "side request" in caveats(side)[0]
    older = replace(first, manifest=msgspec.structs.replace(first.manifest, engine=0))
    assert "Engine version 0" in caveats(older)[0]


async def test_a_clipped_result_is_explained_as_it_was_sent(start, upstream):
    proxy = await start(upstream={"url": upstream.url, "window": 2000})
    rows = "".join(f"row {number}\n" for number in range(3000))
    explanation = explain_record(await send(proxy, [user("Read it."), *tool_step("read", {}, rows)]))

    assert explanation.parts[-1].text == upstream.last.messages[-1]["content"]
    finding = find(explanation, "row 1500")
    assert finding.in_prompt == []
    assert finding.in_history[0].reason == "its middle is clipped to fit the model's window, but not these words"


@pytest.mark.both_databases
async def test_find_says_where_a_phrase_went(start, db):
    proxy = await start(budget=1000)
    talk = long_talk()
    talk[4] = assistant("A zeppelin (c++) drifted by. " + talk[4]["content"])
    await play(proxy, talk)

    kept = await cli_json("explain", "last", "--find", "TICKET  is zx-4471", "--db", db)
    assert ("rule", 1) in [(seen["where"], seen["turn"]) for seen in kept["in_prompt"]]
    lost = (await run_cli("explain", "last", "--find", "zeppelin (c++)", "--db", db)).stdout
    assert '"zeppelin (c++)" is not in the prompt.' in lost
    assert "2  dropped" in lost


async def test_prompt_text_is_inert_in_the_terminal(start, db):
    proxy = await start()
    await play(proxy, [user(f"My ticket is ZX-1 {ESCAPES}")], model=f"m{ESCAPES}")
    for flags in (["--ledger"], ["--find", "owned"], ["--json"]):
        output = (await run_cli("explain", "last", "--db", db, *flags, text=False)).stdout.decode()
        assert "\\u001b]0;owned" in output
        assert is_inert(output)
    assert json.loads(output)["messages"][0]["text"].endswith(ESCAPES)


async def test_explain_loads_neither_the_server_nor_the_planner(start, db):
    await play(await start(budget=1000), long_talk())
    code = "import sys; from ctxfold.proxy.cli import ctxfold; ctxfold(standalone_mode=False); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, "explain", "last", "--db", db], capture_output=True, text=True)
    loaded = set(done.stdout.splitlines()[-1].split())
    assert "ctxfold.policies.explain.explanation" in loaded
    assert not loaded & {"aiohttp", "openai", "alembic", "genai_prices", "ctxfold.policies.planning.plan"}
