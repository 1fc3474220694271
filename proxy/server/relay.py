"""Every other API path goes to the upstream unrecorded, and untouched but for ctxfold's own field."""

from codecs import BOM_UTF8

import msgspec
from aiohttp import StreamReader, web
from msgspec import Raw

from ctxfold.policies.formats.envelope import MAX_BODY_VALUES
from ctxfold.policies.formats.request import OWN_FIELD
from ctxfold.policies.text.json import dump, parse
from ctxfold.policies.text.scanning import abridged
from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.common.offload import compute
from ctxfold.proxy.network.upstream import Route, end_to_end, request_options, route_for, upstream_errors
from ctxfold.proxy.server.bodies import decoded, read_raw
from ctxfold.proxy.server.exchange import UNMANAGED_HEADER
from ctxfold.proxy.server.services import SERVICES

# The last two are what curl and browsers call JSON when they are not told.
_MAY_BE_JSON = ("json", "x-www-form-urlencoded", "text/plain")


async def relay(request: web.Request) -> web.StreamResponse:
    services = request.app[SERVICES]
    caller = services.access.caller(request)
    if request.headers.get("upgrade", "").lower() == "websocket":
        raise ApiError(426, "websocket_not_supported", "ctxfold takes no WebSockets; use HTTP.")
    is_json = request.headers.get("content-type", "json").partition(";")[0].strip().lower().endswith(_MAY_BE_JSON)
    if not (request.body_exists and is_json):
        route = route_for(services.config, "", caller, request.headers)
        return await pass_on(request, route, request.content if request.body_exists else None, "route")
    with services.bodies.claim() as claim:
        raw = await read_raw(request, services.max_body_bytes, claim)
        body = await decoded(request, raw, services.max_body_bytes, claim)
        model, cleaned = await compute(len(body) // 8, _model_and_cleaned, body)
    route = route_for(services.config, model, caller, request.headers)
    for name in ("content-length", "content-encoding") if cleaned else ():
        route.headers.popall(name, None)
    return await pass_on(request, route, cleaned or raw, "route")


async def pass_on(
    request: web.Request, route: Route, body: bytes | StreamReader | None, unmanaged: str
) -> web.StreamResponse:
    services = request.app[SERVICES]
    with upstream_errors(route.upstream):
        reply = await services.http.request(
            request.method,
            route.url(request.raw_path),
            data=body,
            headers=route.headers,
            auto_decompress=False,
            **request_options(route.upstream),
        )
    async with reply:
        response = web.StreamResponse(status=reply.status, headers=end_to_end(reply.headers))
        if unmanaged:
            response.headers[UNMANAGED_HEADER] = unmanaged
            services.metrics.unmanaged.labels(unmanaged).inc()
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


class _Fields(msgspec.Struct):
    model: Raw = Raw(b"null")
    own: Raw = msgspec.field(default=Raw(), name=OWN_FIELD)


def _model_and_cleaned(body: bytes) -> tuple[str, bytes | None]:
    """The model that the body names, and the body without ctxfold's field if it has that."""
    try:
        fields = msgspec.json.decode(body, type=_Fields)
        model, has_own = bytes(fields.model), len(fields.own) > 0
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):  # a lenient upstream may still read it
        model, has_own = b"", b'"%s"' % OWN_FIELD.encode() in body and body.lstrip(BOM_UTF8).lstrip().startswith(b"{")
    name = parse(model) if model.startswith(b'"') else ""
    if not has_own:
        return name, None
    short = abridged(body)
    others = {key: value for key, value in parse(short.raw, MAX_BODY_VALUES).items() if key != OWN_FIELD}
    return name, short.restored(dump(others))
