"""The servers and gateways that people really run."""

import json
import os
import shutil
import socket
import subprocess
import time

import numpy as np
import pytest
from aiohttp import web
from multidict import CIMultiDict
from safetensors.numpy import save_file

import ctxfold
from ctxfold import models
from ctxfold.policies.formats.refusals import overflow_in
from ctxfold.policies.formats.registry import CHAT
from ctxfold.proxy.config.settings import Upstream
from ctxfold.proxy.network.upstream import Route, keep_provider
from ctxfold.storage.turns import Turns
from tests.service.test_embeddings import PASSAGE, QUESTION, TALK
from tests.support.postgres import require
from tests.support.proxies import run_cli
from tests.support.talk import assistant, small_talk, system, user
from tests.support.upstream import completion, event, serving_upstream
from tests.transport.support import END, error_of, streaming

PATH = "/v1/chat/completions"


@pytest.mark.parametrize(
    "header", ["x-portkey-virtual-key", "Ocp-Apim-Subscription-Key", "cf-aig-authorization", "X-Auth-Token"]
)
@pytest.mark.parametrize("bearer", ["", "Bearer shared"])
async def test_a_gateways_own_credential_tells_tenants_apart(start, upstream, header, bearer):
    proxy = await start()
    for number, (credential, text) in enumerate([("one", "Secret."), ("two", "Hello."), ("one", "Again.")]):
        headers = {
            "authorization": bearer,
            header: credential,
            "x-ctxfold-session": "s",
            "idempotency-key": str(number),
        }
        await proxy.http.post(PATH, json={"messages": [user(text)]}, headers=headers)
        assert ("Secret." in upstream.last.text) == (credential == "one")


async def test_own_calls_take_no_proxy_and_no_account_from_the_environment(upstream, tmp_path):
    async def ten_at_most(request):
        texts = (await request.json())["input"]
        data = [{"embedding": [1.0, at], **({"index": at} if at else {})} for at in range(len(texts))]
        return web.json_response({"data": data[::-1]}, status=200 if len(texts) <= 10 else 400)

    upstream.routes["/v1/embeddings"] = ten_at_most
    endpoint = {"url": upstream.url, "model": "m"}
    (tmp_path / "c.yaml").write_text(
        json.dumps({"upstream": {"url": upstream.url}, "embeddings": endpoint, "summariser": endpoint})
    )
    async with serving_upstream() as relay:
        env = {
            **os.environ,
            "HTTP_PROXY": relay.url,
            "http_proxy": relay.url,
            "NO_PROXY": "",
            "no_proxy": "",
            "OPENAI_ORG_ID": "org-7",
        }
        result = await run_cli("check", "--config", tmp_path / "c.yaml", env=env)
    assert "2 dimensions, 10 in a call" in result.stdout
    assert (relay.others, relay.chats, len(upstream.chats)) == ([], [], 1)
    assert "org-7" not in str([received.headers for received in (*upstream.others, *upstream.chats)])


@pytest.mark.parametrize(("model", "words"), [("llama3", 6000), ("gpt-oss:120b-cloud", 6000), ("gpt-4o", 140_000)])
async def test_nothing_is_refused_on_a_guessed_window(start, upstream, model, words):
    if model != "gpt-4o":  # whose window is in the table
        upstream.routes["/api/ps"] = {"models": []}
    messages = [system("word " * words), user("Hello")]
    assert (await (await start()).chat(messages, model=model)).status_code == 200
    assert upstream.last.messages == messages


@pytest.mark.parametrize(
    ("path", "answer"),
    [
        ("/v1/models", {"data": [{"id": "test-model", "max_context_length": 3000}]}),
        ("/v1/models", {"data": [{"id": "test-model", "context_window": 3000}]}),
        (
            "/api/v1/models",
            {
                "models": [
                    {
                        "key": "test-model",
                        "max_context_length": 9000,
                        "loaded_instances": [{"config": {"context_length": 3000}}],
                    }
                ]
            },
        ),
        ("/props", None),
    ],
)
async def test_windows_are_read_from_each_kind_of_server(start, upstream, path, answer):
    async def router(request):
        assert dict(request.query) == {"model": "test-model", "autoload": "false"}
        return web.json_response({"default_generation_settings": {"n_ctx": 3000}})

    upstream.routes[path], proxy = answer or router, await start()
    await proxy.chat([*small_talk(5), user("Hello")])
    assert (await proxy.record()).row["window"] == 3000


