"""Keys, the browser guard, and what must stay out of log lines and files."""

import asyncio
import json
import os
import stat
from pathlib import Path

import pytest
from aiohttp import web

from tests.support.proxies import KEY
from tests.support.talk import user
from tests.transport.support import CHAT, chat_body, error_of, logged, long_talk, raw_request, send_raw, streaming

HELD = {"api_key": "sk-held-by-ctxfold"}
PAGE = "https://page.example"


@pytest.mark.parametrize("path", [CHAT, "/v1/embeddings"])
async def test_a_web_page_cannot_spend_a_held_key(start, upstream, path):
    proxy, body = await start(upstream=HELD), json.dumps(chat_body())
    for headers in (
        {"origin": PAGE},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"host": "rebound.example"},
    ):
        response = await proxy.http.post(path, data=body, headers={"content-type": "text/plain", **headers})
        assert (await error_of(response))[:2] == (403, "browser_request_refused")
    assert upstream.chats == upstream.others == []

    await proxy.http.post(path, data=body, headers={"sec-fetch-mode": "cors"})  # as Node's fetch sends
    assert (upstream.chats + upstream.others)[0].headers["authorization"] == "Bearer sk-held-by-ctxfold"


async def test_a_web_page_cannot_use_the_memory_of_keyless_callers(start):
    proxy, origin = await start(), f"Origin: {PAGE}\r\n".encode()
    assert b"browser_request_refused" in await send_raw(proxy, raw_request(headers=origin + b"x-ctxfold-user: ann\r\n"))
    assert (await send_raw(proxy, raw_request(headers=b"x-ctxfold-user: ann\r\n"))).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize("clients", [[], [{"name": "page", "keys": [KEY]}]])
async def test_an_allowed_origin_gets_its_preflight_and_reply(start, clients):
    proxy = await start(upstream=HELD, allowed_origins=[PAGE], clients=clients)
    asking = {"authorization": "", "access-control-request-method": "POST", "access-control-request-headers": "x-a"}
    preflight = await proxy.http.options(CHAT, headers={"origin": PAGE, **asking})
    assert (preflight.status, preflight.headers["access-control-allow-headers"]) == (204, "x-a")
    response = await proxy.http.post(CHAT, json=chat_body(stream=True), headers={"origin": PAGE})
    assert (response.status, response.headers["access-control-allow-origin"]) == (200, PAGE)

    for path, origin in ((CHAT, "https://other.example"), ("/ctxfold/admin/requests", PAGE)):
        refused = await proxy.http.options(path, headers={"origin": origin, **asking})
        assert "access-control-allow-origin" not in refused.headers


async def test_client_keys_are_required_and_never_forwarded(start, upstream):
    clients = [{"name": "a", "keys": ["key-a"], "upstream_key": "sk-for-a"}, {"name": "b", "keys": ["key-b"]}]
    proxy = await start(clients=clients)
    for path in (CHAT, "/v1/models", f"{CHAT}?key=key-a"):
        assert (await error_of(await proxy.http.post(path, json=chat_body())))[:2] == (401, "invalid_api_key")
    await proxy.chat([user("Hi")], key="key-a")
    await proxy.chat([user("Hi")], key="key-b")
    assert [chat.headers.get("authorization") for chat in upstream.chats] == ["Bearer sk-for-a", None]
    expected = [("refused", "unknown"), ("refused", "unknown"), ("chat", "a"), ("chat", "b")]
    assert [(row["kind"], row["tenant"]) for row in await logged(proxy)] == expected


async def test_a_bearer_token_of_20_kb_is_read(start):
    proxy = await start(clients=[{"name": "a", "keys": ["t" * 20_000]}])
    assert (await proxy.chat([user("Hi")], key="t" * 20_000)).status_code == 200


async def test_lines_and_files_hold_no_credentials_and_lines_no_prompt_text(launch, upstream, tmp_path):
    async def quote_the_key(request):
        return web.json_response({"error": {"message": f"bad {KEY} {request.query_string}"}}, status=401)

    lines_path, talk = tmp_path / "lines", [*long_talk(), user("PRIVATE-WORDS")]
    with lines_path.open("wb") as lines:
        proxy = await launch("--budget", 1000, stderr=lines, umask=0)
    upstream.reply = "PRIVATE-REPLY"
    first = await proxy.chat(talk, session="s-1")
    for upstream.handler in (quote_the_key, streaming(b'data: {"error":"bad %s"}\n\n' % KEY.encode())):
        await (await proxy.http.post(f"{CHAT}?key=sk-in-the-query", json=chat_body())).read()
    await proxy.http.post(CHAT, data=b'{"messages": PRIVATE-WORDS')
    await send_raw(proxy, raw_request(headers=b"Authorization: Bearer %s\x01\r\n" % KEY.encode()))
    for path in ("/v1/responses", "/v1/messages", "/v1/responses", "/v1/embeddings"):
        await proxy.http.post(f"{path}?key=sk-in-the-query", json={"input": "PRIVATE-WORDS"})

    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("ctxfold.db*")}
    assert modes == {f"ctxfold.db{end}": 0o600 for end in ("", "-wal", "-shm", "-lock", ".token")}
    proxy.process.terminate()
    assert await asyncio.wait_for(proxy.process.wait(), 60) == 0
    stored, text = b"".join(map(Path.read_bytes, tmp_path.glob("ctxfold.db*"))), lines_path.read_text()
    assert b"PRIVATE-WORDS" in stored
    assert b"bad [key]" in stored
    assert not [secret for secret in (KEY, "sk-in-the-query") if secret.encode() in stored or secret in text]
    assert "PRIVATE" not in text

    events = [json.loads(line) for line in text.splitlines()]
    [line] = [event for event in events if event.get("id") == first.headers["x-ctxfold-request-id"]]
    assert (line["session"], line["tokens_sent"]) == ("s-1", int(first.headers["x-ctxfold-tokens-sent"]))


async def test_a_database_file_made_beforehand_is_closed_to_others(start, db):
    Path(db).touch(0o644)
    await start()
    assert stat.S_IMODE(os.stat(db).st_mode) == 0o600
