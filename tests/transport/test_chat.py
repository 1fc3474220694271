"""What goes to the upstream, and what comes back, when nothing streams."""

import asyncio
import base64
import gzip
import json
import threading
import zlib

import openai
import pytest
from aiohttp import web
from yarl import URL

from ctxfold.policies.formats import parts
from ctxfold.policies.formats.envelope import MAX_MESSAGES
from ctxfold.proxy.server import bodies
from tests.support.proxies import KEY
from tests.support.talk import assistant, system, tool_step, user
from tests.support.upstream import completion, serving_upstream
from tests.transport.support import (
    CHAT,
    chat_body,
    connect_to,
    error_of,
    logged,
    long_talk,
    raw_request,
    refusing_port,
    send_raw,
)

ODD_BODIES = [
    b' {\r\n "zeta" : 1.50e0,"messages" :[ {"content":"caf\\u00e9\\/" , "role":"system"} ,\n\t{ "role":"user",'
    b'"content":"a"},{"role":"assistant","content":"b","x":null}  ,{"role":"user","content":"c"}\n] , "model":"m" }\n',
    b'\xef\xbb\xbf{"model":"m","messages":[{"role":"user","content":"after a byte order mark"}]}',
    b'{"model":"m","messages":[{"role":"user","content":"half an emoji \\ud83d and a NUL \\u0000"}]}',
]


@pytest.mark.both_databases
async def test_a_request_under_budget_goes_out_and_is_logged_byte_for_byte(start, upstream):
    proxy = await start()
    for body in ODD_BODIES:
        assert (await proxy.http.post(CHAT, data=body)).status == 200
        record = await proxy.record()
        assert upstream.last.body == record.sent == record.received == body


async def test_a_fold_changes_only_the_messages(start, upstream):
    proxy = await start(budget=1000)
    tools = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}}
    step = tool_step("look", {}, "seen", reasoning_content="", extra_content={"signature": "s"})
    fields = {"model": "m", "n": 2, "tools": tools, "unheard_of": {"a": [None]}}
    await proxy.http.post(CHAT, json={**fields, "messages": [*long_talk(), assistant(), user([image]), *step]})

    sent = json.loads(upstream.last.body)
    messages = sent.pop("messages")
    assert sent == fields
    assert len(messages) < 20
    assert messages[-2:] == step
    assert messages[-3]["content"][-1] == image


async def test_the_same_history_under_a_new_bearer_token_fits_the_budget(start, upstream):
    proxy = await start(budget=1000)
    for key in ("sk-first-token", "sk-second-token"):
        response = await proxy.chat(long_talk(), key=key)
        assert int(response.headers["x-ctxfold-tokens-sent"]) <= 1000 < int(response.headers["x-ctxfold-tokens-in"])
        assert upstream.last.headers["authorization"] == f"Bearer {key}"
    assert upstream.chats[0].body == upstream.chats[1].body
    assert len({row["tenant"] for row in await logged(proxy)}) == 2


@pytest.mark.parametrize("role", ["system", "user"])
async def test_counting_a_million_spaces_holds_up_no_other_request(start, upstream, monkeypatch, role):
    """The count is made to wait for another request's answer, which could never come if it ran on the event loop."""
    proxy, counting, answered, waits = await start(), threading.Event(), threading.Event(), []
    count = parts.said_tokens

    def held_count(text, *rest):
        if len(text) > 1_000_000 and not counting.is_set():
            counting.set()
            waits.append(answered.wait(20))
        return count(text, *rest)

    monkeypatch.setattr(parts, "said_tokens", held_count)
    text = "<|endoftext|>" + " " * 1_100_000 + "<|im_start|>"
    slow = asyncio.create_task(proxy.chat([{"role": role, "content": text}, user("Go on.")][: 1 + (role == "system")]))
    assert await asyncio.to_thread(counting.wait, 30)
    await proxy.chat([user("Meanwhile, a short one.")])
    answered.set()

    assert 5000 < int((await slow).headers["x-ctxfold-tokens-in"]) < 20_000
    assert waits == [True]
    assert upstream.last.messages[0]["content"] == text


async def test_a_4_mib_image_counts_as_one_image_and_chinese_as_text(start, upstream):
    proxy = await start(budget=2000)
    image = {
        "type": "image_url",
        "image_url": {"url": "data:image/png;base64," + base64.b64encode(bytes(range(256)) * 16384).decode()},
    }
    response = await proxy.chat([user([{"type": "text", "text": "What is this?"}, image])])
    assert 800 < int(response.headers["x-ctxfold-tokens-in"]) < 850
    assert upstream.last.messages[0]["content"][1] == image
    assert (await proxy.record()).sent == upstream.last.body

    response = await proxy.chat([user("请把发票寄到上海市浦东新区。" * 500)])
    assert 5000 < int(response.headers["x-ctxfold-tokens-in"]) < 12_000


