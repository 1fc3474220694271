import asyncio
import copy
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import pytest

import ctxfold
from tests.engine.test_properties import random_turn
from tests.service.test_docs import blocks
from tests.support.proxies import KEY
from tests.support.talk import assistant, requests_of, small_talk, system, user

TOOLS = [{"type": "function", "function": {"name": "view", "description": "Shows a file. " * 30}}]
TALK = [system(), user("My ticket is ZX-4471."), assistant(), *small_talk(20), user("Which ticket was it?")]
LISTING = "A line of the report, with nothing of note in it.\n" * 60


@pytest.fixture
def example(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")

    def run(number):
        exec(blocks("library.md", "python")[number], names := {})
        return names

    return run


def assert_folded_rarely(prompts):
    """`prompts` are lists of texts, of two turns with twelve long tool results each."""
    assert len(prompts) == 26
    assert max(len("".join(prompt)) for prompt in prompts) < 8000 * 5
    assert 1 <= sum(later[: len(earlier)] != earlier for earlier, later in pairwise(prompts)) <= 4
    assert "".join(prompts[-1]).count("Turns 1-") <= 1
    assert "ZX-4471" in "".join(prompts[-1])


@pytest.mark.parametrize("policy", ["default", "support"])
async def test_the_library_and_the_proxy_give_the_same_messages(start, upstream, policy):
    proxy, context, rng = await start(budget=1500, policy=policy), ctxfold.Context(1500, policy), random.Random(3)
    talk, actions = [system(), *(message for _ in range(20) for message in random_turn(rng))], set()
    for messages in requests_of(talk):
        response = await proxy.chat(messages, body={"tools": TOOLS})
        prompt = context.fold(messages, tools=TOOLS)
        assert prompt.messages == upstream.last.messages
        assert [prompt.tokens_in, prompt.tokens_sent] == [
            int(response.headers[f"x-ctxfold-tokens-{n}"]) for n in ("in", "sent")
        ]
        actions.add(prompt.action)
    assert actions == {"passed", "appended", "folded"}


def test_a_prompt_explains_itself_and_leaves_the_history_alone():
    before = copy.deepcopy(TALK)
    prompt = ctxfold.Context(budget=1000).fold(TALK)
    assert before == TALK
    assert sum(part.tokens for part in prompt.explain().parts) == prompt.tokens_sent <= 1000 < prompt.tokens_in
    assert [source.before + TALK[source.position]["content"] + source.after for source in prompt.sources] == [
        m["content"] for m in prompt.messages
    ]


def test_a_policy_is_a_preset_a_path_or_a_mapping(tmp_path):
    (path := tmp_path / "mine.yaml").write_bytes("\ufeffextends: truncate\r\n".encode())
    first, *others = (
        ctxfold.Context(1000, each).fold(TALK).messages
        for each in ("truncate", path, str(path), {"extends": "truncate"})
    )
    assert others == [first] * 3
    assert "ZX-4471" not in str(first)
    assert ctxfold.Context(1000, {"shadow": True}).fold(TALK).messages == TALK


@pytest.mark.parametrize(
    ("work", "error", "words"),
    [
        (lambda: ctxfold.Context(policy="suport"), ctxfold.SettingsError, "did you mean 'support'"),
        (lambda: ctxfold.Context(policy={"fold": {"dept": 1}}), ctxfold.SettingsError, "fold.dept"),
        (lambda: ctxfold.Context(policy="gone.yaml"), ctxfold.SettingsError, "No such file"),
        (lambda: ctxfold.Context(budget=5), ctxfold.SettingsError, "budget.tokens"),
        (lambda: ctxfold.Context(window="8k"), ctxfold.SettingsError, "window"),
        (lambda: ctxfold.Context().fold([]), ctxfold.BadRequest, "between 1 and"),
        (lambda: ctxfold.Context().fold(["hi"]), ctxfold.BadRequest, "'role'"),
        (lambda: ctxfold.Context().fold([user(object())]), ctxfold.BadRequest, "JSON values"),
        (lambda: ctxfold.Context().fold(TALK, format="xml"), ctxfold.BadRequest, "Unknown format"),
        (lambda: ctxfold.Context(window=200).fold([user("word " * 900)]), ctxfold.MessageTooLong, "200 tokens"),
    ],
)
def test_bad_input_names_its_cause(work, error, words):
    with pytest.raises(error, match=words):
        work()


def test_threads_share_a_context_without_mixing_conversations():
    def play(context, seed):
        talk = [user(f"My ticket is ZX-{seed}000."), assistant(), *small_talk(15, seed=seed)]
        return [context.fold(messages).messages for messages in requests_of(talk)]

    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(partial(play, ctxfold.Context(800)), range(4)))
    assert together == [play(ctxfold.Context(800), seed) for seed in range(4)]


def test_it_loads_no_server_database_or_event_loop():
    script = f"import ctxfold, sys; ctxfold.Context(1000).fold({TALK!r}).explain(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "ctxfold.policies.planning.fold" in loaded
    assert not loaded & {"aiohttp", "sqlalchemy", "sqlite3", "asyncio", "openai", "ctxfold.proxy", "ctxfold.storage"}


async def test_the_sdk_example_runs(example, upstream, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", upstream.url)
    names, upstream.reply = example(0), LISTING
    for question in ["My ticket is ZX-4471.", *(f"And report {number}?" for number in range(14))]:
        assert await asyncio.to_thread(names["ask"], question) == LISTING
    names["client"].close()
    assert len(upstream.last.messages) < len(names["history"]) - 1
    assert "ZX-4471" in upstream.last.text


def report(number: int) -> str:
    """Gives a report."""
    return f"Report {number}\n{LISTING}"


@pytest.mark.filterwarnings("ignore:create_react_agent has been moved")
def test_the_langgraph_example_runs(example):
    make_agent, prompts = example(1)["make_agent"], []
    from langchain_core.messages import AIMessage
    from langchain_core.runnables import RunnableLambda

    def answer(messages):
        prompts.append([message.content for message in messages])
        call = {"name": "report", "args": {"number": len(prompts)}, "id": f"call_{len(prompts)}"}
        return AIMessage("", tool_calls=[call]) if len(prompts) % 13 else AIMessage("Done.")

    agent, messages = make_agent(lambda state, runtime: RunnableLambda(answer), [report]), []
    for question in ("Read the reports on ticket ZX-4471.", "Now the rest."):
        messages = agent.invoke({"messages": [*messages, user(question)]}, {"recursion_limit": 100})["messages"]
    assert len(messages) == 52
    assert_folded_rarely(prompts)


async def test_the_pydantic_ai_example_runs(example):
    make_agent, prompts = example(2)["make_agent"], []
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def answer(messages, _):
        prompts.append([str(getattr(part, "content", "")) for message in messages for part in message.parts])
        return ModelResponse(
            [ToolCallPart("report", {"number": len(prompts)}) if len(prompts) % 13 else TextPart("Done.")]
        )

    agent, messages = make_agent(FunctionModel(answer), [report]), []
    for question in ("Read the reports on ticket ZX-4471.", "Now the rest."):
        messages = (await agent.run(question, message_history=messages)).all_messages()
    assert_folded_rarely(prompts)
