import os
import re
import shlex
import signal
from http.cookiejar import CookieJar
from pathlib import Path
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest

from ctxfold.policies.explain.loss import Loss, taken_values
from ctxfold.proxy.audit.logged import Reader, reply_of
from ctxfold.proxy.demo.conversations import conversations
from ctxfold.proxy.demo.stage import open_stage
from ctxfold.storage.records import Filter, each_record
from tests.audit.support import cli_json, on_terminal
from tests.support.proxies import run_cli

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.soak
async def test_the_demo_reports_its_own_log_and_the_manual_runs_on_it(tmp_path, upstream):
    options = {"cwd": tmp_path, "env": os.environ | {"CTXFOLD_DB": str(tmp_path / "real.db")}}
    done = await run_cli("demo", "--db", "demo.db", **options)
    assert (done.returncode, done.stderr) == (0, "")
    assert "The upstream is scripted" in done.stdout
    assert "<ctxfold-memory>" in done.stdout
    rows = await cli_json("log", "list", "--session", "support-chat", "--limit", 999, "--db", "demo.db", **options)
    assert re.search(rf"support-chat +{len(rows)} .* {sum(row['tokens_sent'] for row in rows):,} ", done.stdout)

    again = await run_cli("demo", "--db", "demo.db", **options)
    assert (again.returncode, "already holds a log" in again.stderr) == (2, True)
    assert not (tmp_path / "real.db").exists()

    manual = (DOCS / "audit.md").read_text() + (DOCS / "eval.md").read_text()
    (tmp_path / "cases.yaml").write_text(re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1])
    upstream.reply = "Your claim is CLM-40172."
    for line in re.findall(r"^ctxfold ((?!demo).*?)(?: +#.*)?$", manual, re.MULTILINE):
        command, _, target = line.replace("http://127.0.0.1:8080/v1", upstream.url).partition(" > ")
        ran = await run_cli(*shlex.split(re.sub(r"\bID\b", rows[0]["id"], command)), cwd=tmp_path)
        is_scored = "below the threshold" in ran.stdout
        assert (ran.returncode, ran.stderr) == (is_scored, ""), line
        if target:
            (tmp_path / target).write_text(ran.stdout)


def test_on_a_terminal_the_demo_serves_the_inspector_until_it_is_interrupted():
    with on_terminal("demo") as (process, read):
        address = re.search(r"http://127\.0\.0\.1\S+", read("Press Ctrl-C"))[0]
        with build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar())).open(address, timeout=60) as page:
            assert "scripted-demo" in page.read().decode()
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in read()
        assert process.wait(60) == 0


@pytest.mark.soak
async def test_each_scripted_reply_has_in_its_prompt_what_it_states(tmp_path):
    async with open_stage(str(tmp_path / "demo.db")) as stage:
        for conversation in conversations():
            await stage.play(conversation, lambda _: None)
        reader, loss, last = Reader(), Loss(), []

        def visit(row, record):
            request, history, _ = reader.arguments(record)
            loss.add(taken_values(request, history, reply_of(record)), history, record.state, row["preview"])
            last[:] = [record.sent]

        await stage.services.database.read(each_record, Filter(), visit)
    # Three ids and a company's name; the replies on other subjects take nothing from their histories.
    assert (loss.taken, loss.misses, b"allergic to wool" in last[0]) == (4, [], True)
