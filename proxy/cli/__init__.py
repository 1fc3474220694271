"""The `ctxfold` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import os
import sys

import typer

from ctxfold.proxy.cli import audit, log, operate, serving, stats

app = typer.Typer(
    help="An OpenAI-compatible proxy that folds long conversations into a token budget and logs every prompt.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(serving.app)
app.add_typer(log.app, name="log")
app.add_typer(audit.app)
app.add_typer(stats.app)
app.add_typer(operate.app)


def main() -> None:
    # ctxfold's matrices are tiny, and idle BLAS threads spin on the cores that requests need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app(prog_name="ctxfold")
    except Exception as error:
        from ctxfold.proxy.common.terminal import explain_failure

        sys.exit(explain_failure(error))
