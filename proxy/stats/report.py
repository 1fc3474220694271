"""One pass over the log, and the report that comes of it."""

import random
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ctxfold.proxy.audit.logged import Reader
from ctxfold.proxy.common.occupancy import HEALTHY, occupancy
from ctxfold.proxy.config.settings import Config
from ctxfold.proxy.stats.prices import PriceList
from ctxfold.proxy.stats.sample import judge
from ctxfold.proxy.stats.sessions import Watch
from ctxfold.proxy.stats.spend import Spend, spend_of, was_billed
from ctxfold.storage.database import Database
from ctxfold.storage.pieces import Damaged
from ctxfold.storage.records import Filter, NotFound, read_record
from ctxfold.storage.stats import Figures, each_call

Report = dict[str, Any]

GROUPINGS = ("model", "policy", "day")

_QUARTER_HOUR = 900  # every time zone's midnight falls on one


class Tally:
    def __init__(self, config: Config) -> None:
        self._prices = PriceList(config)
        self.counts: Counter[str] = Counter()
        self.groups: dict[tuple[str, str, str], Spend] = defaultdict(Spend)
        self.sessions: dict[tuple[str, str], Watch] = defaultdict(Watch)
        self.last_folded: dict[tuple[str, str], str] = {}
        self.first_token_ms, self.plan_ms, self.occupancy = array("d"), array("d"), array("d")

    def add(self, call: Figures) -> None:
        session, counts = (call.tenant, call.session), self.counts
        watch = self.sessions[session]
        counts[call.kind] += 1
        if call.kind == "chat":
            watch.see(call)
        if not was_billed(call):
            counts["unfinished" if call.status is None else "failed"] += 1
            return
        counts[
            "estimated" if not call.prompt_tokens else "usage" if call.cached_tokens is None else "usage_and_cache"
        ] += 1
        spend = spend_of(call, self._prices, watch.cache)
        watch.spend += spend
        self.groups[call.model, call.policy, _day(call.at // _QUARTER_HOUR)] += spend
        if call.kind == "summary":
            return
        self.plan_ms.append(call.plan_ms)
        if call.first_token_ms is not None:
            self.first_token_ms.append(call.first_token_ms)
        # A short chat leaves working memory nearly empty, which says nothing about the policy.
        if call.budget and (call.tokens_sent < call.tokens_in or call.action == "folded"):
            counts["folds"] += call.action == "folded"
            self.occupancy.append(occupancy(call.tokens_sent, call.tokens_fixed, call.budget))
            self.last_folded[session] = call.id

    def spend_by(self, grouping: str) -> list[Report]:
        merged: dict[str, Spend] = defaultdict(Spend)
        for key, spend in self.groups.items():
            merged[key[GROUPINGS.index(grouping)]] += spend
        return [{grouping: name, **merged[name].figures()} for name in sorted(merged)]

    def price_sources(self) -> dict[str, str]:
        return {model: self._prices.tariff(model, time.time(), 0).source for model, _, _ in sorted(self.groups)}


async def build_report(database: Database, config: Config, only: Filter, sample_size: int) -> Report:
    """docs/stats.md defines each key."""
    tally, total = Tally(config), Spend()
    await database.read(each_call, only, tally.add)
    for spend in tally.groups.values():
        total += spend
    counts, calls = tally.counts, sum(tally.counts[kind] for kind in ("chat", "side", "summary"))
    alerts = [alert for watch in tally.sessions.values() for alert in watch.alerts()]
    return {
        "calls": calls,
        "sessions": len(tally.sessions),
        **{name: counts[name] for name in ("folds", "failed", "unfinished")},
        "currency": config.prices.currency,
        "total": total.figures(),
        **{f"by_{grouping}": tally.spend_by(grouping) for grouping in GROUPINGS},
        "basis": {name: counts[name] for name in ("usage_and_cache", "usage", "estimated")},
        "prices": tally.price_sources(),
        "first_token_ms": _spread(tally.first_token_ms),
        "plan_ms": _spread(tally.plan_ms),
        "occupancy": _occupancy(tally.occupancy),
        "summariser_calls": _share(counts["summary"], calls),
        "sample": await _sampled(database, list(tally.last_folded.values()), sample_size),
        "warnings": [
            {name: value for name, value in alert._asdict().items() if name != "severity"}
            for alert in sorted(alerts, key=lambda alert: (alert.sign, -alert.severity))
        ],
    }


async def _sampled(database: Database, request_ids: list[str], size: int) -> Report:
    """Seeded, so that the same log gives the same figures."""
    reader, counts = Reader(), Counter[str]()
    for request_id in random.Random(0).sample(request_ids, min(size, len(request_ids))):
        try:
            found = await database.read(read_record, request_id)
        except (NotFound, Damaged):
            found = None
        if found is None or found.manifest.erased:
            counts["unreadable"] += 1
        else:
            counts.update(judge(found, reader), sessions=1)
    return {
        "sessions": counts["sessions"],
        "unreadable": counts["unreadable"],
        "folded_sessions": len(request_ids),
        "facts_kept": _share(counts["facts_kept"], counts["facts"]),
        "summaries_used": _share(counts["summaries_used"], counts["summaries"]),
        "recalls_used": _share(counts["recalls_used"], counts["recalls"]),
    }


def _share(count: int, whole: int) -> Report:
    return {"count": count, "of": whole, "share": count / whole if whole else None}


def _spread(values: Sequence[float]) -> Report:
    median, p95 = np.percentile(values, (50, 95)).tolist() if values else (None, None)
    return {"count": len(values), "median": median, "p95": p95}


def _occupancy(values: Sequence[float]) -> Report:
    healthy = sum(HEALTHY[0] <= value <= HEALTHY[1] for value in values)
    return {**_spread(values), "healthy": _share(healthy, len(values))}


@lru_cache(maxsize=256)
def _day(quarter_hour: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(quarter_hour * _QUARTER_HOUR))
