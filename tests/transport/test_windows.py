"""Where a model's window comes from, what an overflow teaches, and calibration."""

import json

import openai
import pytest
from aiohttp import web

from ctxfold.policies.text.tokens import counter
from ctxfold.proxy.context import windows
from tests.support.talk import requests_of, small_talk, user
from tests.support.upstream import completion
from tests.support.waiting import eventually
from tests.transport.support import CHAT, logged, long_talk, streamed_text

LLAMA_MODELS = {"models": [{"name": "m"}], "data": [{"id": "m", "meta": {"n_ctx_train": 131072}}]}
SERVERS = {
    "vLLM": {"/v1/models": {"data": [{"id": "other", "max_model_len": 999}, {"id": "m", "max_model_len": 3000}]}},
    "OpenRouter": {"/v1/models": {"data": [{"id": "m", "context_length": 3000}]}},
    "llama.cpp": {"/v1/models": LLAMA_MODELS, "/props": {"default_generation_settings": {"n_ctx": 3000}}},
    "Ollama": {
        "/v1/models": {"data": [{"id": "m:latest"}]},
        "/api/ps": {"models": [{"name": "m:latest", "context_length": 3000}]},
    },
}
OVERFLOWS = {
    "OpenAI": (
        400,
        {
            "error": {
                "code": "context_length_exceeded",
                "message": "This model's maximum context length is 3000 tokens. "
                "However, your messages resulted in SIZE tokens.",
            }
        },
    ),
    "vLLM": (
        400,
        {
            "code": 400,
            "message": "This model's maximum context length is 3000 tokens. "
            "However, you requested SIZE tokens (SIZE in the messages, 0 in the completion).",
        },
    ),
    "llama.cpp": (500, {"error": {"type": "exceed_context_size_error", "n_prompt_tokens": "SIZE", "n_ctx": 3000}}),
    "Anthropic": (400, {"error": {"message": "prompt is too long: SIZE tokens > 3000 maximum"}}),
    "Gemini": (
        400,
        [{"error": {"message": "The input token count (SIZE) exceeds the maximum number of tokens allowed (3000)."}}],
    ),
}


def size_of(received, scale=1):
    return round(counter("cl100k_base_offline")(received.text) * scale)


def limited(upstream, status, error, window=3000, scale=1):
    """A model with a small window, and perhaps a tokenizer that needs more tokens than ctxfold's."""

    async def handler(request):
        size = size_of(upstream.last, scale)
        if size <= window:
            return await upstream.answer(request)
        return web.Response(status=status, text=json.dumps(error).replace('"SIZE"', "SIZE").replace("SIZE", str(size)))

    return handler


async def window_used(proxy, model="m", **options):
    await proxy.chat(long_talk(), model=model, **options)
    return (await proxy.record()).row["window"]


@pytest.mark.parametrize("server", SERVERS)
async def test_the_upstream_is_asked_once_for_the_window(start, upstream, server):
    upstream.routes, proxy = SERVERS[server], await start()
    assert [await window_used(proxy), await window_used(proxy)] == [3000, 3000]
    assert (await proxy.record()).row["tokens_sent"] <= 0.7 * 3000
    assert sorted(other.path.partition("?")[0] for other in upstream.others) == [
        "/api/ps",
        "/api/v1/models",
        "/props",
        "/v1/models",
    ]


async def test_configuration_outranks_the_upstream_which_outranks_the_table(start, upstream):
    upstream.routes["/v1/models"] = {"data": [{"id": name, "max_model_len": 3000} for name in ("m", "gpt-4o-mini")]}
    proxy = await start(models=[{"match": "m", "window": 5000}])
    found = [await window_used(proxy, model) for model in ("m", "gpt-4o-mini", "gpt-4o", "openai/gpt-4o", "unheard-of")]
    assert found == [5000, 3000, 128_000, 128_000, None]


@pytest.mark.parametrize("nonsense", [{"data": 7}, {"data": [None, {"id": "m", "max_model_len": "big"}]}, [1]])
async def test_a_nonsensical_listing_is_ignored(start, upstream, nonsense):
    upstream.routes = dict.fromkeys(("/v1/models", "/props", "/api/ps"), nonsense)
    assert await window_used(await start()) is None


async def test_ollama_gets_its_smallest_default_only_until_the_model_has_been_seen_loaded(start, upstream, monkeypatch):
    monkeypatch.setattr(windows, "_UNLOADED_AGAIN_SECONDS", 0)
    monkeypatch.setattr(windows, "_PROBE_AGAIN_SECONDS", 0)
    proxy, found = await start(), []
    for loaded in ([], [{"name": "m", "context_length": 32768}], [], [], []):
        upstream.routes["/api/ps"] = {"models": loaded}
        found.append(await window_used(proxy))
    assert found == [4096, 32768, 32768, 32768, 32768]


