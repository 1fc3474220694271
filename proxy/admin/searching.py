"""A page of the log, by the filters in a query string."""

from aiohttp import web

from ctxfold.proxy.admin import query
from ctxfold.proxy.server.services import SERVICES
from ctxfold.storage.search import Page, find_requests, find_sessions, find_text, with_calls
from ctxfold.storage.texts import words_in


async def searched(request: web.Request, limit: int, *, by_session: bool = False) -> Page:
    """Whole words come from the index. Where it has none, the text may be part of a name or of a newest message."""
    services, search, before = request.app[SERVICES], query.search(request), query.number(request, "before")
    database, found = services.database, Page([], None)
    if words_in(search.text):
        found = await find_text(database, services.index, search, before, limit, by_session=by_session)
    if not (found.rows or found.next):
        found = await database.read(find_sessions if by_session else find_requests, search, before, limit)
    return found._replace(rows=await database.read(with_calls, found.rows)) if by_session else found