@pytest.mark.parametrize(
    ("base", "path", "expected"),
    [
        ("/v1", "/v1/chat/completions?x=%2F1", "/v1/chat/completions?x=%2F1"),
        ("/v1/", "/chat/completions", "/v1/chat/completions"),
        ("/api/v3", "/v1/chat/completions", "/api/v3/chat/completions"),
        ("/v1", "/v1//chat/completions", "/v1//chat/completions"),
        ("", "/api/v1/chat/completions", "/api/v1/chat/completions"),
        ("/openai/v1", "/openai/v1/chat/completions", "/openai/v1/chat/completions"),
        ("/openai/v1", "/v1/openai/deployments/d/chat/completions", "/openai/deployments/d/chat/completions"),
    ],
)
async def test_chats_are_folded_under_every_path(start, upstream, base, path, expected):
    proxy = await start(budget=1000, upstream={"url": upstream.url.removesuffix("/v1") + base})
    response = await proxy.http.post(URL(path, encoded=True), json={"messages": long_talk()})
    assert upstream.last.path == expected
    assert int(response.headers["x-ctxfold-tokens-sent"]) <= 1000


async def test_the_azure_sdk_works(start, upstream):
    proxy = await start(budget=1000, upstream={"url": upstream.url.removesuffix("/v1")})
    async with openai.AsyncAzureOpenAI(azure_endpoint=proxy.address, api_key=KEY, api_version="2024-10-21") as azure:
        reply = await azure.chat.completions.create(model="mine", messages=long_talk())
    assert reply.choices[0].message.content == "OK."
    assert upstream.last.path == "/openai/deployments/mine/chat/completions?api-version=2024-10-21"
    assert upstream.last.headers["api-key"] == KEY
    assert (await proxy.record()).row["action"] == "folded"


async def test_the_model_name_chooses_upstream_key_and_policy(start, upstream):
    async with serving_upstream() as local:
        model = {"match": "qwen*", "upstream": {"url": local.url, "api_key": "sk-local"}, "policy": "truncate"}
        proxy = await start(models=[model])
        await proxy.chat([user("Hi")], model="qwen3")
        await proxy.chat([user("Hi")], model="other")
        await proxy.http.post("/v1/embeddings", json={"model": "qwen-embed"})
    assert [chat.headers["authorization"] for chat in local.chats + upstream.chats] == [
        "Bearer sk-local",
        f"Bearer {KEY}",
    ]
    assert [row["policy"] for row in await logged(proxy)] == ["truncate", "default"]
    assert [other.path for other in local.others] == ["/v1/embeddings"]


@pytest.mark.parametrize("status", [400, 401, 429, 500, 529])
async def test_upstream_errors_pass_through_with_their_headers(start, upstream, status):
    headers = {"retry-after": "7", "retry-after-ms": "6500", "x-should-retry": "true", "x-request-id": "req_1"}

    async def refuse(request):
        return web.Response(status=status, body=b'{ "error":"no" }', headers=headers)

    upstream.handler, proxy = refuse, await start()
    response = await proxy.http.post(CHAT, json=chat_body(stream=True))
    assert (response.status, await response.read()) == (status, b'{ "error":"no" }')
    assert {name: response.headers[name] for name in headers} == headers
    assert len(upstream.chats) == 1
    assert (await proxy.record()).row["status"] == status


