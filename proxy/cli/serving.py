"""`serve` and `check`."""

import sys
from pathlib import Path
from typing import Any

import click

from ctxfold.proxy.cli import options


@click.command()
@options.config
@options.upstream
@click.option("--host", metavar="ADDRESS", help="[default: 127.0.0.1]")
@click.option("--port", type=int, metavar="NUMBER", help="[default: 8787]")
@options.db
@options.policy
@options.budget
@click.option("--workers", type=int, metavar="N", help="Processes. [default: 1]")
def serve(config: Path | None, **flags: Any) -> None:
    """Run the proxy."""
    from ctxfold.proxy.config.settings import load_config
    from ctxfold.proxy.hosting import process

    process.serve(load_config(config, **flags))


@click.command()
@options.config
@options.upstream
@options.db
@options.policy
@options.budget
@options.as_json
def check(config: Path | None, as_json: bool, **flags: Any) -> None:
    """Validate the configuration and policies, and try the database, upstreams, summariser and embeddings."""
    import asyncio

    from ctxfold.policies.settings.schema import SettingsError
    from ctxfold.proxy.common.terminal import print_json, say
    from ctxfold.proxy.config.settings import load_config
    from ctxfold.proxy.hosting.check import Result, check_all

    try:
        loaded = load_config(config, **flags)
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
    sys.exit(not passed)
