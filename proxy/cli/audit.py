"""`demo`, `explain`, `replay` and `eval`."""

from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def demo(
    db: Annotated[
        str | None, typer.Option(metavar="PATH|URL", help="Keep the demo's log in this new database.")
    ] = None,
) -> None:
    """Play long conversations through the proxy against a scripted upstream. Needs no key and no network."""
    import asyncio
    import tempfile

    from proxy.demo.show import run_demo
    from proxy.logs import configure_logging

    configure_logging(quiet=True)
    with tempfile.TemporaryDirectory(prefix="ctxfold-demo-") as folder:
        asyncio.run(run_demo(db or f"{folder}/demo.db", is_kept=bool(db)))
