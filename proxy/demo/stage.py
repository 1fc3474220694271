"""The real proxy in front of a scripted upstream, both on loopback, and the client that talks to it."""

import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from urllib.parse import quote

import aiohttp
from aiohttp import web

from ctxfold.proxy.config.settings import Client, Config, Model, Price, Upstream
from ctxfold.proxy.demo.conversations import Conversation, Json
from ctxfold.proxy.hosting.app import running
from ctxfold.proxy.hosting.process import address_of, bind
from ctxfold.proxy.server.services import Services

BUDGET = 2500
MODEL = "scripted-demo"
TENANT = "demo"


@dataclass
class ScriptedUpstream:
    """No model: it answers with the line that the script has next, and reports no usage."""

    reply: Json | None = None

    async def answer(self, request: web.Request) -> web.Response:
        await request.read()
        reason = "tool_calls" if self.reply and "tool_calls" in self.reply else "stop"
        choice = {"index": 0, "message": self.reply, "finish_reason": reason}
        return web.json_response({"id": "scripted", "object": "chat.completion", "model": MODEL, "choices": [choice]})


@dataclass
class Stage:
    services: Services
    inspector: str  # its address, with the token
    upstream: ScriptedUpstream
    client: aiohttp.ClientSession

    async def play(self, conversation: Conversation, advance: Callable[[int], object]) -> None:
        """Sends the whole history before each of the assistant's lines, as any client does."""
        headers = {"x-ctxfold-session": conversation.session, "x-ctxfold-user": conversation.user}
        tools = {"tools": conversation.tools} if conversation.tools else {}
        for at, message in enumerate(conversation.messages):
            if state := conversation.states.get(at):
                path = f"/ctxfold/v1/sessions/{quote(conversation.session)}/state"
                async with self.client.put(path, json=state, headers=headers) as response:
                    await response.read()
            if message["role"] == "assistant":
                self.upstream.reply = message
                body = {"model": MODEL, "messages": conversation.messages[:at], **tools}
                async with self.client.post("/v1/chat/completions", json=body, headers=headers) as response:
                    await response.read()
            advance(1)
        await self.services.writer.flush()


@asynccontextmanager
async def open_stage(db: str) -> AsyncIterator[Stage]:
    key, token = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
    async with _scripted_upstream() as (upstream, url):
        config = Config(
            db=db,
            upstream=Upstream(url, window=128_000),
            budget=BUDGET,
            models=(Model(MODEL, price=Price(input=2)),),  # an example, so that the inspector has money to show
            clients=(Client(TENANT, (key,)),),
            shutdown_seconds=1,
        )
        listener = bind("127.0.0.1", 0)
        address = address_of(listener)
        async with (
            running(config, token, listener) as services,
            aiohttp.ClientSession(address, headers={"authorization": f"Bearer {key}"}, raise_for_status=True) as client,
        ):
            yield Stage(services, f"{address}/ctxfold/ui/?token={token}", upstream, client)


@asynccontextmanager
async def _scripted_upstream() -> AsyncIterator[tuple[ScriptedUpstream, str]]:
    upstream, app, listener = ScriptedUpstream(), web.Application(), bind("127.0.0.1", 0)
    app.router.add_post("/v1/chat/completions", upstream.answer)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield upstream, f"{address_of(listener)}/v1"
    finally:
        await runner.cleanup()
