"""The routes, and the one place where failures become responses."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from socket import socket

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from ctxfold.policies.formats.registry import FORMATS
from ctxfold.policies.text.json import BadRequest, TooLarge
from ctxfold.proxy import admin
from ctxfold.proxy.api import context, facts, snapshots, state, users
from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.common.logs import where
from ctxfold.proxy.config.policy_book import PolicyBook
from ctxfold.proxy.config.settings import Config
from ctxfold.proxy.context.incoming import Purpose
from ctxfold.proxy.hosting.housekeeping import keep_house
from ctxfold.proxy.server.cors import allow_origins
from ctxfold.proxy.server.handler import FORMAT, handle
from ctxfold.proxy.server.refusals import log_refusal
from ctxfold.proxy.server.relay import relay
from ctxfold.proxy.server.services import SERVICES, Services, open_services
from ctxfold.storage.database import StorageError, epoch
from ctxfold.storage.pieces import Damaged

_UPLOAD_SECONDS = 10
_UNLOGGED_CODES = ("log_unavailable", "client_left", "key_not_accepted")

_RUNNING = web.AppKey("running", dict[int, web.Request])

log = structlog.get_logger()


def make_app(services: Services) -> web.Application:
    app = web.Application(middlewares=[_track_running, _answer_failures])
    app[SERVICES], app[_RUNNING] = services, {}
    if services.config.allowed_origins:
        allow_origins(app, services.config.allowed_origins)
    for prefix in ("/v1", "/openai/deployments/{deployment}", "/v1/openai/deployments/{deployment}"):
        for path, handler in _model_routes():
            app.router.add_post(prefix + path, handler)
    app.router.add_get("/ctxfold/health", _health)
    for module in (state, context, facts, snapshots, users):
        app.add_routes(module.routes)
    admin.add_routes(app)
    app.router.add_route("*", "/ctxfold{rest:(/.*)?}", _unknown)
    app.router.add_post("/{prefix:(.*/)?}threads/{thread}/messages", relay)  # the Assistants API's
    # Whatever comes before it, and however the slashes fall, a chat must not slip through unrecorded.
    for path, handler in _model_routes():
        app.router.add_post("/{prefix:(.*/)?}" + path.lstrip("/") + "{end:/*}", handler)
    app.router.add_route("*", "/{path:.*}", relay)
    return app


def _model_routes() -> Iterator[tuple[str, Handler]]:
    for format in FORMATS.values():
        paths: dict[Purpose, str] = {
            "turn": format.path,
            "count": format.count_path,
            "compaction": format.compaction_path,
        }
        yield from ((path, partial(handle, format, purpose)) for purpose, path in paths.items() if path)


@asynccontextmanager
async def running(
    config: Config, admin_token: str, listener: socket, policies: PolicyBook | None = None
) -> AsyncIterator[Services]:
    """Serves on `listener`. Leaving lets running requests finish, for up to `shutdown_seconds`."""
    async with open_services(config, admin_token, policies or PolicyBook(config)) as services:
        runner = web.AppRunner(
            make_app(services),
            access_log=None,
            handler_cancellation=True,
            auto_decompress=False,
            read_bufsize=1 << 20,
            max_field_size=1 << 16,  # some bearer tokens are longer than aiohttp's 8 kB
            shutdown_timeout=config.shutdown_seconds / 2,  # aiohttp waits this long twice
        )
        await runner.setup()
        housekeeping = asyncio.create_task(keep_house(services))
        try:
            await web.SockSite(runner, listener, backlog=4096).start()
            yield services
        finally:
            housekeeping.cancel()
            await _finish_uploads(runner, min(_UPLOAD_SECONDS, config.shutdown_seconds))
            await runner.cleanup()
            with suppress(asyncio.CancelledError):
                await housekeeping


async def _finish_uploads(runner: web.AppRunner, seconds: float) -> None:
    """aiohttp stops reading once it shuts down, so a request whose body is still arriving would hang."""

    def uploading() -> list[web.Request]:
        return [request for request in runner.app[_RUNNING].values() if not request.content.is_eof()]

    for site in runner.sites:
        await site.stop()
    deadline = time.monotonic() + seconds
    while uploading() and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    for request in uploading():
        request.protocol.force_close()


@web.middleware
async def _track_running(request: web.Request, handler: Handler) -> web.StreamResponse:
    running = request.app[_RUNNING]
    running[id(request)] = request
    try:
        return await handler(request)
    finally:
        del running[id(request)]


@web.middleware
async def _answer_failures(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as error:
        failure = error
    except TooLarge as error:
        failure = ApiError(413, "request_too_large", str(error))
    except BadRequest as error:
        failure = ApiError(400, "invalid_request", str(error))
    except web.RequestPayloadError:
        failure = ApiError(400, "invalid_request", "The body is cut short or badly framed.")
    except (StorageError, Damaged) as error:
        log.error("log_unavailable", cause=str(error))
        message = f"ctxfold cannot use its log, so nothing was sent or changed: {str(error).rpartition(': ')[2]}"
        failure = ApiError(503, "log_unavailable", message)
    except web.HTTPException:
        raise
    except ConnectionError:
        failure = ApiError(400, "client_left", "The client closed the connection.")
    except Exception as error:
        log.error("internal_error", cause=where(error))
        failure = ApiError(500, "internal_error", f"ctxfold failed: {where(error)}")
    request.app[SERVICES].metrics.refusals.labels(failure.code).inc()
    log.warning("refused", status=failure.status, code=failure.code)
    is_logged = "x-ctxfold-request-id" in failure.headers
    if (format := request.get(FORMAT)) and not is_logged and failure.code not in _UNLOGGED_CODES:
        await log_refusal(request, format, failure)
    if request.writer.output_size and request.transport:  # part of a reply is out, so no other can follow
        request.transport.close()
    is_anthropic = "anthropic-version" in request.headers
    return failure.response(format or FORMATS["messages" if is_anthropic else "chat"])


async def _health(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    services.database.check_in_place()
    await services.database.read(epoch)
    services.policies.refresh()
    return web.json_response({"status": "ok", "ignored_policy_edits": len(services.policies.problems)})


async def _unknown(request: web.Request) -> web.Response:
    raise ApiError(
        404, "not_found", f"ctxfold has no route {request.method} {request.raw_path.partition('?')[0][:200]}."
    )
