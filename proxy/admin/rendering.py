"""From a template to a response. Whatever came from the log is escaped, and its control characters are spelt out."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from aiohttp import web

from ctxfold.policies import ENGINE_VERSION
from ctxfold.policies.explain.explanation import line_part
from ctxfold.policies.upgrades import heading
from ctxfold.proxy.admin import chart, panes
from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.common.offload import offload
from ctxfold.proxy.costs.spend import basis_in_words

if TYPE_CHECKING:
    from jinja2 import Environment

ROOT = "/ctxfold/ui/"


async def page(template: str, query: Mapping[str, str], **values: Any) -> web.Response:
    """`query` is that of the page's own address, which its links to other pages of a list keep."""

    def render() -> bytes:
        return _environment().get_template(f"{template}.html").render(values, query=dict(query)).encode()

    return web.Response(body=await offload(render), content_type="text/html", charset="utf-8")


async def error_page(error: ApiError, token_place: str = "") -> web.Response:
    response = await page("error", {}, status=error.status, message=str(error), token_place=token_place)
    response.set_status(error.status)
    response.headers.update(error.headers)
    return response


async def stylesheet(request: web.Request) -> web.Response:
    return web.Response(body=(files(__package__) / "style.css").read_bytes(), content_type="text/css")


def url(path: str, *kept: Mapping[str, object], **changed: object) -> str:
    """An address in the inspector. A parameter that is None or empty is left out."""
    merged = {name: value for mapping in (*kept, changed) for name, value in mapping.items()}
    query = urlencode({name: value for name, value in merged.items() if value not in (None, "")}, errors="replace")
    return f"{ROOT}{path}?{query}" if query else ROOT + path


def redirect(location: str) -> web.Response:
    return web.Response(status=303, headers={"location": location})


def short_id(name: str) -> str:
    """Ids that are made by a program often differ only at their end."""
    return name if len(name) <= 30 else f"{name[:12]}…{name[-17:]}"


def amount(money: float | None) -> str:
    return "–" if money is None else f"{money:,.2f}" if abs(money) >= 0.1 else f"{money:.4f}"


def compact(tokens: int) -> str:
    return f"{tokens / 1e6:g}M" if tokens >= 1e6 else f"{tokens / 1e3:g}k" if tokens >= 1000 else str(tokens)


@cache
def _environment() -> "Environment":
    # Imported at the first page, which keeps them off the server's start.
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from ctxfold.proxy.common.terminal import inert, moment

    def shown(value: object) -> object:
        return "" if value is None else inert(value.replace("\r\n", "\n")) if type(value) is str else value

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "n": "{:,.0f}".format,
        "moment": moment,
        "compact": compact,
        "family": chart.family,
        "short_id": short_id,
        "amount": amount,
    }
    helpers = (url, heading, chart.composition, panes.excerpt, panes.by_block, basis_in_words, line_part)
    environment.globals |= {helper.__name__: helper for helper in helpers} | {"ENGINE_VERSION": ENGINE_VERSION}
    return environment
