"""What `replay`, `eval` and `stats` print alike."""

from collections.abc import Sequence
from typing import Any

from ctxfold.proxy.common.terminal import print_table, say, shortened

_MOST_MISSES = 10


def print_misses(results: Sequence[dict[str, Any]]) -> None:
    rows = [
        (label(result), miss["request"], miss["source_turn"], shortened(miss["value"], 60))
        for result in results
        for miss in result["misses"][:_MOST_MISSES]
    ]
    if rows:
        say("\nValues that a reply took from earlier in its history, and that the prompt lacked:\n")
        print_table(("policy", "request", "source turn", "value"), rows)
    if any(len(result["misses"]) > _MOST_MISSES for result in results):
        say(f"The first {_MOST_MISSES} of each are shown; --json has them all.")


def label(result: dict[str, Any]) -> str:
    return f"{result['policy']} at {result['budget']:,}" if result.get("budget") else str(result["policy"])


def money(amount: float | None) -> str:
    return "" if amount is None else f"{amount:,.4f}"
