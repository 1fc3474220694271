"""`serve`, `check` and `demo`."""

from typing import Annotated

import typer

from proxy.cli.options import Budget, ConfigFile, Db, PolicyName, UpstreamUrl

app = typer.Typer()


@app.command()
def serve(
    config: ConfigFile = None,
    upstream: UpstreamUrl = None,
    host: Annotated[str | None, typer.Option(metavar="ADDRESS", help="[default: 127.0.0.1]")] = None,
    port: Annotated[int | None, typer.Option(metavar="NUMBER", help="[default: 8787]")] = None,
    db: Db = None,
    policy: PolicyName = None,
    budget: Budget = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Processes. [default: 1]")] = None,
) -> None:
    """Run the proxy."""
    from proxy.config.settings import load_config
    from proxy.server import process

    process.serve(
        load_config(
            config, upstream=upstream, host=host, port=port, db=db, policy=policy, budget=budget, workers=workers
        )
    )
