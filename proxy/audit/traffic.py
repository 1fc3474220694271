"""Replaying many logged requests, oldest first."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ctxfold.policies.explain.loss import Loss, taken_values
from ctxfold.policies.planning.fold import MessageTooLong
from ctxfold.policies.planning.offline import OfflinePlanner
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.state import Block, Fold, State
from ctxfold.proxy.audit.logged import Reader, reply_of, saw_everything, was_planned
from ctxfold.proxy.audit.replay import check, extras_under
from ctxfold.proxy.costs.prices import PriceList
from ctxfold.proxy.costs.spend import Accountant, Priced, Prompt, Spend
from ctxfold.storage.pieces import Damaged
from ctxfold.storage.records import Record
from ctxfold.storage.rows import Row
from ctxfold.storage.states import LABEL_PREFIX
from ctxfold.storage.stats import figures_of

# A policy to compare, given the logged one: `--budget` alone changes only that.
Variant = Callable[[Policy], Policy]


class Recheck:
    """Whether every request replays to the same bytes."""

    def __init__(self) -> None:
        self._reader = Reader()
        self.counts = dict.fromkeys(("same", "different", "older", "damaged", "erased", "unplanned"), 0)
        self.faults: list[dict[str, str]] = []

    def visit(self, row: Row, record: Record | Damaged) -> None:
        outcome, cause = ("damaged", str(record)) if isinstance(record, Damaged) else check(record, self._reader)[:2]
        self.counts[outcome] += 1
        if outcome in ("different", "damaged"):
            self.faults.append({"id": row["id"], "outcome": outcome, "cause": cause})


@dataclass
class _Side:
    name: str
    spend: Spend = field(default_factory=Spend)
    loss: Loss = field(default_factory=Loss)
    folds: int = 0
    refused: int = 0
    budgets: set[int | None] = field(default_factory=set)

    def result(self) -> dict[str, Any]:
        figures = self.spend.figures()
        return {
            "policy": self.name,
            "budgets": sorted(filter(None, self.budgets)),
            "requests": self.spend.calls,
            "refused": self.refused,
            "folds": self.folds,
            "tokens": self.spend.tokens_sent,
            "cost": figures["billed"],
            "money": figures["cost"],
            "cost_ratio": self.spend.cost_ratio,
            "values": self.loss.taken,
            "values_kept": self.loss.share_kept,
            "misses": self.loss.listed(),
        }


class Comparison:
    """The same traffic with its full history, as it was logged, and under each variant."""

    def __init__(self, variants: Sequence[tuple[str, Variant]], prices: PriceList) -> None:
        self._reader, self.accountant = Reader(), Accountant(prices)
        self._full, self._logged = _Side("full history"), _Side("as logged")
        self._variants = [(variant, OfflinePlanner(), _Side(name)) for name, variant in variants]
        self.skipped: Counter[str] = Counter()
        self.models: set[str] = set()

    def visit(self, row: Row, record: Record | Damaged) -> None:
        """Every billed call counts, as it does in `stats`. One that cannot be planned again counts as it was logged."""
        priced = self.accountant.logged(figures_of(row))
        if priced is None:
            self.skipped["damaged" if isinstance(record, Damaged) else "failed"] += 1
            return
        self.models.add(row["model"])
        self._logged.spend += priced.spend
        self._logged.folds += row["action"] == "folded"
        if row["kind"] != "summary":
            self._full.spend += self.accountant.instead(priced, priced.whole)
        if isinstance(record, Damaged):
            self.skipped["damaged"] += 1
        elif record.sent is None or not was_planned(record) or row["action"] == "relayed":
            self.skipped["erased" if record.manifest.erased else "unplanned"] += 1
        else:
            self._compare(record, priced)
            return
        for *_, side in self._variants:
            side.spend += priced.spend

    def results(self) -> list[dict[str, Any]]:
        return [side.result() for side in (self._full, self._logged, *(side for *_, side in self._variants))]

    def _compare(self, record: Record, priced: Priced) -> None:
        row, (request, history, logged) = record.row, self._reader.arguments(record)
        taken = taken_values(request, history, reply_of(record)) if saw_everything(record) else []
        self._logged.budgets.add(logged.budget.tokens)
        for side in (self._full, self._logged):
            side.loss.add(taken, history, State(), row["id"])
        for variant, planner, side in self._variants:
            policy = variant(logged)
            arguments = self._reader.arguments(record, policy)
            side.budgets.add(policy.budget.tokens)
            try:
                planned = planner.plan(arguments, extras_under(record, policy), _scope(record))
            except MessageTooLong:
                side.refused += 1
                continue
            plan, new_tokens = planned.plan, row["tokens_in"] - row["reused_in"]
            side.spend += self.accountant.instead(
                priced, Prompt(plan.tokens_sent, plan.reused_tokens(planned.previous, new_tokens))
            )
            side.folds += plan.action == "folded"
            # A policy without strategies gets none of a session's stored messages.
            supplied = len(history) - len(arguments.history)
            side.loss.add(taken, history, _without_first(supplied) if supplied else plan.state, row["id"])


def _without_first(count: int) -> State:
    return State(Fold(Block("memory", count, (), 0), count, count, ""))


def _scope(record: Record) -> Hashable:
    """What state hangs on besides the history: a session id, or without one the business state sent inline."""
    row = record.row
    return (
        row["kind"],
        row["user"],
        record.extras.business if row["session"].startswith(LABEL_PREFIX) else row["session"],
    )
