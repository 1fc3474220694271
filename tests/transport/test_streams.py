"""Streams: relayed as they arrive, assembled for the log, and never cut short in silence."""

import asyncio
import gc
import json
import sys
import zlib
from itertools import pairwise

import openai
import pytest
from aiohttp import web

from ctxfold.proxy.server.exchange import Exchange
from tests.support.upstream import event, open_stream
from tests.support.waiting import eventually
from tests.transport.support import (
    CHAT,
    END,
    HeldStream,
    chat_body,
    connect_to,
    logged,
    raw_request,
    send_raw,
    streamed_text,
    streaming,
)


async def logged_choices(proxy):
    return json.loads((await proxy.record()).reply)["choices"]


async def test_a_chunk_that_ends_inside_a_character_reads_right_everywhere(start, upstream):
    whole = b": keep-alive\r\n\r\n" + event({"content": "你好 🙂\u2028"}).replace(b"\n", b"\r\n") + END
    cuts = [0, *range(whole.index("你".encode()), whole.index("你".encode()) + 14), len(whole) - 5, len(whole)]
    upstream.handler, proxy = streaming(*(whole[a:b] for a, b in pairwise(cuts))), await start()

    assert await (await proxy.http.post(CHAT, json=chat_body(stream=True))).read() == whole
    assert await streamed_text(proxy) == "你好 🙂\u2028"
    assert (await logged_choices(proxy))[0]["message"]["content"] == "你好 🙂\u2028"


