"""The two figures that a user decides on: what folding costs, and what it loses."""

import json
import random

import pytest
from aiohttp import web

from ctxfold.policies.conversation.history import History
from ctxfold.policies.explain.loss import taken_values, values_in
from ctxfold.policies.formats.registry import CHAT
from ctxfold.policies.text.json import dump
from ctxfold.policies.text.tokens import BUNDLED_ENCODING
from tests.audit.support import cli_json
from tests.support.proxies import run_cli
from tests.support.talk import assistant, requests_of, small_talk, system, tool_step, user
from tests.support.upstream import completion

ANSWER = "Ticket ZX-4471 is with Marta Okafor, in room 7731. Shop 5512 says so."
TALK = [
    system("You work for shop 5512."),
    user("My ticket is ZX-4471, and I spoke to Marta Okafor. Never mind 44710 or 77319."),
    assistant(),
    *small_talk(30),
    user("Who has my ticket? I am in room 7731."),
]


def test_what_counts_as_a_value():
    text = "So I ran src/app.py with max_rows=1,450 and getRows for Ana in 《三体》: "
    text += "see SO-48213, a@b.org, 2nd of 10 in 2027."
    assert values_in(text) == ["src/app.py", "max_rows", "1,450", "getRows", "Ana", "三体", "SO-48213", "a@b.org"]


def test_a_value_is_traced_to_the_latest_message_that_holds_it_whole():
    rng, values = random.Random(0), ["598", "SO-48213", "src/app.py", "max_rows", "三体"]
    said = [*values, "5980", "SO-482130", "the app.py in src", "max_rows_2", "三个体", *["nothing"] * 150]
    texts = [f"It is {rng.choice(said)} now" for _ in range(300)]
    request = CHAT.request_of([dump((user, assistant)[at % 2](text)) for at, text in enumerate(texts)], {})
    history = History.empty("", CHAT, BUNDLED_ENCODING)
    reply, found = [history.read(dump(assistant("Of 598, SO-48213, src/app.py, max_rows and 《三体》.")))], set()
    for newest, raw in enumerate(request.conversation):
        history = history.reading(newest, [raw])
        latest = {value: at for at in range(newest + 1) for value in values if f" {value} " in texts[at]}
        taken = {each.value: each.message for each in taken_values(request, history, reply)}
        assert taken == {value: at for value, at in latest.items() if at < newest}
        found |= taken.keys()
    assert len(found) > 2


def as_items(messages):
    for message in messages:
        yield from (
            {"type": "function_call", "call_id": "c", **call["function"]} for call in message.get("tool_calls", ())
        )
        if message["role"] == "tool":
            yield {"type": "function_call_output", "call_id": "c", "output": message["content"]}
        elif message["content"]:
            yield message


def session_file(messages):
    """As Claude Code writes it: a line for each block, among lines that are no messages."""
    yield {"type": "file-history-snapshot", "snapshot": {}}
    yield {"type": "user", "isSidechain": True, "message": user("A sub-agent's ZX-4471 and Marta Okafor.")}
    for message in messages:
        blocks = [{"type": "thinking", "thinking": "", "signature": "s"}] * (message["role"] == "assistant")
        for block in [*blocks, {"type": "text", "text": message["content"]}]:
            yield {"type": message["role"], "isSidechain": False, "message": {**message, "content": [block]}}


WHOLE = [*TALK, assistant(ANSWER)]
WITH_A_STEP = [*WHOLE[:2], *tool_step("look", {}, "none"), *WHOLE[2:]]
WITHOUT_THE_SHOP = ANSWER.removesuffix(" Shop 5512 says so.")  # for a file that has no instructions to name it
TRANSCRIPTS = {
    "an array of messages": json.dumps(WHOLE, indent=1),
    "a message on each line": "\ufeff" + "\r\n\r\n".join(map(json.dumps, WITH_A_STEP)),
    "a chat request": json.dumps({"model": "gpt-4o", "temperature": 0, "stream": True, "messages": WHOLE}),
    "a Responses request": json.dumps({"instructions": TALK[0]["content"], "input": list(as_items(WITH_A_STEP[1:]))}),
    "Responses items": json.dumps(list(as_items(WITH_A_STEP))),
    "a Messages request": json.dumps({"system": TALK[0]["content"], "max_tokens": 9, "messages": WHOLE[1:]}),
    "a Claude Code session": "\n".join(map(json.dumps, session_file([*WHOLE[1:-1], assistant(WITHOUT_THE_SHOP)]))),
}


