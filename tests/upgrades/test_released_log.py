"""A log that a released version wrote opens whole, on both databases."""

import hashlib
import html
import json
import lzma
import re

import pytest

from ctxfold.policies.settings.policy import Recall
from ctxfold.policies.state.render import HEADINGS
from ctxfold.proxy.audit.logged import Reader, explain_record
from ctxfold.proxy.audit.replay import check
from tests.audit.support import cli_json
from tests.service.support import call, is_stored
from tests.support.proxies import AS_ADMIN, run_cli
from tests.support.talk import user
from tests.support.upstream import serving_upstream
from tests.upgrades.write_log import DAY, FOLDER, PROFILE, SHOP, SUMMARY

SHOP_ROUTE = "/ctxfold/v1/sessions/shop"

pytestmark = pytest.mark.both_databases


@pytest.fixture
def db(request, tmp_path):
    stored = lzma.decompress((FOLDER / f"0.1.0.{request.param}.xz").read_bytes())
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").restored(stored)
    (tmp_path / "ctxfold.db").write_bytes(stored)
    return str(tmp_path / "ctxfold.db")


async def test_every_body_is_rebuilt_as_the_upstream_received_it(db):
    sent = json.loads((FOLDER / "0.1.0.json").read_text())["postgresql" if "://" in db else "sqlite"]
    report = await cli_json("verify", "--db", db)
    assert (report["intact"], len(report["erased"]), report["damaged"]) == (len(sent) - 2, 1, [])
    exported = list(map(json.loads, (await run_cli("log", "export", "--db", db)).stdout.splitlines()))
    assert {row["format"] for row in exported} == {"chat"}
    assert len({row["sent_sha256"] for row in exported}.intersection(sent)) == report["intact"]
    raw = (await run_cli("log", "show", "last", "--raw", "--db", db, text=False)).stdout
    assert hashlib.sha256(raw).hexdigest() in sent

    replayed = await cli_json("replay", "--all", "--db", db)
    assert replayed["older"] + replayed["unplanned"] == report["intact"]
    assert await cli_json("stats", "--db", db)


async def test_every_record_is_explained_and_shown_as_it_was_sent(start):
    proxy, reader = await start(), Reader()
    for record in await proxy.records():
        assert check(record, reader).outcome in ("older", "unplanned", "erased")
        path = f"/ctxfold/ui/requests/{record.row['id']}"
        if record.row["action"] != "folded" and not record.extras.restored:
            continue
        prompt = "\n".join(message["content"] or "" for message in json.loads(record.sent)["messages"])
        lines = [part for part in explain_record(record).parts if part.block and part.layer != "frame"]
        assert lines
        assert all(line.text in prompt and line.remark in prompt for line in lines)
        page = html.unescape(await (await proxy.http.get(path, headers=AS_ADMIN)).text())
        assert all(f">{heading}</h3>" in page for heading in re.findall(r"(?m)^\[# (.*)\]$", prompt))
        for view in ("facts", "snapshots", "what-if?policy=qa"):
            assert (await proxy.http.get(f"{path}/{view}", headers=AS_ADMIN)).status == 200


async def test_a_live_session_keeps_all_that_cannot_be_derived_again(start, upstream):
    async with serving_upstream() as model:
        proxy = await start(budget=1400, summariser={"url": model.url, "model": "small"})
        assert await call(proxy, "GET", f"{SHOP_ROUTE}/state") == {"order": "A88213", "stage": "packing"}
        facts = [fact["text"] for fact in (await call(proxy, "GET", f"{SHOP_ROUTE}/facts"))["data"]]
        assert facts[0] == "gold member"
        assert any("A88213" in text for text in facts)
        assert (await call(proxy, "GET", f"{SHOP_ROUTE}/context"))["tokens"] <= 1400
        snapshots = (await call(proxy, "GET", f"{SHOP_ROUTE}/snapshots"))["data"]
        assert [snapshot["name"] for snapshot in snapshots] == ["billing", "before the garden"]
        assert "make it black" in json.dumps(snapshots[1]["lines"])

        await proxy.chat([user("And now?")], session="shop")
    assert len(upstream.last.messages) < len(SHOP)
    assert all(text in upstream.last.text for text in (SUMMARY, DAY, "gold member", "packing"))
    assert [entry.scene for entry in (await proxy.records(kind="chat"))[-1].state.timeline][:2] == [
        "billing",
        "garden",
    ]


async def test_a_profile_is_kept_and_what_was_erased_stays_erased(start, upstream):
    proxy = await start()
    profile = await call(proxy, "GET", "/ctxfold/v1/users/ana")
    assert [fact["text"] for fact in profile["facts"]] == ["I'm allergic to peanuts."]
    assert not await is_stored(proxy, "QX-7731")

    await proxy.chat([*PROFILE, user("Thanks.")], user="ana")  # the client still has the erased message
    await proxy.chat([user("What is my phone number, and what can I eat?")], user="ana")
    assert "peanuts" in upstream.last.text
    assert "555-0142" not in upstream.last.text


async def test_the_log_has_a_policy_key_and_a_layer_that_are_gone(start):
    folded = [record for record in await (await start()).records() if record.row["action"] == "folded"]
    assert json.loads(folded[0].policy_text)["recall"].keys() - set(Recall.__struct_fields__)
    assert {line.layer for record in folded for line in record.state.fold.memory.lines} - HEADINGS.keys()


async def test_rebuilding_bytes_decodes_none_of_the_engines_types(start, monkeypatch):
    for decoder in ("decode_state", "Extras"):
        monkeypatch.setattr(f"ctxfold.storage.records.{decoder}", None)
    assert all(record.received for record in await (await start()).records())
