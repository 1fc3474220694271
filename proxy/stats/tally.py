"""The figures of many calls, added up."""

import time
from array import array
from collections import Counter, defaultdict
from functools import lru_cache
from typing import Any, Self

from ctxfold.proxy.common.occupancy import occupancy
from ctxfold.proxy.config.settings import Config
from ctxfold.proxy.costs.prices import PriceList
from ctxfold.proxy.costs.spend import Accountant, Spend
from ctxfold.proxy.stats.sessions import Alert, Watch
from ctxfold.storage.database import Database
from ctxfold.storage.records import Filter
from ctxfold.storage.stats import Figures, calls_after

Report = dict[str, Any]

GROUPINGS = ("model", "policy", "day")

_QUARTER_HOUR = 900  # every time zone's midnight falls on one


class Tally:
    def __init__(self, config: Config) -> None:
        self.accountant, self.currency = Accountant(PriceList(config)), config.prices.currency
        self.counts: Counter[str] = Counter()
        self.groups: dict[tuple[str, str, str], Spend] = defaultdict(Spend)
        self.sessions: dict[tuple[str, str], Watch] = defaultdict(Watch)
        self.models: set[str] = set()
        self.last_folded: dict[tuple[str, str], str] = {}
        self.shadowed: set[tuple[str, str]] = set()
        self.first_token_ms, self.plan_ms, self.occupancy = array("d"), array("d"), array("d")

    async def add_all(self, database: Database, only: Filter) -> Self:
        seq = 0
        while calls := await database.read(calls_after, only, seq):
            seq = calls[-1].seq
            for call in calls:
                self.add(call)
        return self

    def add(self, call: Figures) -> None:
        session, counts = (call.tenant, call.session), self.counts
        watch = self.sessions[session]
        counts["calls"] += 1
        counts[call.kind] += 1
        if call.kind == "chat":
            watch.see(call)
        if (priced := self.accountant.logged(call)) is None:
            counts["unfinished" if call.status is None else "failed"] += 1
            return
        self.models.add(call.model)
        watch.spend += priced.spend
        # A summary is part of what its conversation cost, whichever model wrote it.
        payer = watch.last if call.kind == "summary" and watch.last else call
        self.groups[payer.model, call.policy, _day(call.at // _QUARTER_HOUR)] += priced.spend
        if call.kind == "summary":
            return
        self.plan_ms.append(call.plan_ms)
        if call.first_token_ms is not None:
            self.first_token_ms.append(call.first_token_ms)
        if call.action == "shadowed":
            self.shadowed.add(session)
        # A short chat leaves working memory nearly empty, which says nothing about the policy.
        if call.budget and (call.tokens_sent < call.tokens_in or call.action == "folded"):
            counts["folds"] += call.action == "folded"
            self.occupancy.append(occupancy(call.tokens_sent, call.tokens_fixed, call.budget))
            self.last_folded[session] = call.id

    def money(self) -> Report:
        """docs/stats.md defines each key."""
        total, basis = Spend(), self.accountant.basis
        for spend in self.groups.values():
            total += spend
        alerts = (alert for watch in self.sessions.values() for alert in watch.alerts())
        return {
            **{name: self.counts[name] for name in ("calls", "folds", "failed", "unfinished")},
            "sessions": sum(bool(watch.last or watch.spend.calls) for watch in self.sessions.values()),
            "currency": self.currency,
            "total": total.figures(),
            **{f"by_{grouping}": self._spend_by(grouping) for grouping in GROUPINGS},
            "basis": {name: basis[name] for name in ("usage_and_cache", "usage", "estimated")},
            "prices": self.accountant.prices.sources(self.models),
            "warnings": list(map(_warning, sorted(alerts, key=lambda alert: (alert.sign, -alert.severity)))),
        }

    def _spend_by(self, grouping: str) -> list[Report]:
        merged: dict[str, Spend] = defaultdict(Spend)
        for key, spend in self.groups.items():
            merged[key[GROUPINGS.index(grouping)]] += spend
        return [{grouping: name, **merged[name].figures()} for name in sorted(merged)]


def _warning(alert: Alert) -> Report:
    return {name: value for name, value in alert._asdict().items() if name != "severity"}


@lru_cache(maxsize=256)
def _day(quarter_hour: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(quarter_hour * _QUARTER_HOUR))