@pytest.mark.parametrize(
    ("error", "window", "size"),
    [
        ("Range of input length should be [1, 30720]", 30720, None),
        ("The number of tokens to keep from the initial prompt is greater than the context length.", None, None),
        (
            "Trying to keep the first 9000 tokens when context the overflows. "
            "However, the model is loaded with context length of only 4096 tokens",
            4096,
            None,
        ),
        ("The input (9000 tokens) is longer than the model's context length (8192 tokens).", 8192, 9000),
        ("Input length (9000 tokens) exceeds the maximum allowed length (8186 tokens).", 8186, 9000),
        ("This model's maximum prompt length is 131072 but the request contains 537812 tokens.", 131072, 537812),
        ("Prompt too long", None, None),
        ("Prompt exceeds max length", None, None),
        ("invalid params, context window exceeds limit (2013)", None, None),
        ("Input is too long for requested model.", None, None),
        ("Please reduce the length of the messages or completion.", None, None),
        ("Prompt contains 40000 tokens, too large for model with 32768 maximum context length", 32768, 40000),
    ],
)
def test_overflow_wordings(error, window, size):
    assert overflow_in(400, json.dumps({"error": {"message": error}}).encode(), b"") == (window, size)


def test_a_rate_limit_is_no_overflow():
    assert not overflow_in(413, b"Too large on tokens per minute: please reduce the length of the messages", b"")


async def test_an_overflow_inside_a_chat_stream_is_retried(start, upstream):
    async def refuse_once(request):
        upstream.handler = None
        return await streaming(b': wait\n\ndata: {"error":{"message":"maximum context length is 2000"}}\n\n')(request)

    upstream.handler = refuse_once
    response = await (await start()).post("chat", {"messages": [*small_talk(20), user("Hello")], "stream": True})
    assert ("OK." in response.data, "error" in response.data) == (True, False)


async def test_attachments_do_not_calibrate_text(start, upstream):
    async def bills_the_image(_):
        return web.json_response(completion(usage={"prompt_tokens": 30_000}))

    proxy, upstream.handler = await start(), bills_the_image
    await proxy.chat([*small_talk(20), user([{"type": "image_url", "image_url": {"url": "data:,"}}])])
    await proxy.chat([user("Hello")])
    assert (await proxy.record()).extras.calibration == 1


def test_reasoning_counts_once_under_any_name():
    text = "think " * 1000
    details = [{"type": "reasoning.text", "text": text}]
    for fields in (
        {"reasoning": text},
        {"reasoning_details": details},
        {"reasoning": text, "reasoning_details": details},
    ):
        assert 1000 < ctxfold.Context().fold([user("Hi"), assistant() | fields, user("Go on")]).tokens_in < 1040


def test_calls_under_one_index_are_told_apart_by_their_ids():
    reader = CHAT.stream_assembler()
    for call in (
        {"id": "a", "function": {"arguments": "{"}},
        {"id": "a", "function": {"arguments": "}"}},
        {"id": "b"},
        {"function": {"arguments": "1"}},
    ):
        reader.feed(event({"tool_calls": [{"index": 0, **call}]}))
    reader.feed(END)
    calls = reader.completion()["choices"][0]["message"]["tool_calls"]
    assert [(call["id"], call["function"]["arguments"]) for call in calls] == [("a", "{}"), ("b", "1")]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (
            "### Task:\nRespond to the user query using the provided context.\n"
            "<context>Tents.</context>\n<user_query>Which?</user_query>",
            "chat",
        ),
        ("### Task:\nAnalyze it.\n" + "Guidelines. " * 80 + "<chat_history>\nUSER: Hi\n</chat_history>", "side"),
        (
            "Analyze this conversation and provide:\n1. The detected language of the conversation\n"
            "2. A concise title in it\n\nUser: Hi",
            "side",
        ),
    ],
)
async def test_side_requests_of_chat_front_ends(start, text, kind):
    proxy = await start()
    response = await proxy.chat([user(text)], session="s")
    assert (await proxy.record(response.headers["x-ctxfold-request-id"])).row["kind"] == kind


async def test_a_keyless_client_in_a_container(start):
    proxy = await start(allowed_origins=["http://devbox:8787"])
    for host in ("host.docker.internal:8787", "devbox:8787", "elsewhere.example"):
        headers = {"authorization": "", "host": host, "x-ctxfold-session": "s"}
        response = await proxy.http.post(PATH, json={"messages": [user("Hi")]}, headers=headers)
        assert (response.status == 200) == (host != "elsewhere.example")
    assert "allowed_origins" in (await error_of(response))[2]


async def test_an_export_has_one_line_for_each_record(start, db):
    proxy = await start()
    await proxy.chat([user("a\u2028b\u2029c\x85d\x1ce")])
    [line] = (await run_cli("log", "export", "--db", db)).stdout.splitlines()
    assert json.loads(line)["received"].encode() == (await proxy.record()).received


