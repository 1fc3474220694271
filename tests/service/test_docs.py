"""The examples in the documentation run."""

import asyncio
import re
import shlex
from pathlib import Path

import pytest

from ctxfold.proxy.config.settings import load_config
from tests.support.proxies import KEY, run_cli
from tests.support.talk import user

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    found = re.findall(
        rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )
    assert found
    return found


async def test_the_tour_runs(serve, upstream, monkeypatch):
    proxy, names = await serve(), {}
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    tour = "\n".join(blocks("applications.md", "python")).replace("http://127.0.0.1:8787", proxy.address)
    await asyncio.to_thread(exec, tour, names)
    names["client"].close()
    _, second, third = upstream.chats
    assert second.messages[-1]["content"].startswith(blocks("applications.md", "text")[0])
    assert "allergic to peanuts" in third.text
    assert await proxy.records() == []


async def test_the_erasure_commands_run(serve, db):
    proxy = await serve()
    await proxy.chat([user("Hello")], user="customer-7")
    for line in blocks("erasure.md", "sh")[0].splitlines():
        done = await run_cli(*shlex.split(line)[1:], "--db", db)
        assert done.returncode == 0, done.stderr
    assert await proxy.records() == []


@pytest.mark.parametrize("page", ["applications.md", "erasure.md", "summariser.md"])
def test_the_settings_load(page, tmp_path):
    for block in blocks(page, "yaml"):
        (path := tmp_path / "config.yaml").write_text(block)
        assert load_config(path) != load_config()
