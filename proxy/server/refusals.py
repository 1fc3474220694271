"""Logging the requests that ctxfold itself refused, without their bodies."""

import hashlib
import time
from contextlib import suppress
from typing import cast

from aiohttp import web

from ctxfold.policies import ENGINE_VERSION
from ctxfold.policies.formats.envelope import Envelope
from ctxfold.policies.formats.format import Format
from ctxfold.policies.formats.usage import Usage
from ctxfold.policies.settings.policy import preset
from ctxfold.policies.text.json import printable
from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.context.entries import new_request_id, outcome
from ctxfold.proxy.server.services import SERVICES
from ctxfold.storage.database import StorageError, storable
from ctxfold.storage.manifest import Manifest, add_body
from ctxfold.storage.pieces import Bundle, Chain
from ctxfold.storage.rows import NewRow
from ctxfold.storage.states import LABEL_PREFIX, Scope
from ctxfold.storage.writer import Entry

# What is known of a request so far.
SCOPE, MODEL = web.RequestKey("scope", Scope), web.RequestKey("model", str)

_NO_TENANT = "unknown"
_FIGURES = ("turn", "step", "tokens_in", "tokens_sent", "tokens_fixed", "reused_in", "reused_sent", "plan_ms")


async def log_refusal(request: web.Request, format: Format, error: ApiError) -> None:
    """Anyone can be refused, so past a rate these are only counted in the metrics."""
    services, scope = request.app[SERVICES], request.get(SCOPE) or Scope(_NO_TENANT, None, None)
    if not services.refusals.take():
        return
    request_id, bundle, cause = new_request_id(), Bundle(), storable(printable(str(error))[:500])
    body = add_body(bundle, Envelope(b"", (b",",), b""), [], hashlib.sha256().digest())
    policy = bundle.add(preset("passthrough").text)
    manifest = Manifest(request_id, ENGINE_VERSION, error.code, Chain(), body, None, None, body.sha256, policy)
    names = {"id": request_id, "tenant": scope.tenant, "user": scope.user, "model": storable(request.get(MODEL, ""))}
    row = {
        **names,
        **dict.fromkeys(_FIGURES, 0),
        **dict.fromkeys(("kind", "action"), "refused"),
        **dict.fromkeys(("budget", "window")),
        "session": scope.session or LABEL_PREFIX + "refused",
        "at": time.time(),
        "format": format.name,
        "policy": "",
        "attempt": 1,
        "preview": "",
        "leaf": b"",
        "manifest": manifest.add_to(bundle),
    }
    entry = Entry(services.writer.epoch, cast(NewRow, row), bundle)
    with suppress(StorageError):
        await services.writer.commit(entry)
        services.writer.finish_soon(lambda: outcome(entry, error.status, cause, None, Usage(), (None, 0)))
        error.headers["x-ctxfold-request-id"] = request_id
