"""Options that several commands share."""

import re
import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

if TYPE_CHECKING:
    from ctxfold.proxy.config.settings import Config
    from ctxfold.storage.database import Database
    from ctxfold.storage.records import Filter

T = TypeVar("T")

ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", envvar="CTXFOLD_CONFIG", help="The configuration file.")
]
Db = Annotated[
    str | None,
    typer.Option(
        metavar="PATH|URL", envvar="CTXFOLD_DB", help="SQLite file or postgresql:// URL. [default: ctxfold.db]"
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
UpstreamUrl = Annotated[
    str | None, typer.Option("--upstream", metavar="URL", help="Base URL. [default: https://api.openai.com/v1]")
]
PolicyName = Annotated[str | None, typer.Option("--policy", metavar="NAME|FILE", help="A preset or a policy file.")]
Budget = Annotated[int | None, typer.Option(metavar="TOKENS", help="The size of the whole prompt.")]
RequestId = Annotated[str, typer.Argument(metavar="ID", help="A request id, or 'last'.")]
Tenant = Annotated[str | None, typer.Option(metavar="NAME", help="Only this tenant.")]
Session = Annotated[str | None, typer.Option(metavar="ID", help="Only this session.")]
User = Annotated[str | None, typer.Option(metavar="ID", help="Only this user.")]
Model = Annotated[str | None, typer.Option(metavar="NAME", help="Only this model.")]


def _moment(text: str) -> float:
    if span := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text):
        return time.time() - float(span[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}[span[2]]
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        raise typer.BadParameter("give a span such as 30m, 12h or 7d, or a date such as 2027-01-31") from None


Since = Annotated[
    float | None, typer.Option(metavar="WHEN", parser=_moment, help="From 30m, 12h or 7d ago, or a date.")
]


def with_log(config_file: Path | None, db: str | None, work: Callable[["Database", "Config"], Awaitable[T]]) -> T:
    """Runs `work` on the existing log that the options name."""
    import asyncio

    from ctxfold.proxy.config.settings import load_config
    from ctxfold.storage.opening import open_database

    async def run() -> T:
        config = load_config(config_file, db=db)
        async with open_database(config.db) as database:
            return await work(database, config)

    return asyncio.run(run())


async def check_filter(database: "Database", only: "Filter") -> None:
    """A mistyped session must not look like one with nothing to show, nor two tenants' sessions like one."""
    from ctxfold.storage.records import Filter, NotFound, check_one_tenant, list_requests

    await database.read(check_one_tenant, only)
    if only.session and not await database.read(list_requests, Filter(only.tenant, only.session), 1):
        raise NotFound(f"no session has the id {only.session!r}")
