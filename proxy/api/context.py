"""What the model would see if the session's user wrote now. Nothing is sent or stored."""

import time
from contextlib import suppress

from aiohttp import web
from msgspec.structs import asdict, replace

from policies.fold import MessageTooLong
from policies.plan import messages_of, plan
from policies.policy import policy_from_text
from policies.state import Extras
from policies.wire.message import said
from policies.wire.request import read_request
from policies.wire.values import parse
from proxy.api.common import SESSION, SessionRequest, answer
from proxy.context.sessions import with_session
from proxy.errors import ApiError
from proxy.offload import compute
from storage.records import NotFound, read_record
from storage.states import find

routes = web.RouteTableDef()


@routes.get(f"{SESSION}/context")
async def get_context(request: web.Request) -> web.Response:
    """`?message=` is the user's next message, which decides what is recalled."""
    api = SessionRequest(request)
    database, epoch = api.services.database, await api.services.settled_epoch()
    session, message = await api.sessions.read(api.scope), said("user", request.query.get("message", ""))
    body, policy, extras, scope = b'{"messages":[%s]}' % message, api.policy, Extras(), api.scope
    if session.head:
        with suppress(NotFound):
            last = await database.read(read_record, session.head.id)
            body, policy = last.received, policy_from_text(last.policy_text)
            extras = Extras(window=last.extras.window, calibration=last.extras.calibration)
            scope = scope._replace(user=last.row["user"])
    chat = read_request(body)
    history, _ = await api.sessions.transcript(session, policy.budget.encoding)
    if not history.messages or (history.messages[-1].role == "assistant" and not history.messages[-1].calls):
        history = history.reading(len(history), [message])
    previous = (await database.read(find, history.nodes, scope.keyer(policy.fingerprint), scope.keyer(b"leaf"))).state
    extras = with_session(replace(extras, now=time.time()), session.document, history.turn)
    if scope.user and policy.profile.enabled:
        extras = await api.services.lookup.profiles.added_to(extras, scope, chat, history, previous, policy, epoch)
    try:
        planned = await compute(True, plan, chat, history, previous, policy, extras)
    except MessageTooLong as error:
        raise ApiError(400, "context_length_exceeded", str(error)) from None
    return answer(
        {
            "messages": [parse(raw) for raw in messages_of(chat, history, planned)],
            "lines": [asdict(line) for block in planned.state.blocks for line in block.lines],
            "policy": policy.name,
            "tokens": planned.tokens_sent,
            "budget": planned.budget,
        }
    )
