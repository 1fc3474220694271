import json
import os
import random

import pytest
from aiohttp import web

from ctxfold.policies.settings.schema import convert
from ctxfold.proxy.config.settings import Config
from ctxfold.proxy.stats.report import build_report
from ctxfold.storage.records import Filter
from tests.inspector.support import LOGGED_AT, insert, row
from tests.support.proxies import run_cli
from tests.support.talk import assistant, small_talk, user
from tests.support.upstream import completion

PRICED = {"models": [{"match": "m", "price": {"input": 2, "output": 10}}]}
FOLDED = {"action": "appended", "tokens_in": 50_000, "reused_in": 49_000, "tokens_sent": 5000, "reused_sent": 4000}


async def report_of(database, rows, settings=PRICED, sample=0):
    await insert(database, rows)
    return await build_report(database, convert(settings, Config, "test"), Filter(), sample)


@pytest.mark.parametrize(
    ("usage", "billed", "unfolded", "basis"),
    [
        ({}, 400 + 1250, 4900 + 1250, "estimated"),
        ({"prompt_tokens": 10_000}, 800 + 2500, 9800 + 2500, "usage"),
        ({"prompt_tokens": 5000, "cached_tokens": 4000}, 400 + 1000, 4900 + 1000, "usage_and_cache"),
        ({"prompt_tokens": 5000, "cached_tokens": 4000, "cache_write_tokens": 1000}, 1650, 6150, "usage_and_cache"),
        ({"prompt_tokens": 5000, "cached_tokens": 0}, 5000, 50_000, "usage_and_cache"),
    ],
)
async def test_savings_are_after_cache_discounts(database, usage, billed, unfolded, basis):
    report = await report_of(database, [row(**FOLDED, **usage)])
    total = report["total"]
    assert (total["billed"], total["billed_unfolded"], total["tokens_saved"]) == (billed, unfolded, 45_000)
    assert (total["cost"], total["saved"]) == pytest.approx((billed * 2e-6, (unfolded - billed) * 2e-6))
    assert report["basis"][basis] == 1


async def test_a_fold_is_compared_under_the_cache_that_its_session_really_got(database):
    cold = {**FOLDED, "prompt_tokens": 5000, "cached_tokens": 0}
    report = await report_of(database, [row(**cold), row(**cold | {"action": "folded", "reused_sent": 0})])
    assert report["total"]["billed_unfolded"] == 100_000


async def test_what_was_not_folded_saves_nothing(database):
    rng, rows = random.Random(0), []
    for _ in range(300):
        size = rng.randrange(1, 300_000)
        reused, reported = rng.randrange(size), rng.choice([None, 0, size * 2])
        cached = rng.choice([None, rng.randrange(size * 3)])
        sizes = {"tokens_in": size, "tokens_sent": size, "reused_in": reused, "reused_sent": reused}
        rows.append(row(**sizes, prompt_tokens=reported, cached_tokens=cached, model=rng.choice(["m", "gpt-4o", "?"])))
    total = (await report_of(database, rows))["total"]
    assert (total["saved"], total["tokens_saved"], total["cost_ratio"]) == (0, 0, 1) and total["cost"] > 0


async def test_the_summariser_is_paid_from_the_savings_and_failures_are_not_billed(database):
    summary = row(kind="summary", tokens_in=1000, tokens_sent=1000, prompt_tokens=1000, completion_tokens=100)
    report = await report_of(database, [row(**FOLDED), summary, row(**FOLDED, status=500), row(**FOLDED, status=None)])
    assert report["total"]["summariser_cost"] == pytest.approx(0.003)
    assert report["total"]["saved"] == pytest.approx(0.009 - 0.003)
    assert report["total"]["tokens_saved"] == 45_000 - 1100
    assert (report["failed"], report["unfinished"], report["summariser_calls"]["share"]) == (1, 1, 0.25)


@pytest.mark.parametrize(
    ("model", "settings", "cost", "source"),
    [
        ("gpt-4o-2024-08-06", {}, (4000 * 1.25 + 1000 * 2.5) / 1e6, "listed"),
        ("openai/gpt-4o", {"prices": {"currency": "CNY", "per_usd": 7}}, 7 * 0.0075, "listed"),
        ("gpt-4o", {"prices": {"currency": "CNY"}}, None, "unknown"),
        ("gpt-4o", {"models": [{"match": "gpt-*", "price": {"input": 1, "cache_read": 0}}]}, 0.00125, "configured"),
        ("m", {**PRICED, "prices": {"cache_read": 0.5, "cache_write": 1}}, 0.006, "configured"),
        ("home-made", {}, None, "unknown"),
    ],
)
async def test_prices_come_from_the_configuration_or_else_the_table(database, model, settings, cost, source):
    report = await report_of(database, [row(**FOLDED, model=model)], settings)
    assert report["total"]["cost"] == pytest.approx(cost)
    assert report["prices"] == {model: source}
    if cost is None:
        assert report["total"]["cost_ratio"] == pytest.approx(1650 / 6150)


