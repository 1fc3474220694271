"""The inspector's views of one session: its requests with what they cost, and its transcript."""

from typing import NamedTuple

from aiohttp import web

from ctxfold.policies.conversation.message import Message
from ctxfold.proxy.admin import panes, query
from ctxfold.proxy.admin.chart import chart_of
from ctxfold.proxy.admin.readers import READERS
from ctxfold.proxy.admin.rendering import page, redirect, url
from ctxfold.proxy.audit.logged import Reader, reply_of
from ctxfold.proxy.server.services import SERVICES
from ctxfold.proxy.stats.tally import Tally
from ctxfold.storage.database import storable
from ctxfold.storage.records import Ambiguous, Filter, NotFound, Record, check_one_tenant, read_record
from ctxfold.storage.rows import Row
from ctxfold.storage.search import Search, find_requests, steps_of
from ctxfold.storage.sessions import read_session

_TIMELINE_ROWS = 200
_TRANSCRIPT_MESSAGES = 800


class Entry(NamedTuple):
    position: int
    turn: int
    step: int  # of a reply
    message: Message


async def timeline(request: web.Request) -> web.Response:
    services, search = request.app[SERVICES], query.search(request)
    if (last := await _latest(request)) is None:
        return redirect(url("sessions", session=search.session))
    database, only = services.database, Filter(last["tenant"], last["session"])
    found = await database.read(find_requests, search, query.number(request, "before"), _TIMELINE_ROWS)
    report = (await Tally(services.config).add_all(database, only)).money()
    stored = await database.read(read_session, last["tenant"], last["session"])
    chart = chart_of([row for row in reversed(found.rows) if row["kind"] == "chat"])
    return await page("session", request.query, found=found, last=last, report=report, chart=chart, stored=stored)


async def transcript(request: web.Request) -> web.Response:
    if (last := await _latest(request)) is None:
        return redirect(url("sessions", session=query.text(request, "session")))
    database = request.app[SERVICES].database
    entries = await request.app[READERS].run(_entries, await database.read(read_record, last["id"]))
    shown = panes.paged(entries, query.number(request, "page", 1) or 1, _TRANSCRIPT_MESSAGES)
    steps = await database.read(steps_of, last["tenant"], last["session"])
    return await page("transcript", request.query, last=last, entries=shown, steps=steps)


async def _latest(request: web.Request) -> Row | None:
    """The session's newest chat request, or else any. None unless the query names one session of one tenant."""
    database = request.app[SERVICES].database
    tenant, session = query.text(request, "tenant"), query.text(request, "session")
    try:
        await database.read(check_one_tenant, Filter(tenant, storable(session)))
    except Ambiguous:
        return None
    for kind in ("chat", "") if session else ():
        found = await database.read(find_requests, Search(tenant=tenant, session=session, kind=kind), None, 1)
        if found.rows:
            return found.rows[0]
    if session:
        raise NotFound(f"no request of a session {session!r} matches")
    return None


def _entries(record: Record, reader: Reader) -> list[Entry]:
    if record.row["kind"] == "refused":
        return []
    history = reader.arguments(record).history
    history, entries, step = history.continued(len(history), reply_of(record)), [], 0
    for at, message in enumerate(history.messages):
        step *= not message.opens_turn
        entries.append(Entry(at, history.turns[at], step, message))
        step += message.role == "assistant"
    return entries
