"""`verify` and `forget`."""

import math
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ctxfold.proxy.cli import options
from ctxfold.proxy.cli.options import with_log

if TYPE_CHECKING:
    from ctxfold.proxy.config.settings import Config
    from ctxfold.storage.database import Database
    from ctxfold.storage.targets import Target

_SCRUB_SECONDS = 8


@click.command()
@options.on_the_log
def verify(config: Path | None, db: str | None, as_json: bool) -> None:
    """Rebuild every logged prompt against its hash, and name any damaged record."""
    from ctxfold.proxy.common.terminal import print_json, progress, say
    from ctxfold.storage.pieces import Damaged
    from ctxfold.storage.records import Filter, Record, count_requests, each_record
    from ctxfold.storage.rows import Row

    report: dict[str, Any] = {"intact": 0, "erased": [], "damaged": []}

    async def run(database: "Database", _: "Config") -> None:
        with progress("Verifying", await database.read(count_requests, Filter())) as advance:

            def check(row: Row, record: Record | Damaged) -> None:
                if isinstance(record, Damaged):
                    report["damaged"].append({"id": row["id"], "cause": str(record)})
                elif record.manifest.erased:
                    report["erased"].append(row["id"])
                else:
                    report["intact"] += 1
                advance(1)

            await database.read(each_record, Filter(), check)

    with_log(config, db, run)
    if as_json:
        print_json(report)
    else:
        for damage in report["damaged"]:
            say(f"{damage['id']} is damaged: {damage['cause']}")
        say(f"{report['intact']:,} intact, {len(report['erased']):,} erased, {len(report['damaged']):,} damaged")
    sys.exit(bool(report["damaged"]))


@click.command()
@click.option("--request", metavar="ID", help="One request.")
@click.option("--session", metavar="ID", help="A session, with its state and facts.")
@click.option("--user", metavar="ID", help="A user, with their sessions and profile.")
@click.option("--older-than", type=click.FloatRange(0), metavar="DAYS", help="Everything older.")
@click.option("--derived", is_flag=True, help="Drop only folds, notes and summaries; keep the log.")
@options.tenant
@click.option("--yes", is_flag=True, help="Do not ask.")
@options.on_the_log
def forget(
    request: str | None,
    session: str | None,
    user: str | None,
    older_than: float | None,
    derived: bool,
    tenant: str | None,
    yes: bool,
    config: Path | None,
    db: str | None,
    as_json: bool,
) -> None:
    """Erase records, and all that was derived from them, from the database's files. Safe while serving."""
    from ctxfold.proxy.common.terminal import print_json, say
    from ctxfold.storage import erasure
    from ctxfold.storage.records import NotFound
    from ctxfold.storage.targets import measure

    if tenant == "":
        raise click.BadParameter("--tenant needs a name")
    if older_than is not None and math.isnan(older_than):  # the range check lets it through
        raise click.BadParameter("--older-than takes a number of days")
    cutoff = None if older_than is None else time.time() - older_than * 86400
    chosen = _target({"request": request, "session": session, "user": user, "before": cutoff}, tenant, derived)

    async def run(database: "Database", _: "Config") -> dict[str, int]:
        was_unfinished = not derived and await erasure.resume(database)
        target, extent = await database.read(measure, chosen)
        if not any(extent) and was_unfinished:
            _check_scrubbed(await erasure.scrub_if_owed(database, _SCRUB_SECONDS))
            return extent._asdict()
        if not any(extent) and target.kind in ("request", "session", "user"):
            raise NotFound(f"no {target.kind} has the id {target.value!r}")
        if derived:
            return {"states": await database.write(erasure.drop_derived, target)}
        if not yes:
            if not sys.stdin.isatty():
                raise click.BadParameter(f"this would erase {extent.requests:,} requests for good; add --yes")
            click.confirm(f"Erase {extent.requests:,} requests and {extent.sessions:,} sessions for good?", abort=True)
        _check_scrubbed(await erasure.erase(database, target, _SCRUB_SECONDS))
        return extent._asdict()

    counts = with_log(config, db, run)
    if as_json:
        print_json(counts)
    else:
        say(f"{'Dropped' if derived else 'Erased'} {' and '.join(f'{n:,} {name}' for name, n in counts.items())}.")


def _check_scrubbed(is_scrubbed: bool) -> None:
    from ctxfold.storage.database import StorageError

    if not is_scrubbed:
        raise StorageError(
            "the records are erased, but the files hold their text while another process is reading the database. "
            "A running server removes it as soon as it can; so does this command, run again"
        )


def _target(given: dict[Any, str | float | None], tenant: str | None, derived: bool) -> "Target":
    from ctxfold.storage.states import LABEL_PREFIX
    from ctxfold.storage.targets import Target

    targets = [Target(kind, value, tenant) for kind, value in given.items() if value is not None]
    if len(targets) > 1 or not (targets or derived):
        raise click.BadParameter("give one of --request, --session, --user and --older-than")
    if str(given["session"]).startswith(LABEL_PREFIX):
        raise click.BadParameter("that is a display label, not a session id; erase its requests with --request")
    return targets[0] if targets else Target("all", tenant=tenant)
