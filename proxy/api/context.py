"""What the model would see if the session's user wrote now. Nothing is sent or stored."""

import time

from aiohttp import web

from ctxfold.policies.conversation.align import answered_end
from ctxfold.policies.formats.registry import CHAT
from ctxfold.policies.planning.fold import MessageTooLong
from ctxfold.policies.planning.plan import messages_of, plan
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.extras import Extras
from ctxfold.proxy.api.common import SESSION, SessionRequest, answer
from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.common.offload import offload
from ctxfold.proxy.context.inputs import PlanInputs
from ctxfold.proxy.context.sessions import with_session
from ctxfold.storage.records import Record
from ctxfold.storage.sessions import Session

routes = web.RouteTableDef()


@routes.get(f"{SESSION}/context")
async def get_context(request: web.Request) -> web.Response:
    """`?message=` is the user's next message, which decides what is recalled."""
    api = SessionRequest(request)
    epoch = await api.services.settled_epoch()
    session, last, policy = await api.latest()
    message = (last.format if last else CHAT).text_message("user", request.query.get("message", ""))
    # The last request lends its instructions, tools and model.
    chat = last.format.read_request(last.received) if last else CHAT.request_of([message], {})
    inputs = await _inputs(api, session, last, policy, message, epoch)
    if inputs.scope.user and policy.profile.enabled:
        inputs.extras = await api.services.lookup.profiles.extras_for(inputs, chat, policy)
    try:
        planned = await offload(plan, chat, inputs.history, inputs.found.state, policy, inputs.extras)
    except MessageTooLong as error:
        raise ApiError(400, "context_length_exceeded", str(error)) from None
    return answer(
        {
            "messages": [
                entry for raw in messages_of(chat, inputs.history, planned) for entry in chat.format.entries(raw)
            ],
            "lines": [line.as_document() for block in planned.state.blocks for line in block.lines],
            "policy": policy.name,
            "tokens": planned.tokens_sent,
            "budget": planned.budget,
        }
    )


async def _inputs(
    api: SessionRequest, session: Session, last: Record | None, policy: Policy, message: bytes, epoch: int
) -> PlanInputs:
    history, _ = await api.sessions.transcript(session, policy.budget.encoding)
    if not (history.messages and history.messages[-1].calls):  # only results can follow a tool call
        history = history.reading(answered_end(history.messages), [message])
    scope, model = (api.scope._replace(user=last.row["user"]), last.extras) if last else (api.scope, Extras())
    extras = with_session(Extras(time.time(), model.window, model.calibration), session.document, history.turn)
    inputs = PlanInputs.of(scope, policy, history, extras, epoch)
    inputs.found = await api.services.lookup.stored_state(inputs, policy)
    return inputs
