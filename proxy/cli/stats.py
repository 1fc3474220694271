"""`ctxfold stats`."""

from pathlib import Path

import click

from ctxfold.proxy.cli import options
from ctxfold.proxy.cli.options import with_log


@click.command()
@options.since
@options.tenant
@options.session
@click.option(
    "--sample",
    type=click.IntRange(0),
    default=20,
    show_default=True,
    metavar="N",
    help="How many sessions to read whole, for the figures on memory.",
)
@options.on_the_log
def stats(
    since: float | None,
    tenant: str | None,
    session: str | None,
    sample: int,
    config: Path | None,
    db: str | None,
    as_json: bool,
) -> None:
    """Show tokens and money saved, the health of memory, and sessions that need a look."""
    from ctxfold.proxy.common.terminal import print_json
    from ctxfold.proxy.stats.printing import print_report
    from ctxfold.proxy.stats.report import build_report
    from ctxfold.storage.records import Filter

    only = Filter(tenant=tenant, session=session, since=since)
    report = with_log(config, db, lambda database, settings: build_report(database, settings, only, sample))
    (print_json if as_json else print_report)(report)
