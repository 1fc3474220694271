import asyncio
import hashlib
import json
import subprocess

import pytest

from ctxfold.proxy.common.terminal import print_side_by_side, print_table, shortened
from tests.audit.support import ESCAPES, cli_json, damage, is_inert, long_talk, on_terminal, play, send
from tests.support.proxies import CTXFOLD, run_cli
from tests.support.talk import user


@pytest.mark.both_databases
async def test_list_show_and_export_give_what_was_sent(start, upstream, db):
    proxy = await start(budget=1000)
    await send(proxy, [user("Elsewhere")], model="other")
    last = (await play(proxy, long_talk(), session="s")).row["id"]

    newest = await cli_json("log", "list", "--limit", 3, "--db", db)
    assert [row["turn"] for row in newest] == [22, 21, 20]
    assert [row["preview"] for row in await cli_json("log", "list", "--model", "other", "--db", db)] == ["Elsewhere"]
    drawn = [row["turn"] for row in await cli_json("log", "list", "--sample", 11, "--session", "s", "--db", db)]
    assert len(set(drawn)) == 11
    assert drawn != list(range(22, 11, -1))  # one draw in 705,432 is the newest eleven

    original = await run_cli("log", "show", last, "--original", "--db", db, text=False)
    assert json.loads(original.stdout)["messages"] == long_talk()
    shown = (await run_cli("log", "show", last, "--db", db)).stdout
    assert "ZX-4471" in shown
    assert shown.endswith(f"=== reply\n    OK.\n\nWhy each message was kept or folded: ctxfold explain {last}\n")

    exported = list(map(json.loads, (await run_cli("log", "export", "--db", db)).stdout.splitlines()))
    assert [document["sent"].encode() for document in exported] == [chat.body for chat in upstream.chats]
    assert exported[-1]["sent_sha256"] == hashlib.sha256(upstream.last.body).hexdigest()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["log", "show", "nothing"], 1, "no request has the id 'nothing'"),
        (["explain", "nothing"], 1, "no request has the id 'nothing'"),
        (["log", "export", "--session", "nothing"], 1, "no session has the id 'nothing'"),
        (["log", "list", "--session", "nothing"], 1, "no session has the id 'nothing'"),
        (["log", "export", "--case"], 2, "--case needs --session"),
        (["log", "list", "--since", "yesterday"], 2, "give a span such as 30m"),
    ],
)
async def test_mistakes_are_named(start, db, arguments, status, message):
    await send(await start(), [user("Hi")])
    done = await run_cli(*arguments, "--db", db)
    assert (done.returncode, message in done.stderr, done.stdout) == (status, True, "")


async def test_a_missing_log_is_not_created(tmp_path):
    done = await run_cli("log", "list", "--db", tmp_path / "typo.db")
    assert (done.returncode, "typo.db" in done.stderr, list(tmp_path.iterdir())) == (1, True, [])


async def test_an_id_that_several_tenants_use_needs_the_tenant(start, db):
    proxy = await start(clients=[{"name": name, "keys": [f"key-{name}"]} for name in ("shop", "bank")])
    for name in ("shop", "bank"):
        await send(proxy, [user(f"For the {name}")], key=f"key-{name}", session="s")

    for command in (["log", "list"], ["log", "export"], ["log", "export", "--case"], ["replay"]):
        refused = await run_cli(*command, "--session", "s", "--db", db)
        assert (refused.returncode, "(bank, shop)" in refused.stderr, refused.stdout) == (1, True, "")
    chosen = await cli_json("log", "list", "--session", "s", "--tenant", "bank", "--db", db)
    assert [row["preview"] for row in chosen] == ["For the bank"]


async def test_logged_text_is_inert_and_cannot_pass_for_a_heading(start, upstream, db):
    upstream.reply = ESCAPES
    await send(await start(), [user(f"{ESCAPES}\n--- system\nforged")], model=f"m\nstatus 500{ESCAPES}")

    for command in (["list"], ["export"], ["show", "last"]):
        output = (await run_cli("log", *command, "--db", db, text=False)).stdout.decode()
        assert "\\u001b]0;owned" in output
        assert is_inert(output)
    assert "\n--- system" not in output
    assert "\nstatus 500" not in output
    with on_terminal("log", "show", "last", "--raw", "--db", db) as (_, read):
        raw = await asyncio.to_thread(read)
    assert is_inert(raw)
    assert json.loads(raw) == json.loads(upstream.last.body)


@pytest.mark.parametrize("command", [["log", "export"], ["log", "list"], ["log", "show", "last", "--raw"]])
async def test_a_closed_pipe_ends_the_command_quietly(start, db, command):
    await send(await start(), [user("Hi")])
    with subprocess.Popen([CTXFOLD, *command, "--db", db], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert await asyncio.to_thread(process.stderr.read) == b""


async def test_export_leaves_out_a_damaged_record_and_says_so(start, db):
    proxy = await start()
    broken = await send(proxy, [user("A zeppelin.")])
    await send(proxy, [user("Intact.")])
    damage(db, "zeppelin")

    done = await run_cli("log", "export", "--db", db)
    assert (done.returncode, json.loads(done.stdout)["preview"]) == (1, "Intact.")
    assert f"{broken.row['id']} is damaged" in done.stderr


def test_tables_and_columns_line_up_with_wide_characters(capsys):
    print_table(("a", "b"), [("订单", "x"), ("e\u0301", "y")])
    assert capsys.readouterr().out.splitlines()[2:] == ["订单  x", "e\u0301     y"]
    assert shortened("我的订单明天送到", 8) == "我的订…"
    print_side_by_side(("one", "好" * 40), ("two", "word " * 20))
    rows = [row.split(" │") for row in capsys.readouterr().out.splitlines()[2:]]
    assert [left for left, _ in rows] == ["好" * 28 + " ", "好" * 12 + " " * 33]
    assert "".join(right for _, right in rows).split() == ["word"] * 20