@pytest.mark.parametrize("kind", TRANSCRIPTS)
async def test_a_bare_transcript_gives_cost_against_loss_at_each_budget(tmp_path, kind):
    (path := tmp_path / "talk.jsonl").write_text(TRANSCRIPTS[kind], encoding="utf-8")
    results = (await cli_json("eval", path, "--budget", "1500,9000"))["policies"]
    assert [(each["policy"], each["budget"], each["values"], each["values_kept"]) for each in results] == [
        ("full history", None, 2, 1),
        ("truncate", 1500, 2, 0),
        ("default", 1500, 2, 1),
        ("truncate", 9000, 2, 1),
        ("default", 9000, 2, 1),
    ]
    assert [(miss["value"], miss["source_turn"]) for miss in results[1]["misses"]] == [
        ("ZX-4471", 1),
        ("Marta Okafor", 1),
    ]


async def test_loss_fails_a_run_only_against_a_threshold(tmp_path):
    (path := tmp_path / "talk.json").write_text(json.dumps(WHOLE))
    flags = (path, "--policy", "truncate", "--budget", 1500)
    shown, judged = await run_cli("eval", *flags), await run_cli("eval", *flags, "--threshold", 0.5)
    assert (shown.returncode, judged.returncode, "request 32 (turn 32)" in shown.stdout) == (0, 1, True)


async def test_shadow_traffic_shows_its_loss_and_exports_it(start, upstream, db, tmp_path):
    (policy := tmp_path / "shadow.yaml").write_text("extends: truncate\nshadow: true")
    proxy, upstream.reply = await start(budget=1500, policy=str(policy)), ANSWER
    request_id = (await proxy.chat(TALK, session="s")).headers["x-ctxfold-request-id"]
    await proxy.chat(TALK, session="folded, so not judged", policy="truncate")
    await proxy.record()

    kept = (await cli_json("stats", "--db", db))["sample"]["values_kept"]
    assert (kept["count"], kept["of"], kept["misses"][0]["request"]) == (0, 2, request_id)
    compared = (await cli_json("replay", "--all", "--policy", "truncate", "--policy", "default", "--db", db))[
        "policies"
    ]
    assert [(each["values"], each["values_kept"]) for each in compared[2:]] == [(2, 0), (2, 1)]
    case = json.loads((await run_cli("log", "export", "--case", "--session", "s", "--db", db)).stdout)
    assert case["must_contain"] == ["ZX-4471", "Marta Okafor"]
    assert (await cli_json("explain", "last", "--session", "s", "--db", db))["id"] == request_id


@pytest.mark.parametrize("cached_share", [None, 0, 0.6])
async def test_stats_and_replay_agree_on_the_same_traffic(start, upstream, db, cached_share):
    async def answer(request):
        tokens = len(await request.read()) // 4
        details = {} if cached_share is None else {"cached_tokens": int(tokens * cached_share)}
        return web.json_response(completion(usage={"prompt_tokens": tokens, "prompt_tokens_details": details}))

    upstream.handler, proxy = answer, await start(budget=2000, summariser={"url": upstream.url, "model": "gpt-4o-mini"})
    for messages in requests_of(TALK):
        await proxy.chat(messages, model="gpt-4o", session="s")
    await proxy.chat([user("Aside")], model="gpt-4o", session="s", bypass="1")
    await proxy.record()
    stats = await cli_json("stats", "--db", db)
    _, logged, whole = (await cli_json("replay", "--all", "--budget", 90_000, "--db", db))["policies"]
    assert stats["total"]["summariser_tokens"] > 0
    assert (logged["money"], logged["cost_ratio"]) == pytest.approx(
        (stats["total"]["cost"], stats["total"]["cost_ratio"])
    )
    assert [group["cost_ratio"] for group in stats["by_model"]] == [pytest.approx(logged["cost_ratio"])]
    assert whole["money"] == pytest.approx(stats["total"]["cost_unfolded"] + stats["total"]["summariser_cost"])


@pytest.mark.parametrize(
    ("newest", "policy", "reason"),
    [
        ([user("Write a haiku about rain.")], "default", "does not look as if it asks"),
        ([user("What was my order number again?")], "default", "shares no word"),
        ([user("Go on."), *tool_step("look", {}, "none")], "default", "tool loop"),
        ([user("What did you say of the zeppelin?")], "truncate", "does not recall"),
    ],
)
async def test_find_says_why_a_passage_was_not_recalled(start, db, newest, policy, reason):
    talk = small_talk(30)
    talk[9]["content"] += " A zeppelin drifted past."
    await (await start(budget=1500)).chat([*talk, *newest], policy=policy)
    assert reason in (await run_cli("explain", "last", "--find", "zeppelin drifted", "--db", db)).stdout
