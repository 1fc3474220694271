"""`log list`, `log show`, `log export` and `log copy`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from ctxfold.proxy.cli.options import (
    AsJson,
    ConfigFile,
    Db,
    Model,
    RequestId,
    Session,
    Since,
    Tenant,
    User,
    check_filter,
    with_log,
)

if TYPE_CHECKING:
    from ctxfold.proxy.config.settings import Config
    from ctxfold.storage.database import Database
    from ctxfold.storage.records import Record
    from ctxfold.storage.rows import Row

app = typer.Typer(help="Read the log of prompts.", no_args_is_help=True)


@app.command("list")
def list_(
    limit: Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="How many of the newest.")] = 20,
    sample: Annotated[
        int | None, typer.Option(min=1, max=10**9, metavar="N", help="Draw N at random, for review.")
    ] = None,
    session: Session = None,
    user: User = None,
    model: Model = None,
    since: Since = None,
    tenant: Tenant = None,
    config: ConfigFile = None,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """List requests, newest first."""
    from ctxfold.proxy.common.terminal import moment, print_json, print_table, shortened
    from ctxfold.storage.records import Filter, list_requests
    from ctxfold.storage.rows import columns

    async def read(database: "Database", _: "Config") -> list["Row"]:
        only = Filter(tenant, session, user, model, since=since)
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


@app.command()
def show(
    request_id: RequestId,
    raw: Annotated[bool, typer.Option("--raw", help="Write exactly the body sent.")] = False,
    original: Annotated[bool, typer.Option("--original", help="Write exactly the body received.")] = False,
    config: ConfigFile = None,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Show one request: the prompt sent, the reply, usage and timings."""
    from ctxfold.proxy.audit.documents import as_document
    from ctxfold.proxy.common.terminal import inert, print_json
    from ctxfold.storage.records import NotFound, read_record

    if raw + original + as_json > 1:
        raise typer.BadParameter("choose one of --raw, --original and --json")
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


@app.command()
def export(
    session: Session = None,
    user: User = None,
    model: Model = None,
    since: Since = None,
    tenant: Tenant = None,
    case: Annotated[bool, typer.Option("--case", help="Write --session as a case for `ctxfold eval`.")] = False,
    config: ConfigFile = None,
    db: Db = None,
    as_json: Annotated[bool, typer.Option("--json", help="Accepted for symmetry: the output is always JSON.")] = False,
) -> None:
    """Write requests as JSON Lines, oldest first."""
    from ctxfold.proxy.cli.exporting import export_case, export_requests
    from ctxfold.storage.records import Filter

    if case and not session:
        raise typer.BadParameter("--case needs --session")
    write, only = export_case if case else export_requests, Filter(tenant, session, user, model, since=since)
    raise typer.Exit(with_log(config, db, lambda database, _: write(database, only)))


@app.command()
def copy(
    target: Annotated[str, typer.Argument(metavar="URL", help="An empty database, such as postgresql://host/ctxfold.")],
    config: ConfigFile = None,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Copy the whole log, with sessions and profiles, into another database."""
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
