"""One attempt at the upstream: relaying its reply, and noting how it ended."""

from contextlib import suppress
from functools import partial
from typing import Any

import aiohttp
import structlog
from aiohttp import web
from multidict import CIMultiDict

from ctxfold.policies.formats.request import StreamReader
from ctxfold.policies.text.json import BadRequest, dump, read_object
from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.context.entries import Prepared, outcome
from ctxfold.proxy.context.profiles import memory_rows
from ctxfold.proxy.network.access import keys_in
from ctxfold.proxy.network.upstream import end_to_end, upstream_errors
from ctxfold.proxy.server.services import Services
from ctxfold.storage.rows import columns
from ctxfold.storage.writer import Outcome

CLIENT_LEFT = 499

_UNREAD_BYTES = 1 << 17  # a longer stream is assembled as it goes, so that its copy stays small
_TAIL_BYTES = 4096
_SHORTEST_KEY = 8  # shorter ones are placeholders, such as "none"

log = structlog.get_logger()


class Exchange:
    def __init__(self, services: Services, prepared: Prepared, request: web.Request) -> None:
        self._services, self._prepared, self._incoming, self._request = services, prepared, prepared.incoming, request
        self._format = prepared.incoming.request.format
        self._first_token_ms: float | None = None
        self._assembler: StreamReader | None = None
        self._unread = bytearray()
        self._tail = b""
        self._finished = False

    @property
    def own_headers(self) -> dict[str, str]:
        row = self._prepared.row
        return {
            "x-ctxfold-request-id": row["id"],
            "x-ctxfold-session": row["session"],
            "x-ctxfold-tokens-in": str(row["tokens_in"]),
            "x-ctxfold-tokens-sent": str(row["tokens_sent"]),
        }

    async def read_whole(self, reply: aiohttp.ClientResponse) -> web.Response:
        with upstream_errors(self._incoming.route.upstream):
            body = await reply.read()
        self._first_token_ms = self._incoming.elapsed_ms()
        await self.finish(reply.status, None if reply.ok else f"the upstream answered {reply.status}", body)
        return web.Response(status=reply.status, body=body, headers=self._headers(reply))

    async def relay_stream(self, reply: aiohttp.ClientResponse) -> web.StreamResponse:
        response = web.StreamResponse(status=reply.status, headers=self._headers(reply))
        await response.prepare(self._request)
        assembler = self._assembler = self._format.stream_reader()
        try:
            while chunk := await self._next_chunk(reply):
                self._copy(chunk, assembler)
                # An SDK returns at the last event, and its next request may depend on this reply being stored.
                if self._format.ends_stream(self._tail):
                    await self.finish(reply.status)
                await response.write(chunk)
            if not self._finished and not self._assembled(assembler):
                raise ApiError(
                    502, "upstream_failed", f"The upstream {self._incoming.route.upstream.url} ended its stream early."
                )
        except ApiError as error:
            if not self._finished:
                await self.finish(error.status, str(error))
                await self._break_off(response, error)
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
        incoming, row = self._incoming, self._prepared.row
        completion = read_object(body) if body else {}
        reported = (
            self._format.usage_at_end(self._tail) if self._assembler else self._format.usage(completion)
        ).prompt_tokens
        self._services.windows.calibrate(incoming.route, incoming.model, row["tokens_sent"], reported, row["budget"])
        build = partial(self._outcome, status, error, body, completion, incoming.elapsed_ms())
        if self._prepared.is_logged:
            self._services.writer.finish_soon(build)
        else:
            build()

    def _outcome(
        self, status: int, error: str | None, body: bytes | None, completion: dict[str, Any], total_ms: float
    ) -> Outcome:
        prepared, row = self._prepared, self._prepared.row
        if self._assembler:
            self._assembled(self._assembler)
            body = dump(completion := self._assembler.completion())
            if self._format.holds_error(completion):  # which is also why an SDK leaves early
                error = "the stream held an error"
        if body and (error or self._format.holds_error(completion)):
            body = _without_keys(body, keys_in(self._incoming.route.headers, self._request.query))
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

    async def _next_chunk(self, reply: aiohttp.ClientResponse) -> bytes:
        try:
            return await reply.content.readany()
        except Exception:  # a context manager around every chunk would cost more than relaying it
            with upstream_errors(self._incoming.route.upstream):
                raise

    def _copy(self, chunk: bytes, assembler: StreamReader) -> None:
        if self._first_token_ms is None:
            self._first_token_ms = self._incoming.elapsed_ms()
        self._tail = (self._tail + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        self._unread += chunk
        if len(self._unread) > _UNREAD_BYTES:
            assembler.feed(bytes(self._unread))
            self._unread.clear()

    def _assembled(self, assembler: StreamReader) -> bool:
        assembler.feed(bytes(self._unread))
        self._unread.clear()
        return assembler.close()

    async def _break_off(self, response: web.StreamResponse, error: ApiError) -> None:
        """SDKs raise on an error event. Other clients notice that the connection ends without its last chunk."""
        event = self._format.error_event(error.body(self._format))
        if not self._tail or self._tail.endswith((b"\n\n", b"\r\n\r\n")):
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
