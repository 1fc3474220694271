"""What the application routes share."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

import msgspec
from aiohttp import web

from ctxfold.policies.conversation.history import History
from ctxfold.policies.extraction.ledger import ledger_of
from ctxfold.policies.extraction.lifecycle import Scorer
from ctxfold.policies.formats.registry import CHAT
from ctxfold.policies.settings.policy import Policy, policy_from_text
from ctxfold.policies.settings.schema import SettingsError, convert
from ctxfold.policies.text.json import BadRequest, dump, parse
from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.common.offload import compute
from ctxfold.proxy.network.access import Caller, checked_session
from ctxfold.proxy.network.upstream import route_for
from ctxfold.proxy.server.bodies import read_body
from ctxfold.proxy.server.reading import policy_for
from ctxfold.proxy.server.services import SERVICES
from ctxfold.storage.records import NotFound, Record, read_record
from ctxfold.storage.sessions import Document, Session
from ctxfold.storage.states import Scope

T = TypeVar("T")

SESSION = "/ctxfold/v1/sessions/{session}"
MAX_BODY_BYTES = 128 << 10


class Conversation(NamedTuple):
    session: Session
    history: History
    scorer: Scorer  # a judge of what was said there


class SessionRequest:
    """A request to one of a session's routes, from a caller who may make it."""

    def __init__(self, request: web.Request) -> None:
        self.services = request.app[SERVICES]
        self.caller: Caller = self.services.access.caller(request, reads_state=True)
        user = self.services.access.scope(self.caller, request, {}).user
        self.scope = Scope(self.caller.tenant, checked_session(request.match_info["session"]), user)
        self.sessions = self.services.lookup.sessions
        self._asked_policy = request.headers.get("x-ctxfold-policy")
        self._request, self._version_read = request, 0

    async def latest(self) -> tuple[Session, Record | None, Policy]:
        """The session, its latest request, and that request's policy unless the caller names one."""
        session, record = await self.sessions.read(self.scope), None
        self._version_read = session.version
        if session.head:
            with suppress(NotFound):  # erased just now
                record = await self.services.database.read(read_record, session.head.id)
        if record and not self._asked_policy:
            return session, record, policy_from_text(record.policy_text, record.manifest.engine)
        return session, record, policy_for(self.services, self.caller, "", self._asked_policy)

    async def conversation(self) -> Conversation:
        session, record, policy = await self.latest()
        history, _ = await self.sessions.transcript(session, policy.budget.encoding)
        timeline = record.state.timeline if record else ()
        ledger = await compute(history.size + 1000 * len(history), ledger_of, history, len(history), policy, timeline)
        return Conversation(session, history, Scorer(ledger, policy, history.turn, set(), timeline, time.time()))

    async def change(self, edit: Callable[[Session], Document]) -> Session:
        def unless_erased(session: Session) -> Document:
            if session.version < self._version_read:  # what was read from it must not be stored again
                raise ApiError(409, "session_erased", "The session was erased while this request ran.")
            return edit(session)

        route = route_for(self.services.config, "", self.caller, self._request.headers)
        await self.services.newcomers.admit(self.caller, route, CHAT.path, "", self._request.content.total_bytes)
        return await self.sessions.change(self.scope, unless_erased)


async def read_json_object(request: web.Request) -> dict[str, Any]:
    with request.app[SERVICES].bodies.claim() as claim:
        value = parse(await read_body(request, MAX_BODY_BYTES, claim) or b"{}" * (request.method == "POST"))
    if not isinstance(value, dict):
        raise BadRequest("The body must be a JSON object.")
    return value


async def read_as(request: web.Request, kind: type[T]) -> T:
    value = await read_json_object(request)
    try:
        msgspec.json.encode(value)
        return convert(value, kind, "The body")
    except UnicodeEncodeError:
        raise BadRequest("The body holds a lone surrogate.") from None
    except SettingsError as error:
        raise BadRequest(str(error)) from None


def answer(value: object, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(body=dump(value), status=status, content_type="application/json", headers=headers)


def iso(timestamp: float | None) -> str | None:
    return None if timestamp is None else datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="seconds")
