"""The geometry of the inspector's charts, in percent of the plot, so that they fit any width."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from ctxfold.policies.explain.provenance import MessageFate, Part
from ctxfold.policies.planning.budget import CACHE_MINIMUM
from ctxfold.storage.rows import Row

_MOST_TURN_LABELS = 6
_MOST_TARGETS = 10
# Layers that share a colour and a name.
_FAMILIES = {
    "tools": "instructions",
    "scene": "recall",
    "loaded": "rule",
    "plan": "calls",
    **dict.fromkeys(("typed", "names"), "fact"),
    **dict.fromkeys(("goal", "done", "open", "detail"), "summary"),  # engine 1's
}


class Point(NamedTuple):
    row: Row
    x: float
    history: float
    prompt: float
    cache: Literal["hit", "cacheable", ""]


class Target(NamedTuple):
    """A stretch that is wide enough to hit. It opens its last fold, or else its last request."""

    x: float
    width: float
    row: Row
    ids: list[str]


class Chart(NamedTuple):
    points: list[Point]
    targets: list[Target]
    token_ticks: list[tuple[float, int]]
    turn_ticks: list[tuple[float, int]]
    budget: float | None

    def line(self, series: Literal["history", "prompt"]) -> str:
        return " ".join(f"{point.x},{getattr(point, series)}" for point in self.points)

    def area(self, series: Literal["history", "prompt"]) -> str:
        return f"{self.points[0].x},100 {self.line(series)} {self.points[-1].x},100"


class Slice(NamedTuple):
    family: str
    tokens: int
    x: float
    width: float


def family(layer: str) -> str:
    return _FAMILIES.get(layer, layer)


def chart_of(rows: Sequence[Row]) -> Chart | None:
    """History against prompt, for chat requests in the order they came."""
    if not rows:
        return None
    largest = max(max(row["tokens_in"], row["tokens_sent"], 1) for row in rows)
    tick = _round_step(largest / 4)
    ticks = range(0, largest + tick, tick)
    step, budget = 100 / len(rows), rows[-1]["budget"]

    def height(tokens: int) -> float:
        return round(100 - 100 * tokens / ticks[-1], 2)

    points = [
        Point(row, round((at + 0.5) * step, 3), height(row["tokens_in"]), height(row["tokens_sent"]), _cache_use(row))
        for at, row in enumerate(rows)
    ]
    every = _round_step(len(rows) / _MOST_TURN_LABELS)
    labelled = points[every - 1 :: every]
    # A tool loop is many requests in one turn.
    turns = [(next(same).x, turn) for turn, same in groupby(labelled, lambda point: point.row["turn"])]
    shown_budget = height(budget) if budget and budget <= ticks[-1] else None
    edges = sorted({len(rows) * part // _MOST_TARGETS for part in range(_MOST_TARGETS + 1)})
    stretches = ((start, rows[start:end]) for start, end in pairwise(edges))
    targets = [
        Target(
            round(at * step, 3), round(len(some) * step, 3), max(some, key=_by_interest), [row["id"] for row in some]
        )
        for at, some in stretches
    ]
    return Chart(points, targets, [(height(tokens), tokens) for tokens in ticks], turns, shown_budget)


def composition(parts: Iterable[Part | MessageFate], by: Literal["layer", "fate"]) -> list[Slice]:
    """A prompt's tokens by layer, or a history's by fate, laid end to end."""
    tokens: Counter[str] = Counter()
    for part in parts:
        tokens[family(getattr(part, by))] += part.tokens
    slices, x = [], 0.0
    for name, count in sorted((+tokens).items(), key=lambda entry: entry[0] == "frame"):
        width = 100 * count / (+tokens).total()
        slices.append(Slice(name, count, round(x, 2), round(width, 2)))
        x += width
    return slices


def _by_interest(row: Row) -> tuple[bool, int]:
    return row["action"] == "folded", row["seq"]


def _cache_use(row: Row) -> Literal["hit", "cacheable", ""]:
    """A hit is what the upstream reported. Where it reports nothing, the log can only say that it could have been."""
    if row["cached_tokens"] is not None:
        return "hit" if row["cached_tokens"] else ""
    return "cacheable" if row["reused_sent"] >= CACHE_MINIMUM else ""


def _round_step(least: float) -> int:
    power: int = 10 ** max(0, math.floor(math.log10(least)))
    return next(factor * power for factor in (1, 2, 3, 4, 5, 10) if factor * power >= least)