async def test_a_server_that_was_still_loading_is_asked_again(start, upstream, monkeypatch):
    async def loading(request):
        return web.Response(status=503)

    async def is_known():
        return await window_used(proxy) == 3000

    monkeypatch.setattr(windows, "_UNANSWERED_AGAIN_SECONDS", 0)
    upstream.routes["/v1/models"], proxy = loading, await start()
    assert await window_used(proxy) is None
    upstream.routes = SERVERS["vLLM"]
    await eventually(is_known)


@pytest.mark.parametrize("server", OVERFLOWS)
async def test_an_overflow_is_retried_once_with_both_attempts_logged(start, upstream, server):
    upstream.handler, proxy = limited(upstream, *OVERFLOWS[server], scale=1.5), await start()
    assert await streamed_text(proxy, long_talk()) == "OK."

    rows = await logged(proxy)
    assert [(row["attempt"], row["status"], row["window"]) for row in rows] == [
        (1, OVERFLOWS[server][0], None),
        (2, 200, 3000),
    ]
    assert [(await proxy.record(row["id"])).sent for row in rows] == [chat.body for chat in upstream.chats]
    assert await streamed_text(proxy, long_talk(60)) == "OK."
    assert len(upstream.chats) == 3


async def test_an_overflow_that_names_no_limit_still_tightens_the_fold(start, upstream):
    upstream.handler, proxy = limited(upstream, 400, {"error": {"code": "context_length_exceeded"}}), await start()
    await proxy.chat(long_talk(), body={"max_tokens": 10**30})
    assert [row["status"] for row in await logged(proxy)] == [400, 200]


async def test_a_second_overflow_reaches_the_client_verbatim(start, upstream):
    upstream.handler, proxy = limited(upstream, *OVERFLOWS["Anthropic"], window=10), await start()
    response = await proxy.http.post(CHAT, json={"model": "m", "messages": long_talk()})
    assert (await response.json(content_type=None))["error"][
        "message"
    ] == f"prompt is too long: {size_of(upstream.last)} tokens > 3000 maximum"
    assert len(upstream.chats) == 2


async def test_a_bypassed_overflow_is_not_retried(start, upstream):
    upstream.handler, proxy = limited(upstream, *OVERFLOWS["OpenAI"]), await start()
    with pytest.raises(openai.BadRequestError):
        await proxy.chat(long_talk(), bypass="1")
    assert len(upstream.chats) == 1


async def test_a_message_past_a_known_window_is_refused_without_a_call(start, upstream):
    proxy = await start(upstream={"window": 1000})
    with pytest.raises(openai.BadRequestError, match="maximum context length is 1000"):
        await proxy.chat([user("word " * 2000)])
    assert upstream.chats == []


async def test_an_error_that_quotes_the_request_teaches_no_window(start, upstream):
    async def quote(request):
        return web.Response(status=400, body=b"bad field in " + upstream.last.body[-200:])

    upstream.handler, proxy = quote, await start()
    with pytest.raises(openai.BadRequestError):
        await proxy.chat([*small_talk(10), user("Why do I get 'maximum context length is 512 tokens'?")], model="m")
    upstream.handler = None
    assert await window_used(proxy) is None


async def test_one_tenants_overflow_does_not_shrink_anothers_prompts(start, upstream):
    upstream.handler, proxy = limited(upstream, *OVERFLOWS["OpenAI"]), await start()
    assert await window_used(proxy, key="sk-small-tier") == 3000
    upstream.handler = None
    assert await window_used(proxy, key="sk-large-tier") is None


def reporting(upstream, tokens):
    async def handler(request):
        return web.json_response(completion(usage={"prompt_tokens": tokens(upstream.last)}))

    return handler


async def test_reported_usage_keeps_prompts_within_the_budget_in_the_models_own_tokens(start, upstream):
    upstream.handler, proxy = reporting(upstream, lambda received: size_of(received, 2)), await start(budget=3000)
    for messages in requests_of(small_talk(60)):
        await proxy.chat(messages)
    sizes = [size_of(chat, 2) for chat in upstream.chats]
    assert 2500 < max(sizes) <= 3000


@pytest.mark.parametrize(("exchanges", "reported", "expected"), [(40, 1, 1.0), (40, 10**9, 3.0), (3, 1200, 1.0)])
async def test_calibration_is_clamped_and_ignores_small_prompts(start, upstream, exchanges, reported, expected):
    upstream.handler, proxy = reporting(upstream, lambda _: reported), await start()
    for _ in range(2):
        await proxy.chat(long_talk(exchanges))
    assert (await proxy.record()).extras.calibration == expected