async def test_a_history_past_a_price_tier_would_have_paid_that_tier(database):
    long = row(model="gemini-2.5-pro", action="folded", tokens_in=300_000, tokens_sent=100_000)
    total = (await report_of(database, [long], {}))["total"]
    assert (total["cost"], total["cost_unfolded"]) == pytest.approx((0.1 * 1.25, 0.3 * 2.5))


async def test_times_and_occupancy(database):
    folded = [row(**FOLDED | {"tokens_sent": n}, budget=11_000, tokens_fixed=1000) for n in (4000, 7000, 10_000)]
    report = await report_of(database, [*folded, *(row(first_token_ms=ms, budget=11_000) for ms in range(101))])
    assert report["first_token_ms"] == {"count": 101, "median": 50, "p95": 95}
    assert (report["occupancy"]["median"], report["occupancy"]["healthy"]["count"]) == (0.6, 1)


async def test_each_warning_names_its_session_and_healthy_sessions_get_none(database):
    def session(name, sizes, **columns):
        growth = zip([0, *sizes], sizes, strict=False)
        made = [{"tokens_in": n, "tokens_sent": n, "reused_in": last, "reused_sent": last} for last, n in growth]
        return [row(session=name, budget=24_000, **figures | columns) for figures in made]

    spiking = session("spiking", [1000, 1100, 1200, 9000, 9100])
    rows = [
        *session("opening", [10, 3000, 9000]),
        *session("growing within budget", list(range(1000, 20_000, 1000))),
        *session("sawtooth", [9000, 15_000, 23_000] * 8, tokens_in=400_000, reused_in=399_000),
        *session("greeting", [150], tokens_in=40),
        *session("near once", [900, 950, 500], window=1000),
        *spiking,
        *session("growing", list(range(20_000, 32_000, 1000))),
        *session("cramped", [910, 950, 930], window=1000),
        *session("thrashing", [5000] * 5, tokens_in=8000, reused_in=7900, reused_sent=0, action="folded"),
    ]
    warnings = {found["session"]: found for found in (await report_of(database, rows))["warnings"]}
    signs = {"spiking": "spike", "growing": "linear_growth", "cramped": "near_window", "thrashing": "costs_more"}
    assert {name: found["sign"] for name, found in warnings.items()} == signs
    assert warnings["spiking"]["request"] == spiking[3]["id"]


@pytest.mark.both_databases
async def test_the_command_groups_and_filters(database, db):
    hostile = "evil\x1b[2J\nWarnings: none"
    rows = [row(**FOLDED), row(**FOLDED, at=LOGGED_AT + 86400, policy="qa"), row(tenant="bank", model=hostile)]
    await insert(database, rows)

    async def stats(*flags):
        done = await run_cli("stats", "--db", db, *flags, env=os.environ | {"TZ": "CST-10"})
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) if "--json" in flags else done.stdout

    report = await stats("--json", "--tenant", "shop")
    assert [(group["day"], group["calls"]) for group in report["by_day"]] == [("2026-09-22", 1), ("2026-09-23", 1)]
    assert [(group["policy"], group["calls"]) for group in report["by_policy"]] == [("default", 1), ("qa", 1)]
    assert [(group["model"], group["tokens_saved"]) for group in report["by_model"]] == [("m", 90_000)]
    assert (await stats("--json", "--since", "2026-09-23"))["calls"] == 1
    text = await stats()
    assert "90,000" in text and "Measured:" in text and "Estimated (~):" in text and "for want of a price" in text
    assert "\x1b" not in text and text.count("\nWarnings:") == 1
    assert await stats("--tenant", "nobody") == "No logged request matches.\n"


async def sample_of(proxy):
    await proxy.services.writer.flush()
    return (await build_report(proxy.services.database, proxy.services.config, Filter(), 20))["sample"]


@pytest.mark.parametrize(("reply", "used"), [("Zebras graze beside Kilimanjaro.", 1), ("I have no idea, sorry.", 0)])
async def test_a_recall_counts_as_used_when_the_reply_takes_words_from_it(start, upstream, reply, used):
    async def answer(request):
        return web.json_response(completion(reply))

    upstream.handler, proxy = answer, await start(budget=1500)
    told = [user("Tell me about safaris?"), assistant("On safaris, zebras graze beside Kilimanjaro. " * 16)]
    await proxy.chat([*small_talk(2), *told, *small_talk(24, seed=1), user("What did you say in turn 3?")])
    assert "Kilimanjaro" in upstream.last.text
    assert (await sample_of(proxy))["recalls_used"] == {"count": used, "of": 1, "share": used}


async def test_a_damaged_record_is_left_out_of_the_sample(database):
    sample = (await report_of(database, [row(**FOLDED, budget=8000)], sample=5))["sample"]
    assert (sample["sessions"], sample["unreadable"]) == (0, 1)
