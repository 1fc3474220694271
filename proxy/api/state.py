"""A session's business state."""

from collections.abc import Callable
from typing import Any

from aiohttp import web
from blake3 import blake3

from ctxfold.policies.text.json import parse
from ctxfold.proxy.api.common import SESSION, SessionRequest, answer, read_json_object
from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.context.sessions import business_of, with_state
from ctxfold.storage.sessions import Document, Session

routes = web.RouteTableDef()


@routes.get(f"{SESSION}/state")
async def get_state(request: web.Request) -> web.Response:
    api = SessionRequest(request)
    return _answer((await api.sessions.read(api.scope)).document)


@routes.put(f"{SESSION}/state")
async def put_state(request: web.Request) -> web.Response:
    api, values = SessionRequest(request), await read_json_object(request)
    return await _update(request, api, lambda _: values)


@routes.patch(f"{SESSION}/state")
async def patch_state(request: web.Request) -> web.Response:
    api, patch = SessionRequest(request), await read_json_object(request)
    return await _update(request, api, lambda values: merge_patch(values, patch))


def merge_patch(target: object, patch: dict[str, Any]) -> dict[str, Any]:
    """RFC 7396."""
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merge_patch(result.get(key), value) if isinstance(value, dict) else value
    return result


async def _update(
    request: web.Request, api: SessionRequest, change: Callable[[dict[str, Any]], dict[str, Any]]
) -> web.Response:
    def edit(session: Session) -> Document:
        _check_preconditions(request, session.document)
        return with_state(session.document, business_of(change(_values(session.document)), session.turn))

    return _answer((await api.change(edit)).document)


def _check_preconditions(request: web.Request, document: Document) -> None:
    current, is_set = _etag(document), document.business is not None
    wanted = [tag.strip().removeprefix("W/").strip('"') for tag in request.headers.get("if-match", current).split(",")]
    only_if_new = request.headers.get("if-none-match", "").strip() == "*"
    if not (current in wanted or ("*" in wanted and is_set)) or (only_if_new and is_set):
        message = "The state has changed since it was read. Read it again, and send its new ETag in If-Match."
        raise ApiError(412, "stale_etag", message, {"etag": f'"{current}"'})


def _values(document: Document) -> dict[str, Any]:
    values: dict[str, Any] = parse(document.business.text.encode()) if document.business else {}
    return values


def _etag(document: Document) -> str:
    """The version alone would repeat after a session is erased and made again."""
    text = document.business.text if document.business else ""
    return f"{document.state_version}-{blake3(text.encode()).hexdigest(6)}"


def _answer(document: Document) -> web.Response:
    return answer(_values(document), headers={"etag": f'"{_etag(document)}"'})
