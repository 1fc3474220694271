"""The `ctxfold` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import os
import sys

import click

from ctxfold.proxy.cli import audit, log, operate, serving, stats

_COMMANDS = (
    serving.serve,
    serving.check,
    log.log,
    audit.demo,
    audit.explain,
    audit.replay,
    audit.eval_,
    stats.stats,
    operate.verify,
    operate.forget,
)


@click.group(commands=_COMMANDS)
def ctxfold() -> None:
    """An OpenAI-compatible proxy that folds long conversations into a token budget and logs every prompt."""


def main() -> None:
    # ctxfold's matrices are tiny, and idle BLAS threads spin on the cores that requests need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        ctxfold(prog_name="ctxfold")
    except Exception as error:
        from ctxfold.proxy.common.terminal import explain_failure

        sys.exit(explain_failure(error))
