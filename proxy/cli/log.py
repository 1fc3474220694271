"""`log list`, `log show`, `log export` and `log copy`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ctxfold.proxy.cli import options
from ctxfold.proxy.cli.options import check_filter, with_log

if TYPE_CHECKING:
    from ctxfold.proxy.config.settings import Config
    from ctxfold.storage.database import Database
    from ctxfold.storage.records import Record
    from ctxfold.storage.rows import Row

_COUNT = click.IntRange(1, 10**9)


@click.group()
def log() -> None:
    """Read the log of prompts."""


@log.command("list")
@click.option("--limit", type=_COUNT, default=20, show_default=True, metavar="N", help="How many of the newest.")
@click.option("--sample", type=_COUNT, metavar="N", help="Draw N at random, for review.")
@options.session
@options.user
@options.model
@options.since
@options.tenant
@options.on_the_log
def list_(limit: int, sample: int | None, config: Path | None, db: str | None, as_json: bool, **filters: Any) -> None:
    """List requests, newest first."""
    from ctxfold.proxy.common.terminal import moment, print_json, print_table, shortened
    from ctxfold.storage.records import Filter, list_requests
    from ctxfold.storage.rows import columns

    async def read(database: "Database", _: "Config") -> list["Row"]:
        only = Filter(**filters)
        await check_filter(database, only)
        return await database.read(list_requests, only, sample or limit, sample=bool(sample))

    rows = with_log(config, db, read)
    if as_json:
        print_json(rows)
        return
    names = ("session", "turn", "model", "action", "tokens_in", "tokens_sent", "status")
    cells = [
        (row["id"], moment(row["at"]), *columns(row, *names).values(), shortened(row["preview"], 48)) for row in rows
    ]
    print_table(("id", "time", "session", "turn", "model", "action", "in", "sent", "status", "newest message"), cells)


@log.command()
@options.request_id
@click.option("--raw", is_flag=True, help="Write exactly the body sent.")
@click.option("--original", is_flag=True, help="Write exactly the body received.")
@options.on_the_log
def show(request_id: str, raw: bool, original: bool, config: Path | None, db: str | None, as_json: bool) -> None:
    """Show one request: the prompt sent, the reply, usage and timings.

    ID is a request id, or 'last'.
    """
    from ctxfold.proxy.audit.documents import as_document
    from ctxfold.proxy.common.terminal import inert, print_json
    from ctxfold.storage.records import NotFound, read_record

    if raw + original + as_json > 1:
        raise click.BadParameter("choose one of --raw, --original and --json")
    record = with_log(config, db, lambda database, _: database.read(read_record, request_id))
    if raw or original:
        body = record.received if original else record.sent
        if record.row["kind"] == "refused":
            raise NotFound("this request was refused, and its body is not kept")
        if body is None:
            raise NotFound(
                "this prompt quoted something that has since been erased; --original shows what was received"
            )
        sys.stdout.buffer.write(inert(body.decode()).encode() if sys.stdout.isatty() else body)
        sys.stdout.buffer.flush()
    elif as_json:
        print_json(as_document(record))
    else:
        _print_record(record)


@log.command()
@options.session
@options.user
@options.model
@options.since
@options.tenant
@click.option("--case", is_flag=True, help="Write --session as a case for `ctxfold eval`.")
@options.config
@options.db
@click.option("--json", is_flag=True, expose_value=False, help="Accepted for symmetry: the output is always JSON.")
def export(case: bool, config: Path | None, db: str | None, **filters: Any) -> None:
    """Write requests as JSON Lines, oldest first."""
    from ctxfold.proxy.cli.exporting import export_case, export_requests
    from ctxfold.storage.records import Filter

    if case and not filters["session"]:
        raise click.BadParameter("--case needs --session")
    write, only = export_case if case else export_requests, Filter(**filters)
    sys.exit(with_log(config, db, lambda database, _: write(database, only)))


@log.command()
@click.argument("target", metavar="URL")
@options.on_the_log
def copy(target: str, config: Path | None, db: str | None, as_json: bool) -> None:
    """Copy the whole log, with sessions and profiles, into another database.

    URL names an empty one, such as postgresql://host/ctxfold.
    """
    from ctxfold.proxy.common.terminal import print_json, progress, say
    from ctxfold.storage.opening import open_database
    from ctxfold.storage.transfer import copy_log

    async def run(source: "Database", _: "Config") -> dict[str, int]:
        async with open_database(target, create=True) as destination:
            with progress("Copying rows") as advance:
                return copy_log(source, destination, advance)

    counts = with_log(config, db, run)
    if as_json:
        print_json(counts)
    else:
        say(f"Copied {counts['requests']:,} requests and {counts['sessions']:,} sessions.")


def _print_record(record: "Record") -> None:
    from textwrap import indent

    from ctxfold.proxy.common.terminal import moment, say, shortened

    def section(heading: str, text: str) -> None:
        say(f"\n{shortened(heading, 80)}\n{indent(text, '    ')}")  # indented, so that no text passes for a heading

    row = {**record.row, "at": moment(record.row["at"]), "reason": record.manifest.reason}
    for name, value in row.items():
        if value is not None and name not in ("seq", "preview"):
            say(f"{name:<19}{shortened(str(value), 500)}")
    if record.sent is None:
        is_erased = record.manifest.erased
        say("\nThe prompt quoted something that has since been erased." if is_erased else "\nNothing was sent.")
    else:
        sent = record.format.read_request(record.sent)
        for role, text in map(record.format.readable, (*sent.system, *map(bytes, sent.conversation))):
            section(f"--- {role}", text)
    if record.reply is not None:
        section("=== reply", record.format.reply_text(record.reply))
    if record.sent:
        say(f"\nWhy each message was kept or folded: ctxfold explain {row['id']}")
