"""Who is calling, and whether they may."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from aiohttp import web
from multidict import MultiMapping

from ctxfold.policies.text.json import printable
from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.common.rates import Rate
from ctxfold.proxy.config.settings import Client, Config, is_loopback
from ctxfold.storage.states import LABEL_PREFIX, Scope

KEY_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")
MAX_ID_CHARS = 256

_KEY_PARAMETERS = ("api-key", "key")
_CREDENTIAL = re.compile(r"key|auth|token(?!s)|secret|credential|passw|jwt", re.IGNORECASE)
# These change from request to request, or are no caller's own.
_NO_CREDENTIAL = re.compile(r"idempoten|cache|[cx]srf|author(?!iz|is)|^(?:sec-|proxy-|x-ctxfold-|x-stainless-)", re.I)
# No web page can have such a name, since no public name server gives them out.
_LOCAL_NAMES = (".localhost", ".docker.internal", ".containers.internal")
_KEYLESS = "key:none"


class Caller(NamedTuple):
    tenant: str
    client: Client | None


class Access:
    def __init__(self, config: Config) -> None:
        self._config = config
        # By hash, so that the time a look-up takes says nothing about a key.
        self._clients = {sha256(key.encode()).digest(): client for client in config.clients for key in client.keys}
        shares = {
            each.name: each.requests_per_minute / config.workers for each in config.clients if each.requests_per_minute
        }
        self._rates = {name: Rate(share, max(1, share)) for name, share in shares.items()}
        self._guards_key = config.holds_open_key
        self._allowed_hosts = {urlsplit(origin).hostname for origin in config.allowed_origins}
        self._on_loopback = is_loopback(config.host)

    def caller(self, request: web.Request, *, reads_state: bool = False) -> Caller:
        # A client key counts only in a header, since the query goes on to the upstream.
        keys = keys_in(request.headers, None if self._clients else request.query)
        if self._clients:
            client = next(filter(None, (self._clients.get(_digest(key)) for key in keys)), None)
            if client is None:
                raise ApiError(401, "invalid_api_key", "This ctxfold needs one of its client keys.")
            self._limit_rate(client)
            return Caller(client.tenant or client.name, client)
        if self._guards_key or (reads_state and not keys):
            self._refuse_web_pages(request)
        # All of them count: some gateways take a shared bearer token, or none, and tell users apart by another header.
        keys += sorted(f"{name.lower()}: {value}" for name, value in gateway_credentials(request.headers))
        return Caller(f"key:{_digest(chr(10).join(keys)).hex()[:32]}" if keys else _KEYLESS, None)

    def scope(self, caller: Caller, request: web.Request, fields: Mapping[str, Any]) -> Scope:
        identity = self._config.identity
        session = _named(request, ("x-ctxfold-session", *identity.session_headers), fields, identity.session_fields)
        user = _named(request, ("x-ctxfold-user", *identity.user_headers), fields, identity.user_fields)
        if (session or user) and caller.tenant == _KEYLESS:  # the model's answer would tell a page what is stored
            self._refuse_web_pages(request)
        return Scope(caller.tenant, session and checked_session(session), user and checked_id(user, "user"))

    def _refuse_web_pages(self, request: web.Request) -> None:
        """Any page that the user opens can reach loopback, directly or by pointing its own name at 127.0.0.1."""
        origin = request.headers.get("origin")
        if origin in self._config.allowed_origins:
            return
        host = request.headers.get("host", "localhost").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        from_page = origin is not None or request.headers.get("sec-fetch-site", "none") != "none"
        if from_page:
            raise ApiError(403, "browser_request_refused", "A keyless web page must be listed under allowed_origins.")
        if self._on_loopback and not (is_loopback(name) or name.endswith(_LOCAL_NAMES) or name in self._allowed_hosts):
            message = f"For keyless requests under this host name, list http://{host[:100]} under allowed_origins."
            raise ApiError(403, "browser_request_refused", message)

    def _limit_rate(self, client: Client) -> None:
        if (rate := self._rates.get(client.name)) and not rate.take():
            message = f"Client {client.name} is limited to {client.requests_per_minute:g} requests a minute."
            raise ApiError(429, "rate_limit_exceeded", message, {"retry-after": str(math.ceil(rate.seconds_to_wait))})


def keys_in(headers: MultiMapping[str], query: MultiMapping[str] | None) -> list[str]:
    keys = [_bare(value) for name in KEY_HEADERS for value in headers.getall(name, ())]
    if query:
        keys += [value for name in _KEY_PARAMETERS for value in query.getall(name, ())]
    return list(dict.fromkeys(filter(None, keys)))


def gateway_credentials(headers: MultiMapping[str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if _is_gateway_credential(name) and value]


@lru_cache(maxsize=256)
def _is_gateway_credential(name: str) -> bool:
    return name.lower() not in KEY_HEADERS and bool(_CREDENTIAL.search(name)) and not _NO_CREDENTIAL.search(name)


def checked_id(value: str, what: str) -> str:
    if len(value) > MAX_ID_CHARS or not value.isprintable() or printable(value) != value:
        raise ApiError(400, "invalid_id", f"A {what} id is at most {MAX_ID_CHARS} printable characters, in UTF-8.")
    return value


def checked_session(value: str) -> str:
    if value.startswith(LABEL_PREFIX):
        raise ApiError(400, "invalid_id", f"Session ids that start with {LABEL_PREFIX!r} are the log's display labels.")
    return checked_id(value, "session")


def _named(
    request: web.Request, headers: tuple[str, ...], fields: Mapping[str, Any], paths: tuple[str, ...]
) -> str | None:
    for header in headers:
        if text := request.headers.get(header, "").strip():
            return text
    for path in paths:
        value: Any = fields
        for key in path.split("."):
            value = value.get(key) if isinstance(value, Mapping) else None
        if type(value) in (str, int) and str(value):
            return str(value)
    return None


def _bare(value: str) -> str:
    return value[7:].strip() if value[:7].lower() == "bearer " else value.strip()


def _digest(key: str) -> bytes:
    return sha256(key.encode(errors="surrogateescape")).digest()
