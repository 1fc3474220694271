"""Every other API path goes to the upstream untouched, and unrecorded."""

import msgspec
import structlog
from aiohttp import web

from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.network.upstream import end_to_end, request_options, route_for, upstream_errors
from ctxfold.proxy.server.bodies import read_raw
from ctxfold.proxy.server.services import SERVICES

WARNED = web.AppKey("warned", set[str])

_CONVERSATION_PATHS = ("/responses", "/messages")

log = structlog.get_logger()


class _Named(msgspec.Struct):
    model: str = ""


async def relay(request: web.Request) -> web.StreamResponse:
    services = request.app[SERVICES]
    caller, config = services.access.caller(request), services.config
    path = request.path.removeprefix("/openai").removeprefix("/v1").rstrip("/")
    if path in _CONVERSATION_PATHS and path not in request.app[WARNED]:
        request.app[WARNED].add(path)
        log.warning("not_managed", path=f"/v1{path}", effect="these requests are neither folded nor recorded")

    body, raw, model = request.content if request.body_exists else None, None, ""
    if body and request.content_type == "application/json" and len(config.upstreams) > 1:
        raw = await read_raw(request, services.max_body_bytes)
        model = _model_in(raw)
    route = route_for(config, model, caller, request.headers)
    with upstream_errors(route.upstream):
        reply = await services.http.request(
            request.method,
            route.url(request.raw_path),
            data=body if raw is None else raw,
            headers=route.headers,
            auto_decompress=False,
            **request_options(route.upstream),
        )
    async with reply:
        response = web.StreamResponse(status=reply.status, headers=end_to_end(reply.headers))
        await response.prepare(request)
        try:
            while True:
                with upstream_errors(route.upstream):
                    chunk = await reply.content.readany()
                if not chunk:
                    return response
                await response.write(chunk)
        except ApiError:
            if request.transport:
                request.transport.close()  # the client must not take a part for the whole
            return response


def _model_in(body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=_Named).model
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return ""
