"""Reading a request's body, within its own limit and that of all the bodies together."""

import asyncio
import gzip
import io
import sys
import zlib
from collections.abc import Callable
from typing import IO, Any

from aiohttp import hdrs, web

from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.common.offload import offload
from ctxfold.proxy.server.capacity import Claim

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_STALL_SECONDS = 30
_FIRST_READ_BYTES, _READ_BYTES = 256 << 10, 4 << 20


class _Deflate:
    def __init__(self, source: IO[bytes]) -> None:
        self._source, self._decoder = source, zlib.decompressobj()

    def read(self, size: int) -> bytes:
        while not self._decoder.eof and (data := self._decoder.unconsumed_tail or self._source.read(size)):
            if plain := self._decoder.decompress(data, size):
                return plain
        return self._decoder.flush()


_DECODERS: dict[str, Callable[[IO[bytes]], Any]] = {
    "gzip": gzip.open,
    "deflate": _Deflate,
    "zstd": zstd.open,
}


class _Buffer(io.BytesIO):
    def __init__(self, limit: int, claim: Claim) -> None:
        self._limit, self._claim = limit, claim

    def add(self, chunk: bytes) -> None:
        if self.tell() + len(chunk) > self._limit:
            raise _too_large(self._limit)
        self._claim.grow(len(chunk))
        self.write(chunk)


async def read_raw(request: web.Request, limit: int, claim: Claim) -> bytes:
    if (request.content_length or 0) > limit:
        raise _too_large(limit)
    body, content = _Buffer(limit, claim), request.content
    while not content.at_eof():
        body.add(content.read_nowait() or await _next_chunk(request))
    return body.getvalue()


async def read_body(request: web.Request, limit: int, claim: Claim) -> bytes:
    """The body after decompression."""
    return await decoded(request, await read_raw(request, limit, claim), limit, claim)


async def decoded(request: web.Request, body: bytes, limit: int, claim: Claim) -> bytes:
    encoding = request.headers.get(hdrs.CONTENT_ENCODING, "identity").strip().lower()
    if encoding == "identity":
        return body
    if encoding not in _DECODERS:
        raise ApiError(415, "unsupported_encoding", f"Content-Encoding must be one of: {', '.join(_DECODERS)}.")
    plain, read = _Buffer(limit, claim), _DECODERS[encoding](io.BytesIO(body)).read
    try:
        while True:
            size = max(len(body), plain.tell())
            chunk = read(_FIRST_READ_BYTES) if size < _FIRST_READ_BYTES else await offload(read, _READ_BYTES, size=size)
            if not chunk:
                return plain.getvalue()
            plain.add(chunk)
    except (OSError, EOFError, zlib.error, zstd.ZstdError) as error:
        raise ApiError(400, "invalid_encoding", f"The body is not valid {encoding}: {error}") from None


async def _next_chunk(request: web.Request) -> bytes:
    try:
        async with asyncio.timeout(_STALL_SECONDS):
            return await request.content.readany()
    except TimeoutError:
        raise ApiError(408, "upload_stalled", f"No more of the body came for {_STALL_SECONDS} seconds.") from None


def _too_large(limit: int) -> ApiError:
    size = f"{limit / (1 << 20):g} MB" if limit >= 1 << 20 else f"{limit >> 10} kB"
    return ApiError(413, "request_too_large", f"The body is larger than the limit of {size}, after decompression.")
