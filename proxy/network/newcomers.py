"""Keys that no upstream has accepted yet. Anyone can make one up, so together they may store only a little."""

import re

import aiohttp

from ctxfold.policies.caching import Lru
from ctxfold.policies.text.json import dump
from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.network.access import Caller
from ctxfold.proxy.network.upstream import Route, request_options, upstream_errors

ALLOWANCE_BYTES = 8 << 20

_RECORD_BYTES = 4000
_KNOWN_TENANTS = 100_000
_ABOUT_THE_KEY = re.compile(rb"api[ _-]?key", re.IGNORECASE)  # Gemini refuses one with 400


class Newcomers:
    def __init__(self, http: aiohttp.ClientSession) -> None:
        self._http, self._left = http, ALLOWANCE_BYTES
        self._accepted, self._stored = Lru(_KNOWN_TENANTS), dict[str, int]()

    async def admit(self, caller: Caller, route: Route, path: str, model: str, size: int) -> None:
        """Past the allowance, the upstream is asked about the key first. Raises `ApiError`."""
        if caller.client or self._accepted.get(caller.tenant):
            return
        if (size := size + _RECORD_BYTES) <= self._left:
            self._left -= size
            self._stored[caller.tenant] = self._stored.get(caller.tenant, 0) + size
        else:
            await self._ask_upstream(route, path, model)

    def accept(self, tenant: str) -> None:
        self._accepted.put(tenant, True)
        self._left += self._stored.pop(tenant, 0)

    async def _ask_upstream(self, route: Route, path: str, model: str) -> None:
        """A request with no messages costs nothing, and servers look at the key before they look at the body."""
        headers = {name: value for name, value in route.headers.items() if not name.lower().startswith("content-")}
        headers["content-type"] = "application/json"
        body, url = {"model": model, "messages": [], "input": []}, route.url(path)
        with upstream_errors(route.upstream):
            async with self._http.post(
                url, data=dump(body), headers=headers, **request_options(route.upstream)
            ) as reply:
                status, answer = reply.status, await reply.content.read(4000)
        if status in (401, 403) or (status == 400 and _ABOUT_THE_KEY.search(answer)):
            raise ApiError(401, "key_not_accepted", "The upstream refuses this key, so ctxfold stores no more for it.")