async def test_postgresql_behind_pgbouncer_with_the_options_of_psql(start, postgres, tmp_path):
    program, name = (
        require(shutil.which("pgbouncer", path="/usr/sbin:/usr/bin"), "PgBouncer"),
        postgres.new_database().rpartition("/")[2],
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (tmp_path / "p.ini").write_text(
        f"[databases]\n{name} = host=127.0.0.1 port={postgres.port} user=ctxfold\n"
        "[pgbouncer]\nlisten_addr = 127.0.0.1\n"
        f"listen_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
    )
    with subprocess.Popen(
        [program, *["-u", "postgres"] * (os.geteuid() == 0), tmp_path / "p.ini"], stderr=subprocess.PIPE
    ) as pooler:
        try:
            next(line for line in pooler.stderr if b"process up" in line)
            url = f"postgresql://ctxfold@127.0.0.1:{port}/{name}?connect_timeout=5&channel_binding=disable&application_name=x"
            proxies = [await start(db=url), await start(db=url)]
            for number in range(12):
                await proxies[number % 2].chat([user(f"Message {number}")], session="s", user="u")
            assert (await proxies[0].record()).row["turn"] == 12
            assert (await (await proxies[0].http.delete("/ctxfold/v1/users/u")).json())["requests"] == 12
        finally:
            pooler.kill()


async def test_sqlite_is_written_only_in_turn(start, db, monkeypatch):
    monkeypatch.setattr("ctxfold.storage.sqlite.LOCK_WAIT_SECONDS", 0.2)
    proxy, other = await start(), Turns(db)
    assert other.take()
    assert (await proxy.post("chat", {"messages": [user("Hi")]})).status == 503
    other.close()
    assert (await proxy.post("chat", {"messages": [user("Hi")]})).status == 200


def test_windows_refuses_several_workers(monkeypatch):
    from ctxfold.proxy.config.settings import Config
    from ctxfold.proxy.hosting import process

    monkeypatch.setattr(process, "configure_logging", lambda: None)
    monkeypatch.setattr(process.sys, "platform", "win32")
    with pytest.raises(ctxfold.SettingsError, match="workers"):
        process.serve(Config(workers=2, upstream=Upstream("http://127.0.0.1:9/v1")))


def test_only_openrouter_is_told_which_conversation_it_is():
    for url, headers, expected in (
        ("openrouter.ai", {}, "01"),
        ("openrouter.ai", {"X-Session-Id": "own"}, "own"),
        ("example.com", {}, None),
    ):
        route = Route(Upstream(f"https://{url}/api/v1"), CIMultiDict(headers), "tenant")
        keep_provider(route, [b"\x01"], {})
        assert route.headers.get("x-session-id") == expected


@pytest.fixture
def bilingual(tmp_path):
    """A model for which a key and a garden house are the same thing."""
    words = ["[UNK]", "Schlüssel", "house"]
    model = {"type": "WordLevel", "vocab": {word: at for at, word in enumerate(words)}, "unk_token": "[UNK]"}
    (folder := tmp_path / "model").mkdir()
    (folder / "tokenizer.json").write_text(
        json.dumps({"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model})
    )
    vectors = np.array([[0.01] * 16 + [0] * 16, [0] * 16 + [1] * 16, [0] * 16 + [1] * 16], np.float32)
    save_file({"embeddings": vectors}, folder / "model.safetensors")
    return folder


async def test_a_policy_names_its_embedding_model_by_folder(start, upstream, bilingual, db):
    (policy := bilingual.with_name("p.yaml")).write_text("recall: {model: model}")
    proxy = await start(budget=1500, policy=str(policy))
    await proxy.chat([*TALK, QUESTION])
    assert PASSAGE in upstream.last.text
    name = (await proxy.record()).extras.embedder
    assert name in (await run_cli("check", "--policy", policy, "--upstream", upstream.url, "--db", db)).stdout
    assert "same bytes" in (await run_cli("replay", "last", "--db", db)).stdout
    with pytest.raises(ctxfold.SettingsError, match=r"recall\.model"):
        ctxfold.Context(policy={"recall": {"model": "./missing"}})


def test_a_model_from_the_hub_is_not_waited_for(bilingual, monkeypatch):
    arrived = []

    def download(_, local_files_only, **__):
        while not (local_files_only or arrived):
            time.sleep(0.01)
        return bilingual if arrived else bilingual.with_name("nothing")

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    context = ctxfold.Context(1500, {"recall": {"model": "someone/bilingual"}})
    assert PASSAGE not in str(context.fold([*TALK, QUESTION]).messages)
    arrived.append(True)
    while not models.model_in_use("someone/bilingual"):
        time.sleep(0.01)
    assert PASSAGE in str(context.fold([user("Hi"), assistant(), *TALK, QUESTION]).messages)
