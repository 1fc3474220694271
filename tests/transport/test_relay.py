"""Paths that are not folded."""

import gzip
import random

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from tests.support.proxies import KEY
from tests.support.upstream import event, serving_upstream
from tests.transport.support import error_of, logged, raw_request, send_raw, streaming


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
async def test_both_directions_are_untouched_and_unrecorded(start, upstream, method):
    sent, answer = gzip.compress(random.Random(1).randbytes(3 << 20)), gzip.compress(b"the answer")

    async def route(request):
        return web.Response(status=201, body=answer, headers={"content-encoding": "gzip", "x-own": "1"})

    upstream.routes["/v1/files/a b"], proxy = route, await start(max_body_mb=1)
    target, headers = (
        URL("/v1/files/a%20b?q=%2F&q=+", encoded=True),
        {"content-encoding": "gzip", "content-type": "a/b"},
    )
    response = await proxy.http.request(method, target, data=sent, headers=headers, auto_decompress=False)

    assert (response.status, await response.read(), response.headers["x-own"]) == (201, answer, "1")
    assert (response.content_length, response.headers["content-encoding"]) == (len(answer), "gzip")
    [received] = upstream.others
    assert (received.method, received.path, received.body) == (method, str(target), sent)
    assert received.headers.items() >= {**headers, "authorization": f"Bearer {KEY}"}.items()
    assert await logged(proxy) == []


async def test_the_sdk_lists_models(start, upstream):
    upstream.routes["/v1/models"] = {"object": "list", "data": [{"id": "m"}]}
    proxy = await start()
    assert [model.id async for model in proxy.sdk.models.list()] == ["m"]
    assert (await proxy.http.head("/v1/models")).status == 200


async def test_no_target_reaches_any_server_but_the_upstream(start, upstream):
    proxy = await start()
    async with serving_upstream() as other:
        host = URL(other.url).authority
        for target in (f"//{host}/x", f"/@{host}/x", f"/v1@{host}/x", f"/\\{host}/x"):
            await send_raw(proxy, raw_request(target=target).replace(b"localhost", host.encode()))
        assert len(upstream.others) == 4
        for target in (f"http://{host}/v1/models", f"http://{host}/v1/chat/completions", "/v1/../x", "/v1/%2e%2E/x"):
            assert b"invalid_path" in await send_raw(proxy, raw_request(target=target))
    assert other.others == other.chats == []
    assert all(received.path.startswith("/v1/") for received in upstream.others)


async def test_a_relayed_reply_that_breaks_off_is_no_success(start, upstream):
    upstream.routes["/v1/completions"], proxy = streaming(event({"content": "half"}), abort=True), await start()
    with pytest.raises(aiohttp.ClientPayloadError):
        await (await proxy.http.post("/v1/completions", json={})).read()


async def test_unknown_routes_of_ctxfold_are_not_relayed(start, upstream):
    proxy = await start()
    for path in ("/ctxfold/nothing", "/ctxfold/chat/completions"):
        assert (await error_of(await proxy.http.post(path)))[:2] == (404, "not_found")
    assert (await (await proxy.http.get("/ctxfold/health")).json())["status"] == "ok"
    assert upstream.others == []
