"""`ctxfold stats`."""

from typing import Annotated

import typer

from ctxfold.proxy.cli.options import AsJson, ConfigFile, Db, Session, Since, Tenant, with_log

app = typer.Typer()


@app.command()
def stats(
    since: Since = None,
    tenant: Tenant = None,
    session: Session = None,
    sample: Annotated[
        int, typer.Option(min=0, metavar="N", help="How many sessions to read whole, for the figures on memory.")
    ] = 20,
    config: ConfigFile = None,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Show tokens and money saved, the health of memory, and sessions that need a look."""
    from ctxfold.proxy.common.terminal import print_json
    from ctxfold.proxy.stats.printing import print_report
    from ctxfold.proxy.stats.report import build_report
    from ctxfold.storage.records import Filter

    only = Filter(tenant=tenant, session=session, since=since)
    report = with_log(config, db, lambda database, settings: build_report(database, settings, only, sample))
    (print_json if as_json else print_report)(report)
