"""Reading a request's body within its limit."""

import gzip
import io
import zlib
from collections.abc import Callable
from typing import IO, Any

import zstandard
from aiohttp import hdrs, web

from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.common.offload import compute


class _Deflate:
    def __init__(self, source: IO[bytes]) -> None:
        self._data = source.read()

    def read(self, size: int) -> bytes:
        return zlib.decompressobj().decompress(self._data, size)


_DECODERS: dict[str, Callable[[IO[bytes]], Any]] = {
    "gzip": gzip.open,
    "deflate": _Deflate,
    "zstd": lambda source: zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True),
}


async def read_raw(request: web.Request, limit: int) -> bytes:
    if (request.content_length or 0) > limit:
        raise _too_large(limit)
    chunks, size = [], 0
    while chunk := await request.content.readany():
        chunks.append(chunk)
        size += len(chunk)
        if size > limit:
            raise _too_large(limit)
    return b"".join(chunks)


async def read_body(request: web.Request, limit: int) -> bytes:
    """The body after decompression."""
    return await decoded(request, await read_raw(request, limit), limit)


async def decoded(request: web.Request, body: bytes, limit: int) -> bytes:
    encoding = request.headers.get(hdrs.CONTENT_ENCODING, "identity").strip().lower()
    if encoding == "identity":
        return body
    if encoding not in _DECODERS:
        raise ApiError(415, "unsupported_encoding", f"Content-Encoding must be one of: {', '.join(_DECODERS)}.")
    try:
        plain: bytes = await compute(True, _DECODERS[encoding](io.BytesIO(body)).read, limit + 1)
    except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise ApiError(400, "invalid_encoding", f"The body is not valid {encoding}: {error}") from None
    if len(plain) > limit:
        raise _too_large(limit)
    return plain


def _too_large(limit: int) -> ApiError:
    size = f"{limit / (1 << 20):g} MB" if limit >= 1 << 20 else f"{limit >> 10} kB"
    return ApiError(413, "request_too_large", f"The body is larger than the limit of {size}, after decompression.")
