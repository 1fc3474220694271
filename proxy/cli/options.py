"""Options that several commands share."""

import re
import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

if TYPE_CHECKING:
    from ctxfold.proxy.config.settings import Config
    from ctxfold.storage.database import Database
    from ctxfold.storage.records import Filter

T = TypeVar("T")
Command = TypeVar("Command", bound=Callable[..., None])


def _moment(text: str) -> float:
    if span := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text):
        return time.time() - float(span[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}[span[2]]
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        raise click.BadParameter("give a span such as 30m, 12h or 7d, or a date such as 2027-01-31") from None


config = click.option(
    "--config", type=Path, metavar="FILE", envvar="CTXFOLD_CONFIG", show_envvar=True, help="The configuration file."
)
db = click.option(
    "--db",
    metavar="PATH|URL",
    envvar="CTXFOLD_DB",
    show_envvar=True,
    help="SQLite file or postgresql:// URL. [default: ctxfold.db]",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
upstream = click.option("--upstream", metavar="URL", help="Base URL. [default: https://api.openai.com/v1]")
policy = click.option("--policy", metavar="NAME|FILE", help="A preset or a policy file.")
budget = click.option("--budget", type=int, metavar="TOKENS", help="The size of the whole prompt.")
request_id = click.argument("request_id", metavar="ID")
tenant = click.option("--tenant", metavar="NAME", help="Only this tenant.")
session = click.option("--session", metavar="ID", help="Only this session.")
user = click.option("--user", metavar="ID", help="Only this user.")
model = click.option("--model", metavar="NAME", help="Only this model.")
since = click.option("--since", type=_moment, metavar="WHEN", help="From 30m, 12h or 7d ago, or a date.")


def on_the_log(command: Command) -> Command:
    """The options of every command that reads the log."""
    return config(db(as_json(command)))


def with_log(config_file: Path | None, location: str | None, work: Callable[["Database", "Config"], Awaitable[T]]) -> T:
    """Runs `work` on the existing log that the options name."""
    import asyncio

    from ctxfold.proxy.config.settings import load_config
    from ctxfold.storage.opening import open_database

    async def run() -> T:
        settings = load_config(config_file, db=location)
        async with open_database(settings.db) as database:
            return await work(database, settings)

    return asyncio.run(run())


async def check_filter(database: "Database", only: "Filter") -> None:
    """A mistyped session must not look like one with nothing to show, nor two tenants' sessions like one."""
    from ctxfold.storage.records import Filter, NotFound, check_one_tenant, list_requests

    await database.read(check_one_tenant, only)
    if only.session and not await database.read(list_requests, Filter(only.tenant, only.session), 1):
        raise NotFound(f"no session has the id {only.session!r}")
