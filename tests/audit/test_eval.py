import json
from collections import Counter

import pytest
import yaml
from aiohttp import web

from ctxfold.policies.settings.policy import preset
from ctxfold.policies.settings.schema import SettingsError
from ctxfold.proxy.audit.cases import read_cases
from ctxfold.proxy.audit.evaluation import Contender, Script, mentions
from ctxfold.proxy.costs.prices import PriceList
from ctxfold.proxy.costs.spend import Accountant
from tests.audit.support import cli_json, long_talk, on_terminal, play, send
from tests.support.proxies import run_cli
from tests.support.talk import assistant, small_talk, tool_step, user
from tests.support.upstream import completion

CASE = {"id": "ticket", "budget": 1000, "messages": long_talk(), "must_contain": ["ZX-4471"]}
HELLO = '{"messages": [{"user": "Hi"}]}'


def written(tmp_path, content, name="cases.jsonl"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


async def test_the_built_in_set_is_varied_sound_and_long_enough_to_fold():
    cases = read_cases([])
    tags = Counter(tag for case in cases for tag in case.spec.tags)
    assert len(cases) >= 30
    assert all(tags[tag] >= 10 for tag in ("follow-up", "topic-jump", "return", "en", "zh"))

    full, truncate, default = (await cli_json("eval"))["policies"]
    assert (full["recall"], full["kept_out"], full["cost_ratio"]) == (1, 0, 1)
    assert truncate["folded_cases"] == default["folded_cases"] == len(cases)
    assert truncate["recall"] < 0.3 < 0.8 < default["recall"]


async def test_eval_plans_the_prompts_that_the_proxy_sends(start, upstream, tmp_path):
    proxy = await start(budget=1000)
    talk = [*long_talk("Look it up."), *tool_step("look", {"id": "A1234"}, "found"), assistant(), user("And turn 3?")]
    await play(proxy, talk)
    [case] = read_cases([written(tmp_path, json.dumps({"messages": talk}))])
    contender = Contender("default", preset("default"), 1000, Accountant(PriceList(proxy.services.config)), True)

    assert (
        json.loads(contender.run(case, Script(case, "cl100k_base_offline"), 1000).body)["messages"]
        == upstream.last.messages
    )
    sent = [record.row["tokens_sent"] for record in await proxy.records()]
    assert (contender.spend.calls, contender.spend.tokens_sent) == (len(sent), sum(sent))


async def test_only_the_given_policies_decide_the_exit_status(tmp_path):
    path = written(tmp_path, json.dumps(CASE))
    assert (await run_cli("eval", path)).returncode == 0

    failed = await run_cli("eval", path, "--policy", "truncate")
    assert failed.returncode == 1
    assert "lacks ZX-4471  turn 1 was dropped: folded at turn 10; the policy keeps no memory" in failed.stdout
    assert "truncate: recall 0.0% is below the threshold of 90.0%" in failed.stdout
    assert (await cli_json("eval", path, "--policy", "truncate", "--budget", 9000))["passed"]


async def test_good_recall_does_not_make_up_for_text_that_must_stay_out(tmp_path):
    case = CASE | {"must_contain": ["ZX-4471"] * 20 + ["a typo"], "must_not_contain": ["in French"]}
    report = await cli_json("eval", written(tmp_path, json.dumps(case)), status=1)
    reasons = [failure["reason"] for failure in report["policies"][-1]["failures"]]
    assert reasons == ["the conversation never says it", "in the rule layer"]


async def test_a_file_that_cannot_fail_is_refused(tmp_path):
    done = await run_cli("eval", written(tmp_path, HELLO))
    assert (done.returncode, "nothing could fail" in done.stderr) == (2, True)


def test_a_terminal_gets_a_progress_bar(tmp_path):
    with on_terminal("eval", written(tmp_path, json.dumps(CASE))) as (_, read):
        assert "Evaluating" in read()


async def test_send_scores_the_answers_of_a_model(upstream, tmp_path):
    async def model(request):
        body = await request.read()
        if len(body) > 8000:
            return web.json_response({"error": {"message": "maximum context length is 2000"}}, status=400)
        return web.json_response(
            completion("It is zx-4471." if b"ZX-4471" in body else "<think>ZX-4471?</think>No idea.")
        )

    upstream.handler = model
    path = written(tmp_path, json.dumps(CASE | {"answer_contains": "ZX-4471"}))
    assert (await cli_json("eval", path))["policies"][-1]["answers"] is None
    assert not upstream.chats

    report = await cli_json("eval", path, "--send", "--upstream", upstream.url, "--model", "m")
    assert [result["answers"] for result in report["policies"]] == [0, 0, 1]
    assert report["policies"][0]["failures"][0]["reason"] == "the prompt was too long for the model"

    async def broken(request):
        return web.Response(text="<html>")

    upstream.handler = broken
    done = await run_cli("eval", path, "--send", "--upstream", upstream.url, "--model", "m")
    assert (done.returncode, done.stderr) == (1, f"ctxfold: {upstream.url}: the reply holds no message\n")


@pytest.mark.both_databases
async def test_an_exported_session_is_a_case_that_its_own_policy_passes(start, upstream, db, tmp_path):
    proxy = await start(budget=1000)
    await proxy.http.put("/ctxfold/v1/sessions/s/state", json={"status": "paid"})
    talk = [
        user("我的订单号是DD20270101。"),
        assistant("好\u2028的"),
        *long_talk()[1:-1],
        *small_talk(5, "zh"),
        user("So?"),
    ]
    tools = [{"type": "function", "function": {"name": "look"}}]
    upstream.reply = "订单DD20270101，工单ZX-4471。"
    await send(proxy, talk, session="s", body={"tools": tools})

    exported = (await run_cli("log", "export", "--case", "--session", "s", "--db", db)).stdout
    case = json.loads(exported)
    assert (case["messages"][:-1], case["tools"], case["state"], case["budget"]) == (
        talk,
        tools,
        {"status": "paid"},
        1000,
    )
    assert case["must_contain"] == ["DD20270101", "ZX-4471"]
    report = await cli_json("eval", written(tmp_path, exported), "--threshold", 1)
    assert [result["recall"] for result in report["policies"]] == [1, 0, 1]


@pytest.mark.parametrize(
    ("text", "phrase", "found"),
    [
        ("refund 5980", "598", False),
        ("refund 1,598.50", "598", False),
        ("refund 598.", "598", True),
        ("a hundred", "red", False),
        ("Mill\n  LANE", "mill lane", True),
        ("只退368元", "元", True),
        ("订单HT20是", "HT20", True),
        ("(c++)", "c++", True),
        ("cafe\u0301", "caf\u00e9", True),
        ("共３５０元", "350", True),
    ],
)
def test_phrases_match_as_whole_words_and_numbers(text, phrase, found):
    assert mentions([text], phrase) is found


CASES = [
    {"id": "a", "messages": [user("你好 😀"), assistant()], "must_contain": ["你好"]},
    {"id": "b", "messages": [user("Hi")], "must_not_contain": ["18:00"]},
]
LINES = [json.dumps(case, ensure_ascii=False) for case in CASES]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", "\ufeff\r\n" + "\r\n  \r\n".join(LINES) + "\r\n\r\n"),
        ("a.jsonl", "\n".join(LINES).encode("utf-16")),
        ("a.jsonl", "\n".join(json.dumps(case, indent=2) for case in CASES)),
        ("a.json", json.dumps(CASES, indent="\t")),
        ("a.txt", "\n".join(LINES)),
        ("a.yaml", "\ufeff" + yaml.safe_dump(CASES, allow_unicode=True).replace("\n", "\r\n")),
        ("a.yaml", json.dumps(CASES)),
        ("a.YML", yaml.safe_dump_all(CASES) + "---\n"),
        ("a.yaml", yaml.safe_dump({"cases": CASES})),
    ],
)
def test_files_read_alike_however_they_were_saved(tmp_path, name, content):
    clean = read_cases([written(tmp_path, "\n".join(LINES), "clean.jsonl")])
    assert [case.spec for case in read_cases([written(tmp_path, content, name)])] == [case.spec for case in clean]


