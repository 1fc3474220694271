"""The connection to upstreams, and the headers and addresses that go each way."""

import asyncio
import re
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.config.settings import Config, Upstream, is_loopback
from ctxfold.proxy.network.access import KEY_HEADERS, Caller

_CONNECT_SECONDS = 10
_HOP_BY_HOP = frozenset({"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "host", "expect"})
_API_SUFFIX = re.compile(r"(?:/openai(?:/deployments/[^/]+)?)?(?:/v1)?$")


class Route(NamedTuple):
    """Where one request goes, and with which headers."""

    upstream: Upstream
    headers: CIMultiDict[str]
    tenant: str

    def url(self, raw_path: str) -> URL:
        # A query may hold a key, which has no place in a cache.
        return (_url.__wrapped__ if "?" in raw_path else _url)(self.upstream, raw_path)


@lru_cache(maxsize=64)
def _url(upstream: Upstream, raw_path: str) -> URL:
    """Whatever `raw_path` holds, the result is under the upstream's address."""
    path = raw_path.partition("?")[0]
    if not path.startswith("/") or {".", ".."} & set(re.split(r"[/\\]", unquote(path))):
        raise ApiError(400, "invalid_path", "The path must start with / and hold no . or .. segments.")
    rest = raw_path[3:] if path == "/v1" or path.startswith("/v1/") else raw_path
    # Azure's own paths start at the server's root.
    base = root_of(upstream) if rest.startswith("/openai/") else upstream.url.rstrip("/")
    return URL(base + rest, encoded=True)


def root_of(upstream: Upstream) -> str:
    """The server's own address, without the API's prefix."""
    parts = urlsplit(upstream.url.rstrip("/"))
    return parts._replace(path=_API_SUFFIX.sub("", parts.path, count=1)).geturl()


def route_for(config: Config, model: str, caller: Caller, incoming: CIMultiDictProxy[str]) -> Route:
    own = config.model(model).upstream
    upstream, headers = own or config.upstream, end_to_end(incoming)
    key = (caller.client and not own and caller.client.upstream_key) or upstream.api_key
    if key or caller.client:  # a client key is for ctxfold alone
        used = next((name for name in KEY_HEADERS if name in headers), "authorization")
        for name in KEY_HEADERS:
            headers.popall(name, None)
        if key:
            headers[used] = f"Bearer {key}" if used == "authorization" else key
    return Route(upstream, headers, caller.tenant)


def keep_provider(route: Route, opening: Sequence[bytes], fields: Mapping[str, Any]) -> None:
    """OpenRouter keeps a conversation with one provider by its first messages, which a fold changes, or by an id."""
    if opening and _is_openrouter(route.upstream) and "session_id" not in fields:
        route.headers.setdefault("x-session-id", opening[0].hex())


@cache
def _is_openrouter(upstream: Upstream) -> bool:
    return f".{URL(upstream.url).host}".endswith(".openrouter.ai")


def end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    named = ",".join(headers.getall("connection", ())).lower().replace(" ", "").split(",")
    return CIMultiDict(
        [
            (name, value)
            for name, value in headers.items()
            if (lower := name.lower()) not in _HOP_BY_HOP
            and lower not in named
            and not lower.startswith(("proxy-", "x-ctxfold-"))
        ]
    )


def client_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("accept", "accept-encoding", "content-type"),
        read_bufsize=1 << 16,  # what one slow reader can make ctxfold hold
        max_field_size=1 << 16,
    )


@cache
def request_options(upstream: Upstream) -> dict[str, Any]:
    """No total timeout: a healthy stream may run for hours. Proxy variables are read once, not on every request."""
    url = URL(upstream.url)
    direct = is_loopback(url.host or "") or proxy_bypass(url.host or "")
    timeout = aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS, sock_read=upstream.timeout_seconds)
    return {"timeout": timeout, "allow_redirects": False, "proxy": None if direct else getproxies().get(url.scheme)}


async def within_timeout(upstream: Upstream, sending: Awaitable[aiohttp.ClientResponse]) -> aiohttp.ClientResponse:
    """aiohttp's read timeout starts once the body is sent, which is never if a hung server stops reading it."""
    async with asyncio.timeout(upstream.timeout_seconds):
        return await sending


@contextmanager
def upstream_errors(upstream: Upstream) -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
        cause = getattr(error, "os_error", f"no connection within {_CONNECT_SECONDS} seconds")
        raise ApiError(502, "upstream_unreachable", f"Cannot reach the upstream {upstream.url}: {cause}") from None
    except TimeoutError:
        message = f"The upstream {upstream.url} sent nothing for {upstream.timeout_seconds:g} seconds."
        raise ApiError(504, "upstream_timeout", message) from None
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
        message = f"The upstream {upstream.url} broke off or sent something that is not HTTP ({type(error).__name__})."
        raise ApiError(502, "upstream_failed", message) from None
