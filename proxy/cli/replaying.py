"""What `replay` does and prints. Each function gives the exit status."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

import msgspec
from msgspec.structs import replace

from ctxfold.policies.explain.explanation import parts_of
from ctxfold.policies.explain.provenance import Part
from ctxfold.policies.planning.fold import MessageTooLong
from ctxfold.policies.planning.offline import Planned
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.settings.schema import SettingsError
from ctxfold.proxy.audit.diff import differences
from ctxfold.proxy.audit.logged import Reader, caveats, logged_parts
from ctxfold.proxy.audit.printing import money, print_misses
from ctxfold.proxy.audit.replay import at_logged_budget, check, what_if
from ctxfold.proxy.audit.sending import SendFailed, Sending, ask
from ctxfold.proxy.audit.traffic import Comparison, Recheck, Variant
from ctxfold.proxy.cli.explaining import layer_of, print_header, quotation
from ctxfold.proxy.cli.options import check_filter
from ctxfold.proxy.common.terminal import percent, print_json, print_side_by_side, print_table, progress, say
from ctxfold.proxy.config.policy_book import load_policy
from ctxfold.proxy.config.settings import Config
from ctxfold.proxy.costs.prices import PriceList
from ctxfold.proxy.costs.spend import basis_in_words
from ctxfold.storage.database import Database
from ctxfold.storage.pieces import Damaged
from ctxfold.storage.records import Filter, NotFound, Record, count_requests, each_record
from ctxfold.storage.rows import Row

_STATUS = {"same": 0, "unplanned": 0, "older": 0, "different": 1, "erased": 3}
_SIGNS = {"removed": "-", "added": "+"}
_VERDICTS = {
    "same": "Replayed to the same bytes.",
    "different": "Replayed to DIFFERENT bytes: {}.",
    "older": "Made by an older engine: {}. The logged bytes match their hash.",
    "erased": "Erased: {}.",
    "unplanned": "There was no plan to replay. The logged bytes match their hash.",
}


def variants_of(references: Sequence[str], budgets: Sequence[int], config: Config) -> list[tuple[str, Variant]]:
    """The policies to compare with the logged one, at each budget. A budget alone is the logged policy at it."""

    def variant(policy: Policy | None, budget: int | None, logged: Policy) -> Policy:
        return at_logged_budget(policy or logged, logged).with_budget(budget)

    loaded = {name: load_policy(name, replace(config, budget=None)) for name in references}
    sizes: Sequence[int | None] = budgets or (None,)
    pairs = product(loaded.items() or ([("", None)] if budgets else []), sizes)
    return [
        (name or f"budget {budget}", _remembered(partial(variant, policy, budget))) for (name, policy), budget in pairs
    ]


def _remembered(variant: Variant) -> Variant:
    made: dict[bytes, Policy] = {}
    return lambda logged: made.get(logged.text) or made.setdefault(logged.text, variant(logged))


async def replay_one(
    record: Record, config: Config, variant: Variant | None, sending: Sending | None, *, as_json: bool
) -> int:
    reader = Reader()
    verdict = check(record, reader)
    report: dict[str, Any] = {"id": record.row["id"], "outcome": verdict.outcome, "cause": verdict.cause}
    report["caveats"] = caveats(record)
    status, body = _STATUS[verdict.outcome], record.sent
    other = verdict.replayed if verdict.outcome == "different" else None
    if variant and record.sent is not None:
        other = _what_if(record, variant(reader.policy(record)), reader)
        status, body = 0, other.body
        report["what_if"] = _describe(other)
    stretches = list(differences(logged_parts(record, reader), parts_of(other))) if other else []
    if other:
        report["diff"] = [{"change": change, "parts": msgspec.to_builtins(parts)} for change, parts in stretches]
    if not as_json:
        print_header(record)
        say(_VERDICTS[verdict.outcome].format(verdict.cause))
        if other and variant:
            _print_what_if(other, reader.policy(record))
        _print_diff(stretches)
    if sending and body:
        report["replies"] = await _send(record, body, config, sending, as_json=as_json)
        status = status or bool(report["replies"]["error"])
    if as_json:
        print_json(report)
    return int(status)


def _what_if(record: Record, policy: Policy, reader: Reader) -> Planned:
    if record.row["kind"] == "summary":
        raise SettingsError("this is a call to the summariser, and no policy applies to it")
    try:
        return what_if(record, policy, reader)
    except MessageTooLong as error:
        raise SettingsError(f"the policy {policy.name} would refuse this request: {error}") from None


def _describe(other: Planned) -> dict[str, Any]:
    plan = other.plan
    facts = {"action": plan.action, "reason": plan.reason, "tokens_sent": plan.tokens_sent, "budget": plan.budget}
    return {"policy": other.arguments.policy.name, **facts, "body": other.body.decode()}


def _print_what_if(other: Planned, logged: Policy) -> None:
    plan, policy = other.plan, other.arguments.policy
    say(f"\nUnder {policy.name}, from this request on: {plan.action} ({plan.reason}), {plan.tokens_sent:,} tokens")
    if policy.budget.tokens and policy.budget.tokens == logged.budget.tokens:
        say(f"The logged budget of {policy.budget.tokens:,} tokens is kept; --budget sets another.")


def _print_diff(stretches: Sequence[tuple[str, Sequence[Part]]]) -> None:
    rows: list[tuple[object, ...]] = []
    for change, parts in stretches:
        if change == "same":
            rows.append(("", "", None, sum(part.tokens for part in parts), f"({len(parts)} unchanged)"))
        else:
            rows += [(_SIGNS[change], layer_of(p), p.turn, p.tokens, quotation(p.speaker, p.text)) for p in parts]
    if any(change != "same" for change, _ in stretches):
        say()
        print_table(("", "layer", "turn", "tokens", "text"), rows)
    elif stretches:
        say("The two prompts have the same parts.")


async def _send(record: Record, body: bytes, config: Config, sending: Sending, *, as_json: bool) -> dict[str, Any]:
    logged = record.format.reply_text(record.reply) if record.reply else None
    model = sending.model or record.row["model"]
    try:
        answer, error = await ask(record.format, body, model, config, sending.upstream), None
    except SendFailed as failure:
        answer, error = None, str(failure)
    if not as_json:
        say()
        now = f"(failed) {error}" if answer is None else answer
        print_side_by_side((f"logged: {record.row['model']}", logged or "(no reply)"), (f"now: {model}", now))
    return {"logged": logged, "model": model, "now": answer, "error": error}


async def replay_traffic(
    database: Database, config: Config, only: Filter, variants: list[tuple[str, Variant]], *, as_json: bool
) -> int:
    if not variants:
        recheck = Recheck()
        await _visit_all(database, only, recheck.visit)
        _print_recheck(recheck, as_json=as_json)
        return int(bool(recheck.faults))
    comparison = Comparison(variants, PriceList(config))
    await _visit_all(database, only, comparison.visit)
    _print_comparison(comparison, config.prices.currency, as_json=as_json)
    return int("damaged" in comparison.skipped)


async def _visit_all(database: Database, only: Filter, visit: Callable[[Row, Record | Damaged], None]) -> None:
    await check_filter(database, only)
    total = await database.read(count_requests, only)
    if not total:
        raise NotFound("no logged request matches")
    with progress("Replaying", total) as advance:

        def counted(row: Row, record: Record | Damaged) -> None:
            visit(row, record)
            advance(1)

        await database.read(each_record, only, counted)


def _print_recheck(recheck: Recheck, *, as_json: bool) -> None:
    if as_json:
        print_json({**recheck.counts, "faults": recheck.faults})
        return
    for fault in recheck.faults:
        say(f"{fault['id']} is {fault['outcome']}: {fault['cause']}")
    counts = [f"{count:,} {outcome}" for outcome, count in recheck.counts.items() if outcome != "older"]
    older = recheck.counts["older"]
    say(", ".join([*counts, f"{older:,} made by an older engine"] if older else counts))


def _print_comparison(comparison: Comparison, currency: str, *, as_json: bool) -> None:
    results, basis = comparison.results(), comparison.accountant.basis
    prices = comparison.accountant.prices.sources(comparison.models)
    if as_json:
        print_json({"policies": results, "skipped": comparison.skipped, "basis": basis, "prices": prices})
        return
    print_table(
        ("policy", "budget", "requests", "folds", "tokens", f"cost {currency}", "of full", "values kept"),
        (
            [row["policy"], ", ".join(f"{budget:,}" for budget in row["budgets"])]
            + [row[name] for name in ("requests", "folds", "tokens")]
            + [money(row["money"]), percent(row["cost_ratio"]), percent(row["values_kept"])]
            for row in results
        ),
    )
    say(f"\n{basis_in_words(basis, prices)}")
    logged, *others = results[1:]
    say(f"Values kept: of the {logged['values']:,} that replies to a whole history took from earlier in it.")
    if logged["budgets"] and any(row["budgets"] == logged["budgets"] for row in others):
        say("The logged budget is kept; --budget sets another.")
    for row in others:
        if row["refused"]:
            say(f"{row['policy']} would refuse {row['refused']:,} requests as too long for the model.")
    if comparison.skipped:
        say("Not planned again: " + ", ".join(f"{count:,} {kind}" for kind, count in comparison.skipped.items()))
    print_misses([{**row, "budget": max(row["budgets"], default=None)} for row in others])
