"""`ctxfold check`."""

import json

import pytest
import yaml

from ctxfold.policies.settings.schema import convert, merged
from ctxfold.proxy.config.settings import Config
from ctxfold.proxy.hosting.check import check_all
from tests.support.proxies import run_cli
from tests.support.upstream import answers
from tests.transport.support import raw_upstream, refusing_port

GOOD_SUMMARY = (
    "Goal: replace a cracked shade\nDone: ordered for order 48213\nHard facts: do not leave it with neighbours"
)


@pytest.fixture
def check(upstream, db):
    async def run(**settings):
        config = convert(merged({"upstream": {"url": upstream.url}, "db": db}, settings), Config, "test")
        return {subject: (ok, detail) for subject, ok, detail in await check_all(config)}

    return run


async def test_a_whole_deployment_passes_and_nothing_is_created(upstream, tmp_path):
    upstream.reply = GOOD_SUMMARY
    upstream.routes = {
        "/v1/models": answers({}, 401),
        "/v1/embeddings": {"data": [{"index": 0, "embedding": [3.0, 4.0]}] * 64},
    }
    endpoint, path = {"url": upstream.url, "model": "small"}, tmp_path / "config.yaml"
    summariser = {**endpoint, "api_key": "sk-summaries", "extra_body": {"temperature": 0}}
    path.write_text(yaml.dump({"upstream": {"url": upstream.url}, "summariser": summariser, "embeddings": endpoint}))
    result = await run_cli("check", "--config", path, "--json", cwd=tmp_path)

    report = json.loads(result.stdout)
    assert (result.returncode, report["ok"]) == (0, True)
    subjects = [check["subject"] for check in report["checks"]]
    assert subjects == ["configuration", "policy", "db", "upstream", "summariser", "embeddings"]
    [summary] = upstream.chats
    assert (summary.headers["authorization"], json.loads(summary.body)["temperature"]) == ("Bearer sk-summaries", 0)
    assert list(tmp_path.iterdir()) == [path]


async def test_a_mistake_in_the_file_fails_the_command(upstream, tmp_path):
    (path := tmp_path / "config.yaml").write_text("bugdet: 900")
    result = await run_cli("check", "--config", path, "--upstream", upstream.url)
    assert result.returncode == 1
    assert result.stdout.startswith(f"FAILED  configuration: {path}")
    assert "did you mean 'budget'?" in result.stdout


async def test_every_policy_is_checked(check, tmp_path):
    (broken := tmp_path / "broken.yaml").write_text("shadw: true")
    found = await check(policies={"a": str(broken)}, models=[{"match": "m", "policy": str(tmp_path / "gone.yaml")}])
    assert found["policy"] == (True, "default is valid; its embedding model is the bundled WordLlama l2_supercat")
    assert found["policies.a"] == (False, f"{broken}: unknown key 'shadw'; did you mean 'shadow'?")
    assert found["models[0].policy"] == (False, f"{tmp_path}/gone.yaml: No such file or directory")


@pytest.mark.parametrize(
    ("status", "key", "ok"),
    [(200, "k", True), (401, None, True), (404, None, True), (401, "k", False), (503, None, False), (301, None, False)],
)
async def test_what_counts_as_reaching_the_upstream(check, upstream, status, key, ok):
    upstream.routes["/v1/models"] = answers({}, status)
    assert (await check(upstream={"api_key": key}))["upstream"][0] is ok


async def test_a_url_without_v1_gets_a_hint(check, upstream):
    upstream.routes["/v1/models"] = {}
    ok, detail = (await check(upstream={"url": upstream.url.removesuffix("/v1")}))["upstream"]
    assert not ok
    assert detail.endswith(f"did you mean {upstream.url}?")


async def test_dead_and_silent_servers_each_fail(check):
    with refusing_port() as port:
        async with raw_upstream(lambda reader, writer: reader.read()) as silent:
            dead = {"url": f"http://127.0.0.1:{port}/v1", "model": "m"}
            found = await check(
                upstream={"url": dead["url"]},
                models=[{"match": "m", "upstream": {"url": silent, "timeout_seconds": 0.2}}],
                summariser=dead,
                embeddings=dead,
                db=f"postgresql://user:SECRET@127.0.0.1:{port}/log",
            )
    assert [subject for subject, (ok, _) in found.items() if ok] == ["policy"]
    assert "sent nothing" in found["models[0].upstream"][1]
    assert "SECRET" not in str(found)


async def test_a_summary_that_invents_a_number_fails(check, upstream):
    upstream.reply = GOOD_SUMMARY.replace("48213", "48231")
    ok, detail = (await check(summariser={"url": upstream.url, "model": "m"}))["summariser"]
    assert not ok
    assert "rejected" in detail


@pytest.mark.both_databases
async def test_the_database_is_looked_at_but_not_changed(check, start):
    for _ in range(2):
        ok, detail = (await check())["db"]
        assert ok
        assert " will be " in detail
    await start()
    assert (await check())["db"][1].endswith("is up to date")


async def test_unusable_databases_fail(check, tmp_path):
    (text := tmp_path / "notes.txt").write_text("These are notes, and no database at all.")
    causes = {
        str(text): "not a database",
        str(text / "log.db"): "not a folder",
        str(tmp_path): "no such database",
        "mysql://127.0.0.1/log": "unknown kind of database",
        "postgresql://127.0.0.1:SECRET/x@127.0.0.1/log": "malformed",
    }
    for location, cause in causes.items():
        ok, detail = (await check(db=location))["db"]
        assert not ok
        assert cause in detail
        assert "SECRET" not in detail
