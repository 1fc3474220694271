"""One attempt at the upstream: relaying its reply, and noting how it ended."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

import aiohttp
import structlog
from aiohttp import web
from multidict import CIMultiDict

from ctxfold.policies.formats.registry import FORMATS
from ctxfold.policies.text.json import BadRequest, dump, read_object
from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.context.entries import Prepared, outcome
from ctxfold.proxy.context.profiles import memory_rows
from ctxfold.proxy.network.access import gateway_credentials, keys_in
from ctxfold.proxy.network.upstream import end_to_end, upstream_errors
from ctxfold.proxy.server.services import Services
from ctxfold.proxy.server.streams import StreamCopy
from ctxfold.storage.rows import columns
from ctxfold.storage.writer import Outcome

CLIENT_LEFT = 499
UNMANAGED_HEADER = "x-ctxfold-unmanaged"

_OPENING_SECONDS, _OPENING_BYTES = 0.3, 1 << 20
_SHORTEST_KEY = 8  # shorter ones are placeholders, such as "none"

log = structlog.get_logger()


class Exchange:
    def __init__(self, services: Services, prepared: Prepared, request: web.Request) -> None:
        self._services, self._prepared, self._incoming, self._request = services, prepared, prepared.incoming, request
        self._format = FORMATS[prepared.row["format"]]
        self._first_token_ms: float | None = None
        self._stream: StreamCopy | None = None
        self._completion: dict[str, Any] = {}
        self.refusal = b""  # the upstream's error, if it gave one in place of any output
        self._finished = False

    @property
    def own_headers(self) -> dict[str, str]:
        row = self._prepared.row
        return {
            "x-ctxfold-request-id": row["id"],
            "x-ctxfold-session": row["session"],
            "x-ctxfold-tokens-in": str(row["tokens_in"]),
            "x-ctxfold-tokens-sent": str(row["tokens_sent"]),
            **({UNMANAGED_HEADER: reason} if (reason := self._prepared.unmanaged) else {}),
        }

    async def read_whole(self, reply: aiohttp.ClientResponse) -> web.Response:
        with upstream_errors(self._incoming.route.upstream):
            body = await reply.read()
        self._first_token_ms = self._incoming.elapsed_ms()
        self._completion = read_object(body)
        error = None if reply.ok else f"the upstream answered {reply.status}"
        await self.finish(reply.status, error, body)
        self.refusal = self._error_in_reply() if reply.ok else body
        return web.Response(status=reply.status, body=body, headers=self._headers(reply))

    async def relay_stream(self, reply: aiohttp.ClientResponse) -> web.StreamResponse:
        """A stream that ends in an error before it has begun is not yet sent, so that another attempt can follow."""
        stream = self._stream = StreamCopy(self._format)
        chunk = await self._opening(reply, stream)
        if not stream.has_output and (stream.has_ended or reply.content.at_eof()) and self._refused(stream):
            await self.finish(reply.status)
            return web.Response(status=reply.status, body=chunk, headers=self._headers(reply))
        response = web.StreamResponse(status=reply.status, headers=self._headers(reply))
        await response.prepare(self._request)
        try:
            while chunk or (chunk := await self._next_chunk(reply, stream)):
                # An SDK returns at the last event, and its next request may depend on this reply being stored.
                if stream.has_ended:
                    await self.finish(reply.status)
                await response.write(chunk)
                chunk = b""
            if not self._finished and not stream.close():
                raise ApiError(
                    502, "upstream_failed", f"The upstream {self._incoming.route.upstream.url} ended its stream early."
                )
        except ApiError as error:
            if not self._finished:
                await self.finish(error.status, str(error))
                await self._break_off(response, error, stream)
        if not stream.has_output:
            self._refused(stream)
        await self.finish(reply.status)
        return response

    async def finish(self, status: int, error: str | None = None, body: bytes | None = None) -> None:
        self.note_end(status, error, body)
        inputs = self._prepared.inputs
        if inputs.session or inputs.scope.user:
            await self._services.writer.flush()

    def note_end(self, status: int, error: str | None = None, body: bytes | None = None) -> None:
        if self._finished:
            return
        self._finished = True
        if not self._stream:
            self._calibrate()
        build = partial(self._outcome, status, error, body, self._incoming.elapsed_ms())
        if self._prepared.is_logged:
            self._services.writer.finish_soon(build)
        else:
            build()

    def _calibrate(self) -> None:
        incoming, row = self._incoming, self._prepared.row
        reported = self._format.usage(self._completion).prompt_tokens
        if reported and self._prepared.is_all_text:
            self._services.windows.calibrate(
                incoming.route, incoming.model, row["tokens_sent"], reported, row["budget"]
            )

    def _error_in_reply(self) -> bytes:
        return dump(error) if (error := self._completion.get("error")) else b""

    def _refused(self, stream: StreamCopy) -> bool:
        self._completion = stream.completion()
        self.refusal = self._error_in_reply()
        return bool(self.refusal)

    async def _opening(self, reply: aiohttp.ClientResponse, stream: StreamCopy) -> bytes:
        """What comes within a moment, up to the model's first output. A break is found again by the next read."""
        opening = b""
        with suppress(TimeoutError, ApiError):
            async with asyncio.timeout(_OPENING_SECONDS):
                while (
                    not (stream.has_output or stream.has_ended or reply.content.at_eof())
                    and len(opening) < _OPENING_BYTES
                ):
                    opening += await self._next_chunk(reply, stream)
        return opening

    def _outcome(self, status: int, error: str | None, body: bytes | None, total_ms: float) -> Outcome:
        prepared, row = self._prepared, self._prepared.row
        if self._stream:
            self._completion = self._stream.completion()
            body = dump(self._completion)
            self._calibrate()
        completion = self._completion
        if completion.get("error") and (self._stream or not error):  # which is also why an SDK leaves early
            error = f"the {'stream' if self._stream else 'reply'} held an error"
        if body and error:
            headers = self._incoming.route.headers
            others = (value for _, value in gateway_credentials(headers))
            body = _without_keys(body, [*keys_in(headers, self._request.query), *others])
        entry = outcome(
            prepared.entry, status, error, body, self._format.usage(completion), (self._first_token_ms, total_ms)
        )
        if prepared.entry.memories and not error and (messages := self._format.reply_messages(completion)):
            history, scope = prepared.inputs.history, prepared.inputs.scope
            with suppress(BadRequest):
                entry.memories = memory_rows(
                    scope, history.reading(len(history), messages), len(history), row["session"], row["id"]
                )
        self._services.metrics.observe(row, entry.request)
        if prepared.unmanaged:
            self._services.metrics.unmanaged.labels(prepared.unmanaged).inc()
        shown = columns(row, "id", "session", "model", "action", "tokens_in", "tokens_sent", "plan_ms")
        log.info("request", **shown, status=status, total_ms=total_ms, error=error)
        return entry

    def _headers(self, reply: aiohttp.ClientResponse) -> CIMultiDict[str]:
        headers = end_to_end(reply.headers)
        headers.popall("content-length", None)
        if headers.get("content-encoding", "").lower() in ("gzip", "deflate", "zstd", "br"):  # aiohttp has decoded it
            headers.popall("content-encoding")
        headers.update(self.own_headers)
        return headers

    async def _next_chunk(self, reply: aiohttp.ClientResponse, stream: StreamCopy) -> bytes:
        try:
            chunk = await reply.content.readany()
        except Exception:  # a context manager around every chunk would cost more than relaying it
            with upstream_errors(self._incoming.route.upstream):
                raise
        if self._first_token_ms is None and chunk:
            self._first_token_ms = self._incoming.elapsed_ms()
        stream.add(chunk)
        return chunk

    async def _break_off(self, response: web.StreamResponse, error: ApiError, stream: StreamCopy) -> None:
        """SDKs raise on an error event. Other clients notice that the connection ends without its last chunk."""
        event = self._format.error_event(str(error), error.status, error.code)
        if stream.is_between_events:
            await response.write(event)
        elif self._request.version < aiohttp.HttpVersion11:  # which has no last chunk to miss
            await response.write(b"\n\n" + event)
        if self._request.transport:
            self._request.transport.close()


def _without_keys(body: bytes, keys: list[str]) -> bytes:
    """Some servers quote a key that they refuse."""
    for key in keys:
        if len(key) >= _SHORTEST_KEY:
            body = body.replace(key.encode(errors="replace"), b"[key]")
    return body
