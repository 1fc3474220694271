"""`python -m benchmarks [NAME ...]` prints each figure. Linux only; run it on an idle machine."""

import argparse
import asyncio
import tempfile
from pathlib import Path

from benchmarks import commands, large_log, latency, limits, resources
from ctxfold.proxy.common.logs import configure_logging

SUITES = {
    "latency": latency.measure,
    "resources": resources.measure,
    "commands": commands.measure,
    "large-log": large_log.measure,
    "limits": limits.measure,
    "erasure": limits.measure_erasure,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(SUITES)}")
    names = parser.parse_args().names or list(SUITES)
    if unknown := set(names) - SUITES.keys():
        parser.error(f"unknown benchmark: {', '.join(sorted(unknown))}")
    configure_logging(quiet=True)
    for name in names:
        # Beside the checkout, because /tmp is often in memory, where a commit costs nothing.
        with tempfile.TemporaryDirectory(prefix="benchmark-", dir=".") as folder:
            print(f"\n{name} (ms, unless the name says otherwise)")
            for label, value in asyncio.run(SUITES[name](Path(folder).resolve())).items():
                print(f"  {label:<56}{value:>10,.2f}", flush=True)


main()
