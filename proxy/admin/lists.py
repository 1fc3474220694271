"""The inspector's lists: sessions, requests, and the requests of one session."""

from aiohttp import web

from ctxfold.proxy.admin import query
from ctxfold.proxy.admin.chart import chart_of
from ctxfold.proxy.admin.rendering import page, url
from ctxfold.proxy.server.services import SERVICES
from ctxfold.storage.database import Query
from ctxfold.storage.records import Ambiguous, Filter, NotFound, check_one_tenant
from ctxfold.storage.search import Page, Search, find_requests, find_sessions, is_logged, request_that_brought
from ctxfold.storage.sessions import read_session

_LIST_ROWS = 50
_SESSION_ROWS = 200


async def sessions(request: web.Request) -> web.Response:
    return await _searched(request, "sessions", find_sessions)


async def requests(request: web.Request) -> web.Response:
    return await _searched(request, "requests", find_requests)


async def session(request: web.Request) -> web.Response:
    database, search = request.app[SERVICES].database, query.search(request)
    if not search.session:
        return _redirect(url(""))
    try:
        await database.read(check_one_tenant, Filter(search.tenant, search.session))
    except Ambiguous:
        return _redirect(url("", session=search.session))
    found = await database.read(find_requests, search, query.number(request, "before"), _SESSION_ROWS)
    if not found.rows:
        raise NotFound(f"no request of a session {search.session!r} matches")
    stored = await database.read(read_session, found.rows[0]["tenant"], search.session)
    chats = [row for row in reversed(found.rows) if row["kind"] == "chat"]
    return await page("session", request.query, found=found, chats=chats, chart=chart_of(chats), stored=stored)


async def profile_source(request: web.Request) -> web.Response:
    key = bytes.fromhex(request.match_info["key"])
    request_id = await request.app[SERVICES].database.read(request_that_brought, key)
    return _redirect(url(f"requests/{request_id}", find=query.text(request, "find")))


async def _searched(
    request: web.Request, template: str, finder: Query[[Search, int | None, int], Page]
) -> web.Response:
    """A whole request id leads straight to its request, however old."""
    database, search = request.app[SERVICES].database, query.search(request)
    is_an_id = await database.read(is_logged, search.text)
    if is_an_id:
        return _redirect(url(f"requests/{search.text}"))
    found = await database.read(finder, search, query.number(request, "before"), _LIST_ROWS)
    return await page(template, request.query, found=found)


def _redirect(location: str) -> web.Response:
    return web.Response(status=303, headers={"location": location})
