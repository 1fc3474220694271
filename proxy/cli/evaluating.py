"""What `eval` does and prints."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ctxfold.policies.formats.registry import CHAT
from ctxfold.policies.settings.policy import preset
from ctxfold.policies.settings.schema import SettingsError
from ctxfold.proxy.audit.cases import Case, read_cases
from ctxfold.proxy.audit.cost import Rates
from ctxfold.proxy.audit.evaluation import MEASURES, Contender, contenders
from ctxfold.proxy.audit.sending import SendFailed, Sending, ask
from ctxfold.proxy.common.terminal import percent, print_json, print_table, progress, say, shortened
from ctxfold.proxy.config.policy_book import load_policy
from ctxfold.proxy.config.settings import Config

_FAILED = {"recall": "lacks", "kept_out": "holds", "answers": "answer, on"}


def run_eval(
    file: Path | None,
    references: Sequence[str],
    config: Config,
    budget: int | None,
    threshold: float,
    sending: Sending | None,
    *,
    as_json: bool,
) -> int:
    cases = read_cases(file)
    _check_scorable(cases, file, sending)
    judged = {name: load_policy(name, replace(config, budget=None)) for name in references or [config.policy]}
    rates = Rates(config.prices.cache_read, config.prices.cache_write)
    field = contenders({"full history": preset("passthrough"), "truncate": preset("truncate")}, judged, rates)
    with progress("Evaluating", len(cases) * len(field)) as advance:
        for case in cases:
            for contender in field:
                own = contender.policy.budget.tokens
                played = contender.run(case, budget or own or case.spec.budget or config.budget)
                if sending and _is_asked(case):
                    _ask(contender, case, played.body, config, sending)
                advance(1)
    results = [contender.result(field[0].bill) for contender in field]
    shortfalls = [
        f"{result['policy']}: {_heading(measure)} {result[measure]:.1%} is below the threshold of {threshold:.1%}"
        for contender, result in zip(field, results, strict=True)
        for measure in MEASURES
        if contender.is_judged and result[measure] is not None and result[measure] < threshold
    ]
    if as_json:
        print_json({"cases": len(cases), "threshold": threshold, "passed": not shortfalls, "policies": results})
    else:
        _print_results(results, len(cases), rates)
        _print_failures([result for result in results if result["policy"] in judged])
        say("\n" + "\n".join(shortfalls or [f"Passed the threshold of {threshold:.1%}."]))
    return int(bool(shortfalls))


def _is_asked(case: Case) -> bool:
    return bool(case.spec.answer_contains or case.spec.answer_excludes)


def _check_scorable(cases: list[Case], file: Path | None, sending: Sending | None) -> None:
    if sending is None:
        if not any(case.spec.must_contain or case.spec.must_not_contain for case in cases):
            raise SettingsError(f"{file}: no case has must_contain or must_not_contain, so nothing could fail")
    elif not any(map(_is_asked, cases)):
        raise SettingsError(f"{file}: --send needs cases with answer_contains or answer_excludes")
    elif not sending.model and not all(case.spec.model for case in cases if _is_asked(case)):
        raise SettingsError("--send needs --model, or a `model` in each case")


def _ask(contender: Contender, case: Case, body: bytes, config: Config, sending: Sending) -> None:
    """A prompt that the model refuses is a wrong answer. Any other failure would only repeat, so it ends the run."""
    try:
        contender.score_answer(
            case, asyncio.run(ask(CHAT, body, sending.model or case.spec.model, config, sending.upstream))
        )
    except SendFailed as failure:
        if not failure.is_overflow:
            raise
        contender.score_answer(case, None)


def _heading(measure: str) -> str:
    return measure.replace("_", " ")


def _print_results(results: list[dict[str, Any]], cases: int, rates: Rates) -> None:
    measures = [measure for measure in MEASURES if results[0][measure] is not None]

    def row(result: dict[str, Any]) -> list[object]:
        shares = [percent(result[measure]) for measure in measures]
        cost = result["tokens_per_turn"], result["cost_per_turn"], percent(result["cost_ratio"])
        return [result["policy"], *shares, *cost, f"{result['folded_cases']} of {cases}"]

    columns = ("policy", *map(_heading, measures), "tokens/turn", "cost/turn", "of full", "folded")
    print_table(columns, map(row, results))
    say(f"\n{rates.caption}")
    if tags := list(results[0]["recall_by_tag"]):
        say()
        rows = ([tag, *(percent(result["recall_by_tag"][tag]) for result in results)] for tag in tags)
        print_table(("recall by tag", *(result["policy"] for result in results)), rows)


def _print_failures(results: list[dict[str, Any]]) -> None:
    rows = [
        (
            result["policy"],
            f["case"],
            f"{_FAILED[f['measure']]} {shortened(f['phrase'], 40)}",
            shortened(f["reason"], 200),
        )
        for result in results
        for f in result["failures"]
    ]
    if rows:
        say()
        print_table(("policy", "case", "failure", "why"), rows)
