"""A request for a model's reply: parse, plan and record, forward."""

import asyncio
import io

from aiohttp import web

from ctxfold.policies.formats.format import Format
from ctxfold.policies.formats.refusals import overflow_in, refuses_signature
from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.context.entries import Prepared
from ctxfold.proxy.context.incoming import Purpose
from ctxfold.proxy.context.planner import Refused
from ctxfold.proxy.network.upstream import keep_provider, request_options, upstream_errors, within_timeout
from ctxfold.proxy.server.exchange import CLIENT_LEFT, Exchange
from ctxfold.proxy.server.reading import read_incoming
from ctxfold.proxy.server.relay import pass_on
from ctxfold.proxy.server.services import SERVICES, Services

FORMAT = web.RequestKey("format", Format)

_WRITTEN_BYTES = 1 << 20  # at once; more would hold up the event loop
_BUFFERED_BYTES = 1 << 16  # aiohttp sends this much without waiting for the upstream to read it


async def handle(format: Format, purpose: Purpose, request: web.Request) -> web.StreamResponse:
    services = request.app[SERVICES]
    request[FORMAT] = format
    with services.bodies.claim() as claim:
        incoming = await read_incoming(format, purpose, request, claim)
        with services.ahead.paused():
            prepared = await (services.planner.unrecorded if purpose == "count" else services.planner.prepare)(incoming)
            services.ahead.add(prepared)
    if purpose == "count":
        return await pass_on(request, incoming.route, prepared.body, prepared.unmanaged)
    keep_provider(incoming.route, prepared.inputs.history.nodes[:1], incoming.request.fields)
    response, refusal = await _forward(request, services, prepared)
    refused = _learn_from(refusal, response.status, prepared, services) if refusal else None
    if refused and not response.prepared:
        remedy = await services.planner.prepare(incoming, refused)
        if remedy is not prepared:
            response, _ = await _forward(request, services, remedy)
    return response


async def _forward(request: web.Request, services: Services, prepared: Prepared) -> tuple[web.StreamResponse, bytes]:
    """Also gives the upstream's error, if it gave one in place of any output."""
    route, exchange = prepared.incoming.route, Exchange(services, prepared, request)
    try:
        with upstream_errors(route.upstream):
            sending = services.http.post(
                route.url(request.raw_path),
                data=prepared.body if len(prepared.body) <= _WRITTEN_BYTES else io.BytesIO(prepared.body),
                headers=route.headers,
                **request_options(route.upstream),
            )
            reply = await (within_timeout(route.upstream, sending) if len(prepared.body) > _BUFFERED_BYTES else sending)
        async with reply:  # leaving early closes the connection, which cancels the upstream's work
            if reply.ok:
                services.newcomers.accept(route.tenant)
            is_stream = reply.content_type == "text/event-stream" and reply.ok
            return await (exchange.relay_stream if is_stream else exchange.read_whole)(reply), exchange.refusal
    except ApiError as error:
        await exchange.finish(error.status, str(error))
        error.headers.update(exchange.own_headers)
        raise
    except (asyncio.CancelledError, ConnectionError):
        exchange.note_end(CLIENT_LEFT, "the client left")
        raise


def _learn_from(error: bytes, status: int, prepared: Prepared, services: Services) -> Refused | None:
    """Gives the refusal, if it was of something that ctxfold may change."""
    incoming, counted = prepared.incoming, prepared.row["tokens_sent"]
    if prepared.unmanaged not in ("", "planning_failed"):
        return None
    overflow = overflow_in(status, error, prepared.body)
    if overflow is None:
        return Refused(prepared, "signature") if refuses_signature(status, error) else None
    if prepared.is_all_text:
        services.windows.calibrate(incoming.route, incoming.model, counted, overflow.prompt_tokens, budget=0)
    refused = overflow.prompt_tokens or round(counted * prepared.inputs.extras.calibration)
    services.windows.learn(incoming.route, incoming.model, overflow, refused + incoming.request.output_tokens)
    return Refused(prepared, "overflow")
