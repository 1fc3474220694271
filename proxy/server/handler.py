"""A request for a model's reply: parse, plan and record, forward."""

import asyncio
import time
from typing import Any

from aiohttp import web

from ctxfold.policies.formats.overflow import overflow_in
from ctxfold.policies.formats.request import OWN_FIELD, Format
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.settings.schema import nearest
from ctxfold.policies.text.json import BadRequest
from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.common.offload import compute
from ctxfold.proxy.context.entries import Prepared
from ctxfold.proxy.context.incoming import Incoming
from ctxfold.proxy.network.access import Caller, checked_id
from ctxfold.proxy.network.upstream import request_options, route_for, upstream_errors, within_timeout
from ctxfold.proxy.server.bodies import read_body
from ctxfold.proxy.server.exchange import CLIENT_LEFT, Exchange
from ctxfold.proxy.server.services import SERVICES, Services

_LONG_BYTES = 4 << 20
_BUFFERED_BYTES = 1 << 16  # aiohttp sends this much without waiting for the upstream to read it
_MODEL_CHARS = 256


async def handle(format: Format, request: web.Request) -> web.StreamResponse:
    services = request.app[SERVICES]
    incoming = await _read_incoming(format, request, services)
    prepared = await services.planner.prepare(incoming)
    response = await _forward(request, services, prepared)
    if response.status >= 400 and _learned_overflow(response, prepared, services):
        tighter = await services.planner.prepare(incoming, overflowed=prepared)
        if tighter is not prepared:
            return await _forward(request, services, tighter)
    return response


async def _read_incoming(format: Format, request: web.Request, services: Services) -> Incoming:
    started, caller, headers = time.perf_counter(), services.access.caller(request), request.headers
    body = await read_body(request, services.max_body_bytes)
    parsed = await compute(len(body) > _LONG_BYTES, format.read_request, body)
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
    return Incoming(parsed, scope, policy, route, model, scene, bypass, _inline_state(parsed.fields), started)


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
    route, exchange = prepared.incoming.route, Exchange(services, prepared, request)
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
    incoming, counted = prepared.incoming, prepared.row["tokens_sent"]
    body = response.body if isinstance(response, web.Response) else None
    overflow = overflow_in(response.status, body, prepared.body) if isinstance(body, bytes) else None
    if overflow is None or not incoming.is_managed or incoming.policy.shadow:
        return False
    services.windows.calibrate(incoming.route, incoming.model, counted, overflow.prompt_tokens, budget=0)
    refused = overflow.prompt_tokens or round(counted * prepared.inputs.extras.calibration)
    services.windows.learn(incoming.route, incoming.model, overflow, refused + incoming.request.output_tokens)
    return True
