import asyncio
import os
import random

import aiohttp
import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from ctxfold.storage import search
from ctxfold.storage.search import Search, find_requests, find_sessions, requests_around, with_calls
from tests.inspector.support import LOGGED_AT, admin, insert, row
from tests.support.proxies import ADMIN_TOKEN
from tests.support.talk import user
from tests.support.upstream import completion


async def previews(proxy, **query):
    return [found["preview"] for found in (await (await admin(proxy, "admin/requests", **query)).json())["data"]]


async def samples(proxy, name):
    families = text_string_to_metric_families(await (await admin(proxy, "metrics")).text())
    return [sample for family in families for sample in family.samples if sample.name == name]


@pytest.mark.both_databases
async def test_a_request_that_just_ended_is_listed_and_shown_in_full(start, upstream):
    proxy = await start()
    await proxy.chat([user("你好")])
    [listed] = (await (await admin(proxy, "admin/requests")).json())["data"]
    assert (listed["preview"], listed["status"]) == ("你好", 200)
    shown = await (await admin(proxy, f"admin/requests/{listed['id']}")).json()
    assert shown["sent"].encode() == upstream.last.body
    assert shown["reply"]["choices"][0]["message"]["content"] == "OK."

    missing = await admin(proxy, "admin/requests/nope")
    assert missing.status == 404 and "'nope'" in (await missing.json())["error"]["message"]


@pytest.mark.both_databases
async def test_filters_and_search_take_text_literally(start):
    proxy = await start()
    rows = [
        row(preview="100% sure", at=LOGGED_AT - 60),
        row(preview="1000 Sure", user="ann"),
        row(preview="a_b/c\\ '发票'", model="other", error="boom"),
        row(preview="axb", tenant="bank", action="folded", session="Ticket-7"),
    ]
    await insert(proxy.services.database, rows)
    for query, expected in [
        ({"q": "0%"}, [0]),
        ({"q": "SURE"}, [1, 0]),
        ({"q": "a_b"}, [2]),
        ({"q": "b/c\\ '发"}, [2]),
        ({"q": "ticket-"}, [3]),
        ({"q": "\0"}, []),
        ({"session": "\0"}, []),
        ({"user": "ann"}, [1]),
        ({"model": "other"}, [2]),
        ({"failed": "true"}, [2]),
        ({"tenant": "bank", "action": "folded"}, [3]),
        ({"tenant": "shop", "action": "folded"}, []),
        ({"since": str(LOGGED_AT - 1)}, [3, 2, 1]),
        ({"since": "2026-09-21T14:13:00Z"}, [3, 2, 1]),
    ]:
        assert await previews(proxy, **query) == [rows[at]["preview"] for at in expected], query

    first = await (await admin(proxy, "admin/requests", limit=3)).json()
    rest = await (await admin(proxy, "admin/requests", limit=3, before=first["next"])).json()
    assert [found["id"] for found in first["data"] + rest["data"]] == [made["id"] for made in reversed(rows)]
    assert rest["next"] is None


async def test_a_bad_parameter_is_named(start):
    proxy = await start()
    for name, value, said in [
        ("limit", "0", "limit must be"),
        ("limit", "1001", "limit must be"),
        ("before", "9" * 30, "before must be"),
        ("before", "-1", "before must be"),
        ("since", "yesterday", "since must be"),
        ("failed", "yes", "failed must be"),
        ("q", "x" * 1001, "q is longer"),
        ("tennant", "shop", "did you mean 'tenant'?"),
    ]:
        response = await admin(proxy, "admin/requests", **{name: value})
        assert response.status == 400 and said in (await response.json())["error"]["message"]


