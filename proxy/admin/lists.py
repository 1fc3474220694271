"""The inspector's lists: sessions and requests."""

from aiohttp import web

from ctxfold.proxy.admin import query
from ctxfold.proxy.admin.guard import HEADERS
from ctxfold.proxy.admin.rendering import ROOT, error_page, page, redirect, url
from ctxfold.proxy.admin.searching import searched
from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.server.services import SERVICES
from ctxfold.storage.search import is_logged, request_that_brought

_LIST_ROWS = 50


async def sessions(request: web.Request) -> web.Response:
    return await _searched(request, "sessions")


async def requests(request: web.Request) -> web.Response:
    return await _searched(request, "requests")


async def profile_source(request: web.Request) -> web.Response:
    key = bytes.fromhex(request.match_info["key"])
    request_id = await request.app[SERVICES].database.read(request_that_brought, key)
    return redirect(url(f"requests/{request_id}", find=query.text(request, "find")))


async def nearest_page(request: web.Request) -> web.Response:
    """For an address that is nearly a page's."""
    rest = request.rel_url.raw_path.removeprefix(ROOT) if "rest" in request.match_info else ""
    if rest and not rest.endswith("/"):
        response = await error_page(ApiError(404, "not_found", "The inspector has no such page."))
        response.headers.update(HEADERS)
        return response
    return redirect(url(rest.strip("/"), request.query))


async def _searched(request: web.Request, template: str) -> web.Response:
    """A whole request id leads straight to its request, however old."""
    database, search = request.app[SERVICES].database, query.search(request)
    is_an_id = await database.read(is_logged, search.text)
    if is_an_id:
        return redirect(url(f"requests/{search.text}"))
    found = await searched(request, _LIST_ROWS, by_session=template == "sessions")
    return await page(template, request.query, found=found)
