"""Replaying many logged requests, oldest first."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ctxfold.policies.conversation.history import History
from ctxfold.policies.extraction.items import Item
from ctxfold.policies.extraction.ledger import ledger_of
from ctxfold.policies.planning.arguments import Arguments
from ctxfold.policies.planning.fold import MessageTooLong
from ctxfold.policies.planning.offline import OfflinePlanner
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.state import State
from ctxfold.proxy.audit.cost import Bill, Rates, cache_pieces
from ctxfold.proxy.audit.logged import Reader, was_planned
from ctxfold.proxy.audit.replay import check, extras_under
from ctxfold.storage.pieces import Damaged
from ctxfold.storage.records import Record
from ctxfold.storage.rows import Row
from ctxfold.storage.states import LABEL_PREFIX

# A policy to compare, given the logged one: `--budget` alone changes only that.
Variant = Callable[[Policy], Policy]

_KEY_IMPORTANCE = 60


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


def key_facts(arguments: Arguments) -> list[Item]:
    """The user's own rules and important facts that nothing has corrected, withdrawn or repeated."""
    ledger = ledger_of(arguments.history, len(arguments.history), arguments.policy)
    return [
        item
        for item in ledger.items
        if item.importance >= _KEY_IMPORTANCE and item.said.own and item.said.kind in ("fact", "rule")
        if item.number not in ledger.changed and item.number not in ledger.repeated
    ]


def facts_held(facts: Sequence[Item], source: History, history: History, state: State) -> list[Item]:
    """Those of `facts`, stated in `source`, that the prompt of `history` and `state` holds word for word."""
    whole = {history.messages[at].digest for at in state.positions(history)}
    quoted: dict[int, str] = defaultdict(str)
    for block in state.blocks:
        for line in block.lines:
            quoted[line.message] += f"{line.text}\n"
    return [f for f in facts if source.messages[f.message].digest in whole or f.said.text in quoted[f.message]]


@dataclass
class _Side:
    name: str
    bill: Bill
    folds: int = 0
    refused: int = 0
    facts: int = 0
    facts_held: int = 0
    budgets: set[int | None] = field(default_factory=set)


class Comparison:
    """The same traffic with its full history, as it was logged, and under each variant."""

    def __init__(self, variants: Sequence[tuple[str, Variant]], rates: Rates) -> None:
        self._reader = Reader()
        self._full, self._logged = _Side("full history", Bill(rates)), _Side("as logged", Bill(rates))
        self._variants = [(variant, OfflinePlanner(), _Side(name, Bill(rates))) for name, variant in variants]
        self.skipped: Counter[str] = Counter()

    def visit(self, row: Row, record: Record | Damaged) -> None:
        if isinstance(record, Damaged):
            self.skipped["damaged"] += 1
        elif record.manifest.erased:
            self.skipped["erased"] += 1
        elif not was_planned(record):
            self.skipped["unplanned"] += 1
        elif row["attempt"] > 1:  # the client asked once
            self.skipped["retried"] += 1
        else:
            self._compare(record)

    def results(self) -> list[dict[str, Any]]:
        full = self._full.bill
        return [
            {
                "policy": side.name,
                "budgets": sorted(filter(None, side.budgets)),
                "requests": side.bill.requests,
                "refused": side.refused,
                "folds": side.folds,
                "tokens": side.bill.tokens,
                "cost": round(side.bill.cost),
                "cost_ratio": side.bill.cost / full.cost if full.cost else None,
                "facts_kept": side.facts_held / side.facts if side.facts else None,
            }
            for side in (self._full, self._logged, *(side for *_, side in self._variants))
        ]

    def _compare(self, record: Record) -> None:
        row, logged = record.row, self._reader.arguments(record)
        facts = key_facts(logged)

        def add(side: _Side, arguments: Arguments, state: State, tokens: int, action: str) -> None:
            side.bill.add(cache_pieces(arguments.request, arguments.history, state), tokens)
            side.folds += action == "folded"
            side.facts += len(facts)
            side.facts_held += len(facts_held(facts, logged.history, arguments.history, state))

        add(self._full, logged, State(), row["tokens_in"], "passed")
        self._logged.budgets.add(logged.policy.budget.tokens)
        sent = State() if row["action"] == "shadowed" else record.state
        add(self._logged, logged, sent, row["tokens_sent"], row["action"])
        for variant, planner, side in self._variants:
            policy = variant(logged.policy)
            arguments = self._reader.arguments(record, policy)
            side.budgets.add(policy.budget.tokens)
            try:
                plan = planner.plan(arguments, extras_under(record, policy), _scope(record)).plan
            except MessageTooLong:
                side.refused += 1
            else:
                add(side, arguments, plan.state, plan.tokens_sent, plan.action)


def _scope(record: Record) -> Hashable:
    """What state hangs on besides the history: a session id, or without one the business state sent inline."""
    row = record.row
    return (
        row["kind"],
        row["user"],
        record.extras.business if row["session"].startswith(LABEL_PREFIX) else row["session"],
    )
