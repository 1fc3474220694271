"""Lets the web pages under `allowed_origins` call the API."""

from aiohttp import web
from aiohttp.typedefs import Handler


def allow_origins(app: web.Application, origins: tuple[str, ...]) -> None:
    def is_allowed(request: web.Request) -> bool:
        is_operators = request.path.startswith("/ctxfold/") and not request.path.startswith("/ctxfold/v1/")
        return request.headers.get("origin") in origins and not is_operators

    @web.middleware
    async def answer_preflight(request: web.Request, handler: Handler) -> web.StreamResponse:
        """A preflight carries no key, so it could not pass the check of client keys."""
        method = request.headers.get("access-control-request-method")
        if not (method and request.method == "OPTIONS" and is_allowed(request)):
            return await handler(request)
        asked = request.headers.get("access-control-request-headers", "")
        headers = {"access-control-allow-methods": method, "access-control-allow-headers": asked}
        return web.Response(status=204, headers=headers)

    async def label(request: web.Request, response: web.StreamResponse) -> None:
        if is_allowed(request):
            response.headers["access-control-allow-origin"] = request.headers["origin"]
            response.headers["access-control-expose-headers"] = "*"
            response.headers.add("vary", "origin")

    app.middlewares.append(answer_preflight)
    app.on_response_prepare.append(label)
