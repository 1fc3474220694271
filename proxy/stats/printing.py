"""The report as text."""

from collections import Counter

from ctxfold.proxy.audit.printing import print_misses
from ctxfold.proxy.common.occupancy import HEALTHY
from ctxfold.proxy.common.terminal import print_table, say, shortened
from ctxfold.proxy.costs.spend import basis_in_words
from ctxfold.proxy.stats.tally import GROUPINGS, Report

_MOST_DAYS = 14
_MOST_PER_SIGN = 5
_HEALTHY_USE, _HEALTHY_SUMMARISER = 0.9, 0.05


def print_report(report: Report) -> None:
    if not report["calls"]:
        say("No logged request matches.")
        return
    say(
        f"Calls: {report['calls']:,}   sessions: {report['sessions']:,}   folds: {report['folds']:,}   "
        f"failed: {report['failed']:,}   unfinished: {report['unfinished']:,}\n"
    )
    _print_spend(report)
    _print_basis(report)
    _print_health(report)
    _print_warnings(report["warnings"])


def _print_spend(report: Report) -> None:
    currency, days = report["currency"], len(report["by_day"])
    rows = [_spend_row("all", report["total"])]
    for grouping in GROUPINGS:
        groups = report[f"by_{grouping}"][-_MOST_DAYS if grouping == "day" else 0 :]
        rows += [_spend_row(f"{grouping} {shortened(group[grouping], 40)}", group) for group in groups]
    money = f"cost {currency}", f"~saved {currency}"
    print_table(("", "calls", "tokens in", "tokens sent", "tokens saved", *money, "~cost ratio"), rows)
    if days > _MOST_DAYS:
        say(f"The last {_MOST_DAYS} of {days} days are shown; --json has them all.")


def _spend_row(name: str, figures: Report) -> tuple[object, ...]:
    tokens = (figures[key] for key in ("calls", "tokens_in", "tokens_sent", "tokens_saved"))
    money = (_number(figures[key], ",.4f") for key in ("cost", "saved"))
    return name, *tokens, *money, _number(figures["cost_ratio"], ".2f")


def _print_basis(report: Report) -> None:
    total = report["total"]
    say(f"\n{basis_in_words(report['basis'], report['prices'])}")
    say("Measured: token counts and times. Estimated (~): the comparison with whole histories, which were never sent.")
    if total["summariser_tokens"]:
        price = f", {total['summariser_cost']:,.4f} {report['currency']}" if total["summariser_cost"] else ""
        say(f"The summariser's spend, taken off the savings: {total['summariser_tokens']:,} tokens{price}.")
    if unknown := [repr(model[:40]) for model, source in report["prices"].items() if source == "unknown"]:
        rate = "" if report["currency"].upper() == "USD" else ", or prices.per_usd to convert listed prices"
        names = ", ".join(unknown[:5]) + (f" and {len(unknown) - 5} more" if len(unknown) > 5 else "")
        say(f"Left out of the money, for want of a price: {names}. Set models[].price{rate}.")


def _print_health(report: Report) -> None:
    full, sample, summariser = report["occupancy"], report["sample"], report["summariser_calls"]
    rows = [
        (name, f"{_number(spread['median'], ',.1f')} ms", "", f"median; p95 {_number(spread['p95'], ',.1f')} ms")
        for name, spread in (("time to first token", report["first_token_ms"]), ("planning", report["plan_ms"]))
    ]
    is_off = full["count"] and not HEALTHY[0] <= full["median"] <= HEALTHY[1]
    healthy = f"{HEALTHY[0]:.0%} to {HEALTHY[1]:.0%}"
    note = f"median of {full['count']:,} folded prompts; {_number(full['healthy']['share'], '.0%')} are in range"
    rows.append(("working memory in use", _flagged(full["median"], is_off), healthy, note))
    for key in ("values_kept", "summaries_used", "recalls_used"):
        is_off = sample[key]["of"] and sample[key]["share"] < _HEALTHY_USE
        counted = f"{sample[key]['count']:,} of {sample[key]['of']:,} in the sample"
        rows.append(
            (f"~{key.replace('_', ' ')}", _flagged(sample[key]["share"], is_off), f"{_HEALTHY_USE:.0%}+", counted)
        )
    share = _flagged(summariser["share"], summariser["share"] > _HEALTHY_SUMMARISER)
    counted = f"{summariser['count']:,} of {summariser['of']:,}"
    rows.append(("summariser's calls", share, f"up to {_HEALTHY_SUMMARISER:.0%}", counted))
    say()
    print_table(("", "value", "healthy", ""), rows)
    skipped = f" ({sample['unreadable']} more were erased or damaged)" if sample["unreadable"] else ""
    say(
        f"The sample is the last prompt of {sample['sessions']:,} of {sample['folded_sessions']:,} folded sessions"
        f"{skipped}. Use is judged by shared words."
    )
    if misses := sample["values_kept"]["misses"]:
        print_misses([{"policy": "", "misses": misses}])
    elif not sample["values_kept"]["of"]:
        say("Values kept needs replies to whole histories: use shadow mode, or `ctxfold eval` on transcripts.")


def _print_warnings(warnings: list[Report]) -> None:
    say(f"\nWarnings: {len(warnings) or 'none'}")
    seen, rows = Counter[str](), []
    for warning in warnings:
        seen[warning["sign"]] += 1
        if seen[warning["sign"]] <= _MOST_PER_SIGN:
            rows.append(
                (
                    warning["sign"].replace("_", " "),
                    shortened(warning["session"], 40),
                    warning["request"],
                    warning["detail"],
                )
            )
    if rows:
        print_table(("sign", "session", "request", "detail"), rows)
    if len(rows) < len(warnings):
        say(f"The worst {_MOST_PER_SIGN} of each sign are shown; --json has them all.")


def _flagged(share: float | None, is_off: object) -> str:
    return _number(share, ".0%") + (" !" if is_off else "")


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
