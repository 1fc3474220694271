"""Raw sockets and scripted upstreams, for what an SDK would not send or a real server would not answer."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager, contextmanager, suppress

from yarl import URL

from ctxfold.storage.records import Filter, list_requests
from tests.support.talk import small_talk, user
from tests.support.upstream import event, open_stream

CHAT = "/v1/chat/completions"
END = event({}, "stop") + b"data: [DONE]\n\n"


def chat_body(text="Hello", **fields):
    return {"model": "test-model", "messages": [user(text)], **fields}


def long_talk(exchanges=40):
    return [*small_talk(exchanges), user("What next?")]


async def error_of(response):
    """The status, code and message of an error in OpenAI's shape."""
    error = (await response.json())["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return response.status, error["code"], error["message"]


async def logged(proxy):
    """Oldest first."""
    await proxy.services.writer.flush()
    return (await proxy.services.database.read(list_requests, Filter(), 100_000))[::-1]


async def streamed_text(proxy, messages=None):
    stream = await proxy.sdk.chat.completions.create(model="m", messages=messages or [user("Hi")], stream=True)
    return "".join([chunk.choices[0].delta.content or "" async for chunk in stream if chunk.choices])


def streaming(*chunks, abort=False):
    """An upstream handler that sends each chunk in a packet of its own."""

    async def handler(request):
        response = await open_stream(request)
        for chunk in chunks:
            await response.write(chunk)
            await asyncio.sleep(0.002)
        if abort:
            request.transport.abort()
        return response

    return handler


class HeldStream:
    """An upstream handler that sends one event, and the rest once `release` is set."""

    def __init__(self):
        self.release, self.open, self.cancelled = asyncio.Event(), 0, 0

    async def __call__(self, request):
        self.open += 1
        try:
            response = await open_stream(request)
            await response.write(event({"content": "first "}))
            await self.release.wait()
            await response.write(event({"content": "last"}) + END)
        except (asyncio.CancelledError, ConnectionError):
            self.cancelled += 1
            raise
        finally:
            self.open -= 1
        return response


def raw_request(body=None, *, target=CHAT, method="POST", headers=b"", version="1.1"):
    data = body if isinstance(body, bytes) else json.dumps(body or chat_body()).encode()
    start = (
        f"{method} {target} HTTP/{version}\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {len(data)}\r\n"
    )
    return start.encode() + headers + b"\r\n" + data


async def connect_to(proxy):
    return await asyncio.open_connection("127.0.0.1", URL(proxy.address).port)


async def send_raw(proxy, data):
    reader, writer = await connect_to(proxy)
    writer.write(data)
    try:
        return await asyncio.wait_for(reader.read(), 30)
    finally:
        writer.close()


@contextmanager
def refusing_port():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@asynccontextmanager
async def raw_upstream(behave):
    """The base URL of a server that gives each connection to `behave(reader, writer)`."""
    writers = []

    async def serve(reader, writer):
        writers.append(writer)
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            await behave(reader, writer)

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    finally:
        server.close()
        for writer in writers:
            writer.transport.abort()