@pytest.mark.both_databases
@pytest.mark.parametrize("seconds", [0, 60])
async def test_paging_finds_everything_once_however_often_time_runs_out(database, monkeypatch, seconds):
    monkeypatch.setattr(search, "SCAN_SECONDS", seconds)
    rng = random.Random(1)
    rows = [
        row(
            tenant=rng.choice("ab"),
            session=f"s{at // 100 + rng.randrange(12)}",
            kind=rng.choice(["chat", "chat", "side"]),
            preview="needle" * (rng.random() < 0.02),
        )
        for at in range(3500)
    ]
    await insert(database, rows)

    async def every(finder, wanted):
        pages = [await database.read(finder, wanted, None, 37)]
        while pages[-1].next:
            pages.append(await database.read(finder, wanted, pages[-1].next, 37))
        if wanted.text == "nothing":
            assert pages[0].timed_out == (seconds == 0)
        return [found for page in pages for found in page.rows]

    for wanted in (Search(), Search("needle"), Search("nothing"), Search(session="s20"), Search("needle", tenant="a")):
        matching = [
            made
            for made in reversed(rows)
            if wanted.text in made["preview"] and wanted.tenant in made["tenant"]
            if wanted.session in ("", made["session"])
        ]
        assert [found["id"] for found in await every(find_requests, wanted)] == [made["id"] for made in matching]
        newest = {}
        for made in matching:
            newest.setdefault((made["tenant"], made["session"]), made["id"])
        calls = [sum((made["tenant"], made["session"]) == key for made in rows) for key in newest]
        listed = await database.read(with_calls, await every(find_sessions, wanted))
        assert [(found["id"], found["calls"]) for found in listed] == list(zip(newest.values(), calls, strict=True))


async def test_the_chart_is_centred_on_its_request(database):
    await insert(database, [row(turn=turn, tenant=tenant) for turn in range(30) for tenant in ("shop", "bank")])
    listed = (await database.read(find_requests, Search(tenant="shop"), None, 30)).rows[::-1]
    for turn, first in ((0, 0), (15, 11), (29, 20)):
        around = await database.read(requests_around, listed[turn], 10)
        assert [found["turn"] for found in around] == list(range(first, first + 10))


async def test_metrics_count_tokens_and_give_no_series_to_a_model_that_never_answered(start, upstream):
    async def answer(request):
        if (await request.json())["model"] != "real":
            return web.json_response({"error": {"message": "no such model"}}, status=404)
        usage = {"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 5}}
        return web.json_response(completion(usage=usage))

    upstream.handler, proxy = answer, await start()
    sent = int((await proxy.chat([user("Hi")], model="real")).headers["x-ctxfold-tokens-sent"])
    await proxy.http.post("/v1/chat/completions", json={"model": "typo", "messages": [user("Hi")]})

    calls = {(s.labels["model"], s.labels["status"]): s.value for s in await samples(proxy, "ctxfold_requests_total")}
    assert calls == {("real", "200"): 1, ("other", "404"): 1}
    tokens = {
        s.labels["type"]: s.value for s in await samples(proxy, "ctxfold_tokens_total") if "real" in s.labels.values()
    }
    assert tokens == {"received": sent, "sent": sent, "cached": 5, "completion": 2}


async def test_metrics_add_up_over_workers(launch, tmp_path):
    (tmp_path / "config.yaml").write_text(f"admin_token: {ADMIN_TOKEN}")
    proxy = await launch(
        "--workers", 2, "--config", tmp_path / "config.yaml", env=os.environ | {"TMPDIR": str(tmp_path)}
    )

    async def chat():  # on a connection of its own, so that either worker may take it
        async with aiohttp.request(
            "POST", f"{proxy.address}/v1/chat/completions", json={"messages": [user("Hi")]}
        ) as r:
            assert r.status == 200

    def workers_that_counted():
        return len(list(tmp_path.glob("ctxfold-metrics-*/counter_*.db")))

    sent = 0
    async with asyncio.timeout(60):
        while workers_that_counted() < 2:
            await asyncio.gather(*(chat() for _ in range(10)))
            sent += 10
        while (counted := sum(sample.value for sample in await samples(proxy, "ctxfold_requests_total"))) < sent:
            await asyncio.sleep(0.05)  # the other worker counts a call a moment after it ends
    assert counted == sent
