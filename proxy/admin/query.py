"""Reading a query string."""

import math
from datetime import UTC, datetime

from aiohttp import web

from ctxfold.policies.settings.schema import nearest
from ctxfold.policies.text.json import printable
from ctxfold.proxy.common.errors import ApiError
from ctxfold.storage.search import EXACT, Search

_LONGEST_VALUE = 1000
_LARGEST_NUMBER = 10**15
_KNOWN = ("q", *EXACT, "failed", "since", "before", "limit")


def text(request: web.Request, name: str) -> str:
    value = request.query.get(name, "")
    if len(value) > _LONGEST_VALUE:
        raise _invalid(f"{name} is longer than {_LONGEST_VALUE} characters")
    return printable(value)


def number(request: web.Request, name: str, least: int = 0, most: int = _LARGEST_NUMBER) -> int | None:
    if not (value := text(request, name)):
        return None
    if not (value.isdecimal() and least <= int(value) <= most):
        raise _invalid(f"{name} must be a whole number from {least} to {most}")
    return int(value)


def search(request: web.Request) -> Search:
    """A misspelt filter is refused, since ignoring it would answer with other people's requests."""
    for name in request.query.keys() - set(_KNOWN):
        raise _invalid(f"Unknown parameter {name[:40]!r}; {nearest(name[:40], list(_KNOWN))}")
    if (failed := text(request, "failed")) not in ("", "true", "false"):
        raise _invalid("failed must be true or false")
    exact = {name: text(request, name) for name in EXACT}
    return Search(text(request, "q").strip(), **exact, failed=failed == "true", since=_moment(text(request, "since")))


def _moment(value: str) -> float | None:
    if not value:
        return None
    try:
        if value.replace(".", "", 1).isdecimal() and math.isfinite(float(value)):
            return float(value)
        moment = datetime.fromisoformat(value)
    except ValueError:
        raise _invalid("since must be Unix seconds, or a time such as 2027-01-31T09:00:00Z") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _invalid(message: str) -> ApiError:
    return ApiError(400, "invalid_request", message.rstrip(".") + "." * (not message.endswith("?")))
