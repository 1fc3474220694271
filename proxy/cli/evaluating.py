"""What `eval` does and prints."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ctxfold.policies.formats.registry import FORMATS
from ctxfold.policies.settings.schema import SettingsError
from ctxfold.proxy.audit.cases import Case, read_cases
from ctxfold.proxy.audit.evaluation import MEASURES, Contender, Script, contenders
from ctxfold.proxy.audit.printing import label, money, print_misses
from ctxfold.proxy.audit.sending import SendFailed, Sending, ask
from ctxfold.proxy.common.terminal import percent, print_json, print_table, progress, say, shortened
from ctxfold.proxy.config.policy_book import load_policy
from ctxfold.proxy.config.settings import Config
from ctxfold.proxy.costs.prices import PriceList
from ctxfold.proxy.costs.spend import basis_in_words

_USUAL_THRESHOLD = 0.9
_FAILED = {"recall": "lacks", "kept_out": "holds", "answers": "answer, on"}


def run_eval(
    files: Sequence[Path],
    references: Sequence[str],
    config: Config,
    budgets: Sequence[int],
    threshold: float | None,
    sending: Sending | None,
    *,
    as_json: bool,
) -> int:
    """The threshold is for the cases' expectations. Where they have none it is for values kept, and has no default."""
    cases, prices = read_cases(files), PriceList(config)
    _check_answerable(cases, sending)
    judged = {name: load_policy(name, replace(config, budget=None)) for name in references or [config.policy]}
    field = contenders(judged, budgets, prices)
    with progress("Evaluating", len(cases) * len(field)) as advance:
        for case in cases:
            scripts = {name: Script(case, name) for name in {each.policy.budget.encoding for each in field}}
            for contender in field:
                own = contender.policy.budget
                budget = contender.budget or own.tokens or case.spec.budget or config.budget
                played = contender.run(case, scripts[own.encoding], budget)
                if sending and _is_asked(case):
                    _ask(contender, case, played.body, config, sending)
                advance(1)
    results = [contender.result() for contender in field]
    is_labelled = any(results[0][measure] is not None for measure in MEASURES)
    if not (is_labelled or any(case.reply for case in cases) or field[0].spend.calls > len(cases)):
        raise SettingsError(f"{files[0]}: no case has a reply, must_contain or must_not_contain, so nothing could fail")
    least = _USUAL_THRESHOLD if threshold is None and is_labelled else threshold
    shortfalls = [
        f"{label(result) if len(budgets) > 1 else result['policy']}: "
        f"{_heading(measure)} {result[measure]:.1%} is below the threshold of {least:.1%}"
        for contender, result in zip(field, results, strict=True)
        for measure in (MEASURES if is_labelled else ("values_kept",))
        if contender.is_judged and least and result[measure] is not None and result[measure] < least
    ]
    sources = prices.sources({case.spec.model for case in cases})
    if as_json:
        print_json(
            {"cases": len(cases), "threshold": least, "passed": not shortfalls, "prices": sources, "policies": results}
        )
        return int(bool(shortfalls))
    _print_results(
        results, len(cases), config.prices.currency, basis_in_words({"estimated": field[0].spend.calls}, sources)
    )
    own_results = [result for result in results if result["policy"] in judged]
    (_print_failures if is_labelled else print_misses)(own_results)
    if least is not None:
        say("\n" + "\n".join(shortfalls or [f"Passed the threshold of {least:.1%}."]))
    return int(bool(shortfalls))


def _is_asked(case: Case) -> bool:
    return bool(case.spec.answer_contains or case.spec.answer_excludes)


def _check_answerable(cases: list[Case], sending: Sending | None) -> None:
    if sending and not any(map(_is_asked, cases)):
        raise SettingsError("--send needs cases with answer_contains or answer_excludes")
    if sending and not sending.model and not all(case.spec.model for case in cases if _is_asked(case)):
        raise SettingsError("--send needs --model, or a `model` in each case")


def _ask(contender: Contender, case: Case, body: bytes, config: Config, sending: Sending) -> None:
    """A prompt that the model refuses is a wrong answer. Any other failure would only repeat, so it ends the run."""
    model = sending.model or case.spec.model
    try:
        answer = asyncio.run(ask(FORMATS[case.spec.format], body, model, config, sending.upstream))
    except SendFailed as failure:
        if not failure.is_overflow:
            raise
        answer = None
    contender.score_answer(case, answer)


def _heading(measure: str) -> str:
    return measure.replace("_", " ")


def _print_results(results: list[dict[str, Any]], cases: int, currency: str, basis: str) -> None:
    full = results[0]
    columns: dict[str, Callable[[dict[str, Any]], object]] = {
        "policy": itemgetter("policy"),
        **({"budget": itemgetter("budget")} if results[-1]["budget"] else {}),
        **{_heading(name): partial(_share, name) for name in (*MEASURES, "values_kept") if full[name] is not None},
        "tokens/turn": itemgetter("tokens_per_turn"),
        "cost/turn": itemgetter("cost_per_turn"),
        **({f"cost {currency}": lambda result: money(result["money"])} if full["money"] is not None else {}),
        "of full": partial(_share, "cost_ratio"),
        "folded": lambda result: f"{result['folded_cases']} of {cases}",
    }
    print_table(list(columns), ([cell(result) for cell in columns.values()] for result in results))
    say(f"\n{basis}\nValues kept: of the {full['values']:,} that the replies took from earlier in their histories.")
    if tags := list(full["recall_by_tag"]):
        say()
        rows = ([tag, *(percent(result["recall_by_tag"][tag]) for result in results)] for tag in tags)
        print_table(("recall by tag", *map(label, results)), rows)


def _share(name: str, result: dict[str, Any]) -> str:
    return percent(result[name])


def _print_failures(results: list[dict[str, Any]]) -> None:
    rows = [
        (
            label(result),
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
