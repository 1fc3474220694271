"""`serve` and `check`."""

from typing import Annotated

import typer

from ctxfold.proxy.cli.options import AsJson, Budget, ConfigFile, Db, PolicyName, UpstreamUrl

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
    from ctxfold.proxy.config.settings import load_config
    from ctxfold.proxy.hosting import process

    process.serve(
        load_config(
            config, upstream=upstream, host=host, port=port, db=db, policy=policy, budget=budget, workers=workers
        )
    )


@app.command()
def check(
    config: ConfigFile = None,
    upstream: UpstreamUrl = None,
    db: Db = None,
    policy: PolicyName = None,
    budget: Budget = None,
    as_json: AsJson = False,
) -> None:
    """Validate the configuration and policies, and try the database, upstreams, summariser and embeddings."""
    import asyncio

    from ctxfold.policies.settings.schema import SettingsError
    from ctxfold.proxy.common.terminal import print_json, say
    from ctxfold.proxy.config.settings import load_config
    from ctxfold.proxy.hosting.check import Result, check_all

    try:
        loaded = load_config(config, upstream=upstream, db=db, policy=policy, budget=budget)
    except SettingsError as error:
        results = [Result("configuration", False, str(error))]
    else:
        results = [Result("configuration", True, f"{config} is valid" if config else "no file; using the defaults")]
        results += asyncio.run(check_all(loaded))
    passed = all(result.ok for result in results)
    if as_json:
        print_json({"ok": passed, "checks": [result._asdict() for result in results]})
    else:
        for subject, ok, detail in results:
            say(f"{'ok' if ok else 'FAILED':<8}{subject}: {detail}")
    raise typer.Exit(not passed)
