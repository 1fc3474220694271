"""A recording upstream on loopback."""

import asyncio
import json
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web


class Received(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def messages(self):
        body = json.loads(self.body)
        return body["messages"] if "messages" in body else body["input"]

    @property
    def text(self):
        return "\n".join(map(text_of, self.messages))


def text_of(message):
    content = message.get("content") or ""
    text = content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
    return "\n".join(
        [text, *(c["function"]["name"] + c["function"]["arguments"] for c in message.get("tool_calls") or [])]
    )


def completion(content="OK.", finish_reason="stop", **extra):
    choice = {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}
    return {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice], **extra}


def event(delta, finish_reason=None, index=0):
    choice = {"index": index, "delta": delta, "finish_reason": finish_reason}
    chunk = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}
    return f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n".encode()


async def open_stream(request):
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    return response


def answers(body, status=200):
    """A handler that always gives this JSON."""

    async def handler(_):
        return web.json_response(body, status=status)

    return handler


async def hangs(_):
    await asyncio.Event().wait()


class Upstream:
    """Answers chats with `reply`, unless `handler` is set. Other paths get `routes[path]`, or a 404."""

    def __init__(self):
        self.url = ""
        self.reply = "OK."
        self.handler = None
        self.model = None  # answers the other two formats
        self.routes = {}
        self.chats = []
        self.others = []

    @property
    def last(self):
        return self.chats[-1]

    async def answer(self, request):
        if not json.loads(await request.read()).get("stream"):
            return web.json_response(completion(self.reply))
        response = await open_stream(request)
        await response.write(event({"role": "assistant", "content": self.reply}))
        await response.write(event({}, "stop") + b"data: [DONE]\n\n")
        return response

    async def _handle(self, request):
        received = Received(
            request.method, request.raw_path, {k.lower(): v for k, v in request.headers.items()}, await request.read()
        )
        if request.method == "POST" and request.path.endswith("/chat/completions"):
            self.chats.append(received)
            return await (self.handler or self.answer)(request)
        if self.model and request.method == "POST" and request.path in ("/v1/responses", "/v1/messages"):
            self.chats.append(received)
            return await (self.handler or self.model.answer)(request)
        self.others.append(received)
        route = self.routes.get(request.path)
        if route is None:
            return web.json_response({"error": {"message": "no such route"}}, status=404)
        return await route(request) if callable(route) else web.json_response(route)


@asynccontextmanager
async def serving_upstream():
    upstream, app = Upstream(), web.Application(client_max_size=1 << 28)
    app.router.add_route("*", "/{path:.*}", upstream._handle)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True, auto_decompress=False)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
    upstream.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    try:
        yield upstream
    finally:
        await runner.cleanup()
