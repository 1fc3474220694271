"""POST /v1/chat/completions: parse, plan and record, forward."""

import asyncio
import time
from typing import Any

from aiohttp import web

from policies.policy import Policy
from policies.schema import nearest
from policies.wire.reply import overflow_in
from policies.wire.request import OWN_FIELD, read_request
from policies.wire.values import BadRequest
from proxy.context.call import Call
from proxy.context.entries import Prepared
from proxy.errors import ApiError
from proxy.offload import compute
from proxy.server.access import Caller, checked_id
from proxy.server.bodies import read_body
from proxy.server.exchange import CLIENT_LEFT, Exchange
from proxy.server.services import SERVICES, Services
from proxy.server.upstream import request_options, route_for, upstream_errors, within_timeout

_LONG_BYTES = 4 << 20
_BUFFERED_BYTES = 1 << 16  # aiohttp sends this much without waiting for the upstream to read it
_MODEL_CHARS = 256


async def chat(request: web.Request) -> web.StreamResponse:
    services = request.app[SERVICES]
    call = await _read_call(request, services)
    prepared = await services.planner.prepare(call)
    response = await _forward(request, services, prepared)
    if response.status >= 400 and _learned_overflow(response, prepared, services):
        tighter = await services.planner.prepare(call, overflowed=prepared)
        if tighter is not prepared:
            return await _forward(request, services, tighter)
    return response


async def _read_call(request: web.Request, services: Services) -> Call:
    started, caller, headers = time.perf_counter(), services.access.caller(request), request.headers
    body = await read_body(request, services.max_body_bytes)
    parsed = await compute(len(body) > _LONG_BYTES, read_request, body)
    model = (parsed.model or request.match_info.get("deployment", ""))[:_MODEL_CHARS]
    route = route_for(services.config, model, caller, headers)
    for name in ("content-length", "content-encoding"):
        route.headers.popall(name, None)
    route.headers.update({"accept-encoding": "gzip, deflate", "content-type": "application/json"})
    bypass = headers.get("x-ctxfold-bypass", "no").lower() not in ("", "0", "false", "no", "off")
    policy = policy_for(services, caller, model, "passthrough" if bypass else headers.get("x-ctxfold-policy"))
    if parsed.fixed_is_long:
        await compute(True, parsed.fixed_tokens, policy.budget.encoding)
    scene = checked_id(headers.get("x-ctxfold-scene", ""), "scene")
    scope = services.access.scope(caller, request, parsed.fields)
    return Call(parsed, scope, policy, route, model, scene, bypass, _inline_state(parsed.fields), started)


def policy_for(services: Services, caller: Caller, model: str, asked: str | None) -> Policy:
    allowed = caller.client.policies if caller.client else None
    if not asked:
        usual = services.config.model(model).policy or services.config.policy
        return services.policies.get(usual if not allowed or usual in allowed else allowed[0])
    if allowed and asked not in allowed:
        raise ApiError(403, "policy_not_allowed", f"This key may use only these policies: {', '.join(allowed)}.")
    if asked not in services.policies.names:
        raise ApiError(
            400, "unknown_policy", f"Unknown policy {asked[:80]!r}; {nearest(asked[:80], services.policies.names)}"
        )
    return services.policies.get(asked)


def _inline_state(fields: dict[str, Any]) -> dict[str, Any] | None:
    match fields.get(OWN_FIELD):
        case None:
            return None
        case {"state": dict(state), **others} if not others:
            return state
    raise BadRequest(f"'{OWN_FIELD}' must be an object with one key, 'state', which holds an object.")


async def _forward(request: web.Request, services: Services, prepared: Prepared) -> web.StreamResponse:
    route, exchange = prepared.call.route, Exchange(services, prepared, request)
    try:
        with upstream_errors(route.upstream):
            sending = services.http.post(
                route.url(request.raw_path),
                data=prepared.body,
                headers=route.headers,
                **request_options(route.upstream),
            )
            reply = await (within_timeout(route.upstream, sending) if len(prepared.body) > _BUFFERED_BYTES else sending)
        async with reply:  # leaving early closes the connection, which cancels the upstream's work
            if reply.content_type == "text/event-stream" and reply.ok:
                return await exchange.relay_stream(reply)
            return await exchange.read_whole(reply)
    except ApiError as error:
        await exchange.finish(error.status, str(error))
        error.headers.update(exchange.own_headers)
        raise
    except (asyncio.CancelledError, ConnectionError):
        exchange.note_end(CLIENT_LEFT, "the client left")
        raise


def _learned_overflow(response: web.StreamResponse, prepared: Prepared, services: Services) -> bool:
    """Whether the upstream refused the prompt for its length, and a tighter fold is ctxfold's to try."""
    call, counted = prepared.call, prepared.row["tokens_sent"]
    body = response.body if isinstance(response, web.Response) else None
    overflow = overflow_in(response.status, body, prepared.body) if isinstance(body, bytes) else None
    if overflow is None or not call.is_managed or call.policy.shadow:
        return False
    services.windows.calibrate(call.route, call.model, counted, overflow.prompt_tokens, budget=0)
    refused = overflow.prompt_tokens or round(counted * prepared.situation.extras.calibration)
    services.windows.learn(call.route, call.model, overflow, refused + call.request.output_tokens)
    return True
