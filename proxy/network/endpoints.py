"""ctxfold's own calls. They go the way that upstreams do, and take nothing else from the environment."""

import asyncio

import aiohttp

from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.config.settings import Upstream
from ctxfold.proxy.network.upstream import request_options, upstream_errors

ANTHROPIC_VERSION = "2023-06-01"


class CallFailed(Exception):
    """Its message is fit for the log. The body could quote the prompt or the key."""

    def __init__(self, status: int, cause: str, body: bytes = b"") -> None:
        super().__init__(cause)
        self.status, self.body = status, body


async def post_json(
    http: aiohttp.ClientSession, server: Upstream, path: str, body: bytes, headers: dict[str, str] | None = None
) -> bytes:
    headers = {
        "content-type": "application/json",
        "authorization": f"Bearer {server.api_key or 'none'}",
        **(headers or {}),
    }
    try:
        with upstream_errors(server):
            async with asyncio.timeout(server.timeout_seconds):
                url = server.url.rstrip("/") + path
                async with http.post(url, data=body, headers=headers, **request_options(server)) as response:
                    status, answer = response.status, await response.read()
    except ApiError as error:
        raise CallFailed(error.status, str(error)) from None
    if status >= 300:
        raise CallFailed(status, f"it answered with status {status}", answer)
    return answer