async def test_a_gzip_stream_is_decoded_as_it_arrives(start, upstream):
    async def zipped(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream", "content-encoding": "gzip"})
        await response.prepare(request)
        packer = zlib.compressobj(wbits=31)
        await response.write(packer.compress(event({"content": "你好"})) + packer.flush(zlib.Z_SYNC_FLUSH))
        await response.write(packer.compress(END) + packer.flush())
        return response

    upstream.handler, proxy = zipped, await start()
    assert await streamed_text(proxy) == "你好"
    assert (await logged_choices(proxy))[0]["message"]["content"] == "你好"


async def test_several_choices_with_tool_calls_and_usage_are_assembled(start, upstream):
    def call(index, **function):
        return {"tool_calls": [{"index": index, "function": function}]}

    upstream.handler = streaming(
        b'data: {"id":"","choices":[],"prompt_filter_results":[{}]}\n\n',
        event(call(0, name="a", arguments='{"x"'), index=1),
        event({"content": "one "}),
        event(call(1, name="b", arguments="{}"), index=1),
        event(call(0, arguments=":1}"), "tool_calls", index=1),
        event({"content": "two"}, "stop"),
        b'data: {"choices":[],"usage":{"prompt_tokens":7,"completion_tokens":3}}\n\ndata: [DONE]\n\n',
    )
    proxy = await start()
    await (await proxy.http.post(CHAT, json=chat_body(stream=True, n=2))).read()

    first, second = await logged_choices(proxy)
    assert (first["message"]["content"], first["finish_reason"]) == ("one two", "stop")
    functions = [call["function"] for call in second["message"]["tool_calls"]]
    assert functions == [{"name": "a", "arguments": '{"x":1}'}, {"name": "b", "arguments": "{}"}]
    assert (await proxy.record()).row["prompt_tokens"] == 7


async def test_an_event_of_a_megabyte_passes(start, upstream):
    upstream.reply, proxy = "x" * (1 << 20), await start()
    assert await streamed_text(proxy) == upstream.reply
    assert (await logged_choices(proxy))[0]["message"]["content"] == upstream.reply


async def test_the_timeout_is_for_silence_not_for_the_whole_stream(start, upstream):
    async def steady(request):
        response = await open_stream(request)
        for _ in range(50):
            await response.write(event({"content": "."}))
            await asyncio.sleep(0.05)
        await response.write(END)
        return response

    upstream.handler, proxy = steady, await start(upstream={"timeout_seconds": 2})
    assert await streamed_text(proxy) == "." * 50


async def test_hundreds_of_streams_are_open_at_once_and_each_has_its_first_event(start, upstream):
    held = HeldStream()
    upstream.handler, proxy = held, await start()
    async with asyncio.timeout(60):
        responses = await asyncio.gather(*(proxy.http.post(CHAT, json=chat_body(stream=True)) for _ in range(200)))
        assert all([b"first" in await response.content.readline() for response in responses])
    assert held.open == 200
    held.release.set()
    assert all([(await response.read()).endswith(END) for response in responses])


@pytest.mark.both_databases
async def test_a_client_that_leaves_cancels_the_upstream_call(start, upstream):
    held = HeldStream()
    upstream.handler, proxy = held, await start()
    response = await proxy.http.post(CHAT, json=chat_body(stream=True))
    await response.content.readline()
    response.close()

    await eventually(lambda: held.cancelled)
    assert (await proxy.record()).row["status"] == 499
    assert (await logged_choices(proxy))[0]["message"]["content"] == "first "


async def test_a_client_that_leaves_before_any_reply_cancels_the_upstream_call(start, upstream):
    cancelled = asyncio.Event()

    async def think(request):
        try:
            await asyncio.sleep(600)
        finally:
            cancelled.set()

    upstream.handler, proxy = think, await start()
    _, writer = await connect_to(proxy)
    writer.write(raw_request())
    await eventually(lambda: upstream.chats)
    writer.close()
    await eventually(cancelled.is_set)
    assert (await proxy.record()).row["status"] == 499


@pytest.mark.parametrize("abort", [True, False], ids=["reset", "clean close"])
@pytest.mark.parametrize("rest", [b"", b'data: {"choi'], ids=["between events", "inside an event"])
async def test_an_upstream_that_dies_mid_stream_is_an_error_never_a_short_success(start, upstream, abort, rest):
    upstream.handler, proxy = streaming(event({"content": "half"}) + rest, abort=abort), await start()
    with pytest.raises(openai.APIError):
        await streamed_text(proxy)
    assert (await proxy.record()).row["status"] == 502

    over_http_1_0 = await send_raw(proxy, raw_request(chat_body(stream=True), version="1.0"))
    assert json.loads(over_http_1_0.rpartition(b"\n\ndata: ")[2])["error"]["code"] == "upstream_failed"


async def test_a_stream_that_finishes_without_done_is_a_success(start, upstream):
    upstream.handler, proxy = streaming(event({"content": "all"}, "stop")), await start()
    assert await streamed_text(proxy) == "all"


async def test_an_error_inside_a_stream_is_relayed_and_logged(start, upstream):
    upstream.handler, proxy = streaming(b'data: {"error":{"message":"overloaded"}}\n\n'), await start()
    with pytest.raises(openai.APIError, match="overloaded"):
        await streamed_text(proxy)
    assert (await eventually(lambda: _ended(proxy)))[0]["error"] == "the stream held an error"


@pytest.mark.parametrize("path", [CHAT, "/v1/completions"])
async def test_a_slow_reader_holds_the_upstream_back(start, upstream, path):
    chunk, total, written = b": " + b"x" * (1 << 16) + b"\n\n", 2000, []

    async def flood(request):
        response = await open_stream(request)
        for _ in range(total):
            await response.write(chunk)
            written.append(1)
        await response.write(END)
        return response

    upstream.handler = upstream.routes[path] = flood
    proxy = await start(upstream={"timeout_seconds": 1})
    response = await proxy.http.post(path, json=chat_body(stream=True))
    before = -1
    while before < len(written):
        before = len(written)
        await asyncio.sleep(0.6)
    assert len(written) < total / 2  # what the sockets' own buffers take

    size = sum([len(part) async for part in response.content.iter_any()])
    assert size == total * len(chunk) + len(END)


@pytest.mark.soak
async def test_thousands_of_streamed_calls_leave_nothing_behind(start, upstream):
    proxy = await start(cache_mb=0.1)

    async def play(first, count):
        for batch in range(first, first + count, 50):
            posts = (proxy.http.post(CHAT, json=chat_body(f"call {n}", stream=True)) for n in range(batch, batch + 50))
            assert all([(await response.read()).endswith(END) for response in await asyncio.gather(*posts)])
        upstream.chats.clear()
        await proxy.services.writer.flush()
        proxy.services.writer._known.clear()  # has a limit of its own, which these calls stay under
        gc.collect()
        return sys.getallocatedblocks()

    before = await play(0, 500)
    after = await play(500, 2000)
    assert after - before < 2000 * 3  # a call that leaked would keep over a hundred blocks
    assert sum(isinstance(thing, Exchange) for thing in gc.get_objects()) <= 50
    assert [row["status"] for row in await logged(proxy)] == [200] * 2500


async def _ended(proxy):
    return [row for row in await logged(proxy) if row["status"]]