async def test_a_gzip_reply_reads_right_for_the_client_and_the_log(start, upstream):
    usage = {"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4}}
    body = json.dumps(completion("你好", usage=usage), ensure_ascii=False).encode()

    async def zipped(request):
        return web.Response(body=gzip.compress(body), headers={"content-encoding": "gzip"})

    upstream.handler, proxy = zipped, await start()
    response = await proxy.http.post(CHAT, json=chat_body(), auto_decompress=False)
    assert await response.read() == body
    assert (response.content_length, response.headers.get("content-encoding")) == (len(body), None)
    record = await proxy.record()
    assert record.reply == body
    assert [record.row[name] for name in ("prompt_tokens", "cached_tokens", "completion_tokens")] == [9, 4, 2]


ENCODERS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": bodies.zstd.compress}


@pytest.mark.parametrize("encoding", ENCODERS)
async def test_compressed_requests_are_decoded_and_measured_afterwards(start, upstream, encoding):
    proxy, headers = await start(max_body_mb=1), {"content-encoding": encoding}
    body = json.dumps(chat_body()).encode()
    await proxy.http.post(CHAT, data=ENCODERS[encoding](body), headers=headers)
    assert upstream.last.body == body
    assert "content-encoding" not in upstream.last.headers

    response = await proxy.http.post(CHAT, data=ENCODERS[encoding](body + b" " * (2 << 20)), headers=headers)
    assert (await error_of(response))[:2] == (413, "request_too_large")
    assert (await error_of(await proxy.http.post(CHAT, data=body, headers=headers)))[:2] == (400, "invalid_encoding")
    assert len(upstream.chats) == 1


async def test_the_default_body_limit_is_stated_before_the_body_is_read(start):
    head = raw_request(b"").replace(b"Length: 0", b"Length: %d" % ((100 << 20) + 1))
    reader, writer = await connect_to(await start())
    writer.write(head)
    answer = await asyncio.wait_for(reader.readuntil(b"}}"), 30)
    writer.close()
    assert answer.startswith(b"HTTP/1.1 413")
    assert b"limit of 100 MB" in answer


async def test_bad_requests_get_an_error_that_names_the_cause(start, upstream):
    proxy, nested = await start(), b"[" * 200 + b"]" * 200
    causes = {
        b"": "not valid JSON",
        b'{"messages": [{"role": "user"}': "not valid JSON",
        b'{"messages": [{"role": "user", "content": "\xff"}]}': "not valid JSON",
        b"[]": "list of 'messages'",
        b'{"messages": "hi"}': "list of 'messages'",
        b'{"messages": []}': "between 1 and 200000",
        b'{"messages": [%s0]}' % (b"0," * MAX_MESSAGES): "between 1 and 200000",
        b'{"messages": [{"content": "hi"}]}': "with a 'role'",
        b'{"messages": [{"role": "user", "content": %s}]}' % nested: "128 levels",
        b'{"messages": [{"role": "user"}], "x": %s}' % nested: "128 levels",
        b'{"x": %s' % (b"[" * 500_000): "128 levels",
        b'{"messages": [{"role": "user"}], "ctxfold": 1}': "'state'",
    }
    for body, cause in causes.items():
        status, code, message = await error_of(await proxy.http.post(CHAT, data=body))
        assert (status, code) == (400, "invalid_request")
        assert cause in message
    assert upstream.chats == []


async def test_an_unreachable_upstream_is_a_502_that_names_it(start):
    with refusing_port() as port:
        proxy = await start(upstream={"url": f"http://127.0.0.1:{port}/v1"})
        status, code, message = await error_of(await proxy.http.post(CHAT, json=chat_body()))
    assert (status, code) == (502, "upstream_unreachable")
    assert f"http://127.0.0.1:{port}/v1" in message
    assert (await proxy.record()).row["status"] == 502


async def test_an_upstream_that_speaks_no_tls_is_a_502(start, upstream):
    proxy = await start(upstream={"url": upstream.url.replace("http:", "https:")})
    assert (await error_of(await proxy.http.post(CHAT, json=chat_body())))[:2] == (502, "upstream_unreachable")


async def test_hop_by_hop_and_own_headers_stay_behind(start, upstream):
    token = "t" * 7000
    headers = f"Connection: x-hop\r\nX-Hop: 1\r\nProxy-Authorization: p\r\nX-Ctxfold-Scene: s\r\nX-Long: {token}\r\n"
    answer = await send_raw(await start(), raw_request(headers=headers.encode() + b"X-Latin: caf\xe9\r\n"))
    assert answer.startswith(b"HTTP/1.1 200")
    assert upstream.last.headers["x-long"] == token
    assert upstream.last.headers["host"] == URL(upstream.url).authority
    assert not {"x-hop", "proxy-authorization", "x-ctxfold-scene"} & set(upstream.last.headers)


async def test_bypass_forwards_the_original_and_still_logs_it(start, upstream):
    proxy, talk = await start(budget=1000), [system(), *long_talk()]
    await proxy.chat(talk, bypass="1")
    assert upstream.last.messages == talk
    assert (await proxy.record()).row["action"] == "bypassed"


async def test_cookies_are_not_shared_between_callers(start, upstream):
    async def set_cookie(request):
        return web.json_response(completion(), headers={"set-cookie": "who=first"})

    # By name, since aiohttp's own jar ignores cookies from an IP address.
    upstream.handler, proxy = set_cookie, await start(upstream={"url": upstream.url.replace("127.0.0.1", "localhost")})
    assert b"who=first" in await send_raw(proxy, raw_request())
    await send_raw(proxy, raw_request())
    assert "cookie" not in upstream.last.headers


@pytest.mark.parametrize("status", [302, 307])
async def test_redirects_are_passed_on_not_followed(start, upstream, status):
    async def redirect(request):
        return web.Response(status=status, headers={"location": "/elsewhere"})

    upstream.handler, proxy = redirect, await start()
    response = await proxy.http.post(CHAT, json=chat_body(), allow_redirects=False)
    assert (response.status, response.headers["location"]) == (status, "/elsewhere")
    assert upstream.others == []


async def test_proxy_variables_apply_except_to_loopback(start, upstream, monkeypatch):
    async with serving_upstream() as gateway:
        monkeypatch.setenv("http_proxy", gateway.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        proxy = await start(models=[{"match": "far", "upstream": {"url": "http://upstream.invalid/v1"}}])
        for model in ("far", "near"):
            assert (await proxy.http.post(CHAT, json=chat_body(model=model))).status == 200
    assert [chat.headers["host"] for chat in gateway.chats] == ["upstream.invalid"]
    assert len(upstream.chats) == 1