def test_yaml_texts_stay_as_typed(tmp_path):
    text = """
    - id: 007
      state: {due: 2027-01-31, paid: true}
      messages: [user: no, {role: assistant, content: 1.50}, user: 18:00]
      must_contain: [0123, 18:00, 1.50, no, 2027-01-31, null and void]
    """
    [case] = read_cases([written(tmp_path, text, "a.yaml")])
    assert (case.id, case.spec.state) == ("007", {"due": "2027-01-31", "paid": True})
    assert case.spec.must_contain == ("0123", "18:00", "1.50", "no", "2027-01-31", "null and void")
    assert json.loads(case.request.body)["messages"] == [user("no"), assistant("1.50"), user("18:00")]


BOMB = (
    "shared:\n"
    + "".join(f"- &a{n} [{', '.join([f'*a{n - 1}' if n else 'x'] * 10)}]\n" for n in range(12))
    + "cases: []"
)


@pytest.mark.parametrize(
    ("name", "content", "error"),
    [
        ("a.jsonl", f"{HELLO}\n\n{HELLO[:-1]}\n{HELLO}", "line 3: not valid JSON"),
        ("a.jsonl", f'{HELLO}\n{{"mesages": []}}', "line 2: unknown key 'mesages'; did you mean 'messages'?"),
        ("a.jsonl", f'{HELLO}\n"text"', "line 2: a case must be an object"),
        ("a.jsonl", '{"id": "x", "id": "y"}', "line 1: the key 'id' is given twice"),
        ("a.jsonl", '{"messages": [{"user": "a"}], "must_contain": [" "]}', "line 1: must_contain[0]"),
        ("a.jsonl", '{"messages": [{"assistant": "a"}]}', "line 1: messages: there is no user message"),
        ("a.jsonl", '{"messages": [{"content": "a"}]}', "line 1: messages[0]: has no 'role'"),
        ("a.jsonl", HELLO.encode() + '\n{"id": "é"}'.encode("latin-1"), "line 2: this is not UTF-8"),
        ("a.jsonl", '{"state":' * 100_000, "nested too deeply"),
        ("a.jsonl", f"{HELLO}\n// a remark", "line 2: not valid JSON: it has no comments"),
        ("a.yaml", "- messages:\n  - user: a\n    assistant: b", "line 2: messages[0]: holds two messages"),
        ("a.jsonl", '{"messages": [{"user": ' + "[" * 200 + "]" * 200 + "}]}", "line 1: The body nests deeper"),
        ("a.jsonl", "\n", "holds no cases"),
        ("a.yaml", "- messages:\n  - user: a\n  - asistant: b", "line 3: messages[1]: unknown role 'asistant'"),
        ("a.yaml", "- messages:\n  - user: a\n  - user:", "line 3: messages[1]: 'content' must be a text"),
        ("a.yaml", "- messages: [user: a]\n  budget: lots", "line 2: budget:"),
        ("a.yaml", "- messages: [user: a]\n  must_contian: x", "line 2: unknown key 'must_contian'"),
        ("a.yaml", "- messages:\n  - user: Note: a", "line 2: mapping values are not allowed"),
        ("a.yaml", "- {id: x, messages: [user: a]}\n- {id: x, messages: [user: a]}", "line 2: another case has the id"),
        ("a.yaml", "- id: x\n  messages: [user: \x1b]", "line 2: YAML takes a control character only as an escape"),
        ("a.yaml", "cases: []\nbudget: 5", "line 2: unknown key 'budget'"),
        ("a.yaml", "- &a [*a]", "nested too deeply"),
        ("a.yaml", BOMB, "with its aliases it holds more than"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_malformed_file_names_its_line_and_cause(tmp_path, name, content, error):
    with pytest.raises(SettingsError) as raised:
        read_cases([written(tmp_path, content, name)])
    assert str(raised.value).startswith(str(tmp_path / name))
    assert error in str(raised.value)
