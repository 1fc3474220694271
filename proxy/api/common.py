"""What the application routes share."""

from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from policies.history import History
from policies.memory.ledger import ledger_of
from policies.memory.lifecycle import Assessor
from policies.policy import Policy
from policies.schema import SettingsError, convert
from policies.wire.values import BadRequest, dump, parse
from proxy.offload import compute
from proxy.server.access import Caller, checked_session
from proxy.server.bodies import read_body
from proxy.server.chat import policy_for
from proxy.server.services import SERVICES
from storage.sessions import Session
from storage.states import Scope

T = TypeVar("T")

SESSION = "/ctxfold/v1/sessions/{session}"
MAX_BODY_BYTES = 128 << 10


class SessionRequest:
    """A request to one of a session's routes, from a caller who may make it."""

    def __init__(self, request: web.Request) -> None:
        self.services = request.app[SERVICES]
        self.caller: Caller = self.services.access.caller(request, reads_state=True)
        user = self.services.access.scope(self.caller, request, {}).user
        self.scope = Scope(self.caller.tenant, checked_session(request.match_info["session"]), user)
        self.sessions = self.services.lookup.sessions
        self._request = request

    @property
    def policy(self) -> Policy:
        return policy_for(self.services, self.caller, "", self._request.headers.get("x-ctxfold-policy"))

    async def conversation(self) -> tuple[Session, History, Assessor]:
        """The session, its stored conversation, and a judge of what was said there."""
        session, policy = await self.sessions.read(self.scope), self.policy
        history, _ = await self.sessions.transcript(session, policy.budget.encoding)
        ledger = await compute(len(history) > 50, ledger_of, history, len(history), policy)
        return session, history, Assessor(ledger, policy, history.turn, set())


async def read_object(request: web.Request) -> dict[str, Any]:
    value = parse(await read_body(request, MAX_BODY_BYTES) or b"{}" * (request.method == "POST"))
    if not isinstance(value, dict):
        raise BadRequest("The body must be a JSON object.")
    return value


async def read_as(request: web.Request, kind: type[T]) -> T:
    value = await read_object(request)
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
