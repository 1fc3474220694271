"""Who may read prompts, and the headers that keep a browser from leaking them."""

import hmac
import re
from collections.abc import Awaitable, Callable
from hashlib import sha256

from aiohttp import web
from aiohttp.typedefs import Handler

from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.server.services import SERVICES
from ctxfold.storage.opening import is_url
from ctxfold.storage.pieces import Damaged
from ctxfold.storage.records import NotFound

ErrorPage = Callable[[ApiError, str], Awaitable[web.Response]]

HEADERS = {
    # No script at all. Without 'self' under img-src, the browser does not ask the upstream for /favicon.ico either.
    "content-security-policy": "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'",
    "cache-control": "no-store",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}


def guarded(handler: Handler, error_page: ErrorPage | None = None) -> Handler:
    """With `error_page`, the route is for browsers: it takes the link, and its errors are pages."""

    async def checked(request: web.Request) -> web.StreamResponse:
        if error_page and "token" in request.query:
            return _signed_in(request, request.query["token"])
        if not _is_operator(request):
            raise _refusal("This needs the admin token, as a Bearer header or through the link that ctxfold printed.")
        await request.app[SERVICES].settled_epoch()
        return await handler(request)

    return _answering(checked, error_page)


def sign_in_form(error_page: ErrorPage) -> Handler:
    async def posted(request: web.Request) -> web.StreamResponse:
        try:
            token = (await request.post()).get("token", "")
        except (ValueError, LookupError):
            raise ApiError(400, "invalid_request", "The form cannot be read.") from None
        # People paste the whole link that was printed.
        link = re.search(r"https?://\S*[?&]token=([^\s&]+)", str(token))
        return _signed_in(request, link[1] if link else str(token).strip())

    return _answering(posted, error_page)


async def sign_out(request: web.Request) -> web.Response:
    response = web.Response(status=303, headers={**HEADERS, "location": "/ctxfold/ui/"})
    if _is_operator(request):  # another site's form comes without the cookie
        response.del_cookie(_cookie(request.app[SERVICES].admin_token)[0], path="/ctxfold")
    return response


def _token_place(request: web.Request) -> str:
    """In general words, since anyone can read this."""
    config = request.app[SERVICES].config
    if config.admin_token:
        return "It is the value of admin_token in the server's configuration."
    kept = (
        "~/.local/state/ctxfold/admin.token"
        if is_url(config.db)
        else "a file named like the database, with .token added"
    )
    return f"The server prints a link with it at its first start, and keeps it in {kept}."


def _answering(handler: Handler, error_page: ErrorPage | None) -> Handler:
    async def answer(request: web.Request) -> web.StreamResponse:
        try:
            response = await handler(request)
        except (ApiError, NotFound, Damaged) as error:
            failure = _as_api_error(error)
            response = await error_page(failure, _token_place(request)) if error_page else failure.response()
        response.headers.update(HEADERS)
        return response

    return answer


def _as_api_error(error: ApiError | NotFound | Damaged) -> ApiError:
    if isinstance(error, NotFound):
        return ApiError(404, "not_found", f"In this log, {error}.")
    if isinstance(error, Damaged):
        return ApiError(500, "damaged_record", f"The record is damaged: {error}. `ctxfold verify` checks the rest.")
    return error


def _is_operator(request: web.Request) -> bool:
    token = request.app[SERVICES].admin_token
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    name, value = _cookie(token)
    return (scheme.lower() == "bearer" and _same(bearer.strip(), token)) or _same(request.cookies.get(name, ""), value)


def _signed_in(request: web.Request, offered: str) -> web.Response:
    """Trades the token for a cookie, and takes it out of the address bar."""
    token = request.app[SERVICES].admin_token
    if not _same(offered, token):
        raise _refusal("That is not the admin token.")
    response = web.Response(status=303, headers={"location": str(request.rel_url.without_query_params("token"))})
    is_https = request.secure or request.headers.get("x-forwarded-proto") == "https"
    # Lax, or a link from a ticket or a chat would arrive signed out. No route that takes the cookie changes the log.
    response.set_cookie(*_cookie(token), path="/ctxfold", httponly=True, samesite="Lax", secure=is_https)
    return response


def _cookie(token: str) -> tuple[str, str]:
    """A host's ports share their cookies, so each token has a cookie name of its own."""
    name, value = (hmac.new(token.encode(), purpose, sha256).hexdigest() for purpose in (b"name", b"value"))
    return f"ctxfold_{name[:4]}", value


def _same(offered: str, secret: str) -> bool:
    """Compares hashes, so that the time taken does not give away the secret's length either."""
    return hmac.compare_digest(*(sha256(text.encode(errors="replace")).digest() for text in (offered, secret)))


def _refusal(message: str) -> ApiError:
    return ApiError(401, "invalid_admin_token", message, {"www-authenticate": 'Bearer realm="ctxfold"'})
