"""What the model would see if the session's user wrote now. Nothing is sent or stored."""

import time

from aiohttp import web
from msgspec.structs import asdict

from policies.align import answered_end
from policies.fold import MessageTooLong
from policies.plan import messages_of, plan
from policies.policy import Policy
from policies.state import Extras
from policies.wire.message import said
from policies.wire.request import read_request
from policies.wire.values import parse
from proxy.api.common import SESSION, SessionRequest, answer
from proxy.context.sessions import with_session
from proxy.context.situation import Situation
from proxy.errors import ApiError
from proxy.offload import compute
from storage.records import Record
from storage.sessions import Session
from storage.states import find

routes = web.RouteTableDef()


@routes.get(f"{SESSION}/context")
async def get_context(request: web.Request) -> web.Response:
    """`?message=` is the user's next message, which decides what is recalled."""
    api, message = SessionRequest(request), said("user", request.query.get("message", ""))
    epoch = await api.services.settled_epoch()
    session, last, policy = await api.latest()
    # The last request lends its instructions, tools and model.
    chat = read_request(last.received if last else b'{"messages":[%s]}' % message)
    situation = await _situation(api, session, last, policy, message, epoch)
    if situation.scope.user and policy.profile.enabled:
        situation.extras = await api.services.lookup.profiles.extras_for(situation, chat, policy)
    try:
        planned = await compute(True, plan, chat, situation.history, situation.found.state, policy, situation.extras)
    except MessageTooLong as error:
        raise ApiError(400, "context_length_exceeded", str(error)) from None
    return answer(
        {
            "messages": [parse(raw) for raw in messages_of(chat, situation.history, planned)],
            "lines": [asdict(line) for block in planned.state.blocks for line in block.lines],
            "policy": policy.name,
            "tokens": planned.tokens_sent,
            "budget": planned.budget,
        }
    )


async def _situation(
    api: SessionRequest, session: Session, last: Record | None, policy: Policy, message: bytes, epoch: int
) -> Situation:
    history, _ = await api.sessions.transcript(session, policy.budget.encoding)
    if not (history.messages and history.messages[-1].calls):  # only results can follow a tool call
        history = history.reading(answered_end(history.messages), [message])
    scope, model = (api.scope._replace(user=last.row["user"]), last.extras) if last else (api.scope, Extras())
    extras = with_session(Extras(time.time(), model.window, model.calibration), session.document, history.turn)
    situation = Situation.of(scope, policy, history, extras, epoch)
    situation.found = await api.services.database.read(find, history.nodes, situation.state_key, situation.leaf_key)
    return situation
