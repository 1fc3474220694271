"""The inspector's pages for records that are out of the ordinary."""

import html
import random
import re

import pytest
from aiohttp import web

from benchmarks.large_log import generate
from ctxfold.policies.explain.provenance import Part
from ctxfold.proxy.admin.panes import excerpt
from tests.inspector.support import admin, insert, play, row, support_talk
from tests.support.proxies import AS_ADMIN, run_cli
from tests.support.talk import assistant, small_talk, system, user

VIEWS = ("", "/changes", "/facts", "/snapshots", "/what-if", "/what-if?policy=support", "/what-if?policy=passthrough")


async def text_of(proxy, path, status=200):
    response = await proxy.http.get(f"/ctxfold/ui/{path}", headers=AS_ADMIN)
    assert response.status == status, (path, await response.text())
    return html.unescape(await response.text())


@pytest.mark.both_databases
async def test_every_kind_of_record_has_every_page(start, upstream, tmp_path):
    (tmp_path / "shadow.yaml").write_text("shadow: true")
    summariser = {"url": upstream.url, "model": "small"}
    proxy = await start(budget=1500, policies={"shadow": str(tmp_path / "shadow.yaml")}, summariser=summariser)
    await play(proxy, support_talk(), session="summarised")
    await proxy.chat(support_talk(), policy="shadow")
    await proxy.chat(support_talk(), bypass="1")
    await proxy.chat([system()])
    await proxy.chat([assistant("I go first.")])
    await proxy.chat([user([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}])])
    await proxy.http.post("/v1/chat/completions", data=rb'{"messages":[{"role":"user","content":"half \ud83d\u0000"}]}')

    async def refuse(request):
        return web.Response(status=500, body=b"<h1>\xff broken")

    upstream.handler = refuse
    await proxy.http.post("/v1/chat/completions", json={"messages": [user("Anyone there?")]})

    rows = (await (await admin(proxy, "admin/requests")).json())["data"]
    unusual = [found for found in rows if found["session"] != "summarised" or found["kind"] == "summary"]
    assert {found["kind"] for found in unusual} == {"chat", "summary"}
    shown = ""
    for found in unusual:
        shown += "".join([await text_of(proxy, f"requests/{found['id']}{view}") for view in VIEWS])
        assert (await admin(proxy, "ui/session", session=found["session"])).status == 200
    for said in ("As planned", "x-ctxfold-bypass", "summariser", "ended with status 500", "broken", "[image]"):
        assert said in shown
    assert "Anyone there?" in await text_of(proxy, "requests?failed=true") + await text_of(proxy, "sessions")


async def test_erased_text_leaves_pages_that_had_shown_it(start):
    proxy = await start()
    told = await play(proxy, [user("I'm allergic to peanuts.")], session="one", user="ann")
    quoting = await play(proxy, [user("Suggest a snack.")], session="two", user="ann")
    source = re.search(r"ui/(profile/\w+)", await text_of(proxy, f"requests/{quoting}"))[1]
    assert "peanuts" in await text_of(proxy, f"requests/{told}")

    assert (await run_cli("forget", "--session", "one", "--yes", "--db", proxy.db)).returncode == 0
    for view in VIEWS:
        page = await text_of(proxy, f"requests/{quoting}{view}")
        assert "has since been erased" in page and "peanuts" not in page
    for path in (f"requests/{told}", f"requests/{quoting}/sent", source, "session?session=one"):
        assert "peanuts" not in await text_of(proxy, path, 404)


async def test_a_long_history_comes_in_pages_and_a_source_link_finds_its_page(start):
    proxy = await start(budget=1500)
    pasted = user("Read this: " + "filler " * 2000 + "THE END")
    talk = [*small_talk(150), user("My ticket is ZX-4471."), assistant(), pasted, assistant(), *small_talk(20, seed=1)]
    await proxy.chat([*talk, user("Well?")])
    first = await text_of(proxy, "requests/last")
    assert "Page 1 of 2" in first and 'id="m344"' in first and 'id="m0"' not in first
    assert 'id="m0"' in await text_of(proxy, "requests/last?message=0")
    second = await text_of(proxy, "requests/last?message=300")
    assert 'id="m300"' in second and "more characters" in second
    assert "filler " * 2000 + "THE END" in re.sub("</?mark.*?>", "", await text_of(proxy, "requests/last?message=302"))
    assert "Page 2 of 2" in await text_of(proxy, "requests/last?page=99")


async def test_what_if_takes_configured_names_and_never_a_file(start, tmp_path):
    (policy := tmp_path / "mine.yaml").write_text("extends: truncate")
    proxy = await start(policies={"mine": str(policy)}, policy=str(policy), budget=1500)
    await proxy.chat(support_talk())
    assert "Under mine" in await text_of(proxy, "requests/last/what-if?policy=mine")
    assert "No policy is named" in await text_of(proxy, f"requests/last/what-if?policy={policy}", 400)


async def test_tenants_that_share_a_session_id_are_never_shown_as_one(start):
    proxy = await start()
    await proxy.chat([user("from the first")], session="s", key="key-1")
    request_id = await play(proxy, [user("from the second")], session="s", key="key-2")
    links = re.findall(r'href="/ctxfold/ui/(session\?[^"]+)', await text_of(proxy, "session?session=s"))
    assert [re.findall("from the (?:first|second)", await text_of(proxy, link)) for link in links] == [
        ["from the second"],
        ["from the first"],
    ]
    assert "As received" in await text_of(proxy, f"?q={request_id}")


async def test_a_damaged_or_unknown_record_says_so(start):
    proxy = await start()
    await insert(proxy.services.database, [row(id="broken")])
    assert "The record is damaged" in await text_of(proxy, "requests/broken", 500)
    assert "no request has the id 'nope'" in await text_of(proxy, "requests/nope", 404)


def test_an_excerpt_keeps_the_text_and_marks_every_quotation():
    rng = random.Random(0)
    for _ in range(300):
        text = "".join(rng.choices("ab ", k=rng.choice([1, 50, 900, 9000])))
        spans = [(start := rng.randrange(len(text)), start + rng.randrange(1, 80)) for _ in range(rng.randrange(4))]
        shown = excerpt(text, [Part(0, "fact", 1, "", text[start:end], start=start) for start, end in spans])
        assert "".join(span.text for span in shown.head) + shown.rest == text[: len(text) - shown.left_out]
        marked = [bool(span.layer) for span in shown.head for _ in span.text]
        quoted = {at for start, end in spans for at in range(start, min(end, len(text)))}
        assert {at for at, is_marked in enumerate(marked) if is_marked} == quoted


@pytest.mark.soak
async def test_the_benchmark_generates_a_log_that_verifies(db):
    await generate(db, total=1000, long_turns=5)
    assert (await run_cli("verify", "--db", db)).stdout.startswith("1,000 intact, 0")
