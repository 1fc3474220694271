"""Configuration and policy files."""

import re
from pathlib import Path

import pytest
from msgspec import inspect, structs

from ctxfold.files import read_settings
from ctxfold.policies.settings.schema import SettingsError
from ctxfold.proxy.config.policy_book import load_policy
from ctxfold.proxy.config.settings import Config, load_config
from tests.support.proxies import run_cli
from tests.support.talk import user
from tests.transport.support import CHAT, chat_body, error_of, long_talk

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "config.example.yaml"


@pytest.fixture
def write(tmp_path):
    def written(text, name="config.yaml"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return written


def keys_of(kind):
    """Each section's name with each of its keys."""
    if isinstance(kind, inspect.StructType):
        for field in kind.fields:
            yield kind.cls.__name__, field.name
            yield from keys_of(field.type)
    for inner in (*getattr(kind, "types", ()), getattr(kind, "item_type", None)):
        yield from keys_of(inner) if inner else ()


def keys_given(data, kind):
    if isinstance(kind, inspect.StructType) and isinstance(data, dict):
        for field in (field for field in kind.fields if field.name in data):
            yield kind.cls.__name__, field.name
            yield from keys_given(data[field.name], field.type)
    for inner in getattr(kind, "types", ()):
        yield from keys_given(data, inner)
    for item in data if isinstance(kind, inspect.CollectionType) and data else ():
        yield from keys_given(item, kind.item_type)


def test_the_example_loads_with_no_variables_and_holds_the_defaults(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    assert load_config(EXAMPLE) == Config(db=str(ROOT / "ctxfold.db"))


def test_the_example_uncommented_is_valid_and_lacks_no_key(write, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", EXAMPLE.read_text()):
        monkeypatch.setenv(name, f"value-of-{name}")
    path, kind = write(re.sub(r"(?m)^  # ", "  ", EXAMPLE.read_text())), inspect.type_info(Config)
    assert load_config(path).clients[0].keys == ("value-of-SHOP_KEY",)
    assert set(keys_given(read_settings(path), kind)) == set(keys_of(kind))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("upstrem: {}", "unknown key 'upstrem'; did you mean 'upstream'?"),
        ("models: [{match: a, upstream: {api-key: b}}]", "'models[0].upstream.api-key'; did you mean 'api_key'?"),
        ("log: {on_failure: foward}", "log.on_failure: bad value 'foward'; did you mean 'forward'?"),
        ("policy: suport", "policy: unknown policy 'suport'; did you mean 'support'?"),
        ("models: [{match: a, policy: codin}]", "models[0].policy: unknown policy 'codin'; did you mean 'coding'?"),
        (
            "clients: [{name: a, keys: [k], policies: [q]}]",
            "clients[0].policies: unknown policy 'q'; did you mean 'qa'?",
        ),
        ("port: eighty", "port: expected a whole number, got text"),
        ("budget: 5", "budget: expected a whole number >= 100"),
        ("max_body_mb: .inf", "max_body_mb: expected a number <="),
        ("summariser: {url: 'http://a/v1'}", "summariser: missing the key `model`"),
        ("upstream: {url: 'localhost:8000'}", "upstream: url must start with http://"),
        ("upstream: {url: 'http://a/v1/chat/completions'}", "upstream: url must be the base URL"),
        ("upstream: {url: 'http://:SECRET@a/v1'}", "upstream: url must hold no credentials"),
        ('upstream: {api_key: "SECRET\\n"}', "upstream.api_key: expected ASCII text without spaces"),
        (
            "upstream: {api_key: '${CTXFOLD_UNSET}'}",
            "upstream.api_key: the environment variable CTXFOLD_UNSET is not set",
        ),
        ("host: 0.0.0.0\nupstream: {api_key: SECRET}", "add `clients`"),
        ("port: 1\nport: 2", "line 2: the key 'port' is given twice"),
        ("port: 1\nadmin_token: SECRET: x", "line 2: mapping values are not allowed"),
        ("admin_token: 2027-13-45", "line 1: the value is not the date or number"),
        ("", "holds no keys"),
        ("policy: CODING", "did you mean 'coding'?"),
        ("log:\n\ton_failure: forward", "indent with spaces"),
        ("port:\u00a01\nbudget: 900", "an ordinary space follows the colon"),
        ("- port", "expected keys and values"),
        (b"policy: caf\xe9", "save the file as UTF-8"),
        pytest.param("a: " + "[" * 1000, "nested too deeply", id="nesting"),
        pytest.param("#" * (2 << 20), "limit of 1 MB", id="size"),
        pytest.param(
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
            "more than 100000 values",
            id="aliases",
        ),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(write, text, expected):
    with pytest.raises(SettingsError) as raised:
        load_config(path := write(text))
    assert str(raised.value).startswith(str(path))
    assert expected in str(raised.value)
    assert "SECRET" not in str(raised.value)


def test_variables_flags_and_relative_paths(write, monkeypatch, tmp_path):
    monkeypatch.setenv("A_KEY", "sk-from-a-file\n")
    monkeypatch.setenv("A_PORT", "9000")
    text = "port: ${A_PORT}\nbudget: ${NO_SUCH:-700}\nadmin_token: ${NO_SUCH:-}\nworkers: 2\ndb: data/log.db\n"
    config = load_config(write(text + "upstream:\n  api_key: ${A_KEY}"), workers=3, upstream="http://127.0.0.1/v1")
    assert (config.port, config.budget, config.admin_token, config.workers) == (9000, 700, None, 3)
    assert (config.upstream.url, config.upstream.api_key) == ("http://127.0.0.1/v1", "sk-from-a-file")
    assert config.db == str(tmp_path / "data" / "log.db")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_read_like_clean_ones(write, encoding):
    clean = "budget: 900\n\nupstream:\n  window: 4000\n"
    assert load_config(write(clean.replace("\n", "\r\n").encode(encoding))) == load_config(write(clean))


def test_a_policy_file_extends_a_preset(write):
    text = "extends: support\nfold:\n  # depth: 0.2\nmemory:\n  rule_patterns: ['\\${2}']\n"
    policy, support = (load_policy(name, Config()) for name in (str(write(text, "shop.yaml")), "support"))
    assert policy == structs.replace(
        support, name="shop", memory=structs.replace(support.memory, rule_patterns=("\\${2}",))
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("fold: {dept: 0.2}", "unknown key 'fold.dept'; did you mean 'depth'?"),
        ("extends: suport", "extends: unknown preset 'suport'; did you mean 'support'?"),
        ("strategies: [summarize]", "strategies[0]: bad value 'summarize'; did you mean 'summarise'?"),
        ("budget: {encoding: nothing}", "budget.encoding: Unknown encoding nothing"),
        ("memory: {rule_patterns: ['(']}", "memory: bad pattern '('"),
        ("", "holds no keys"),
    ],
)
def test_a_mistake_in_a_policy_is_named_likewise(write, text, expected):
    with pytest.raises(SettingsError, match=re.escape(f"{write(text, 'shop.yaml')}: {expected}")):
        load_policy(str(write(text, "shop.yaml")), Config())


async def test_serve_stops_at_a_mistake_before_making_a_database(write, upstream, tmp_path):
    policy = write("fold: {dept: 0.2}", "shop.yaml")
    result = await run_cli("serve", "--upstream", upstream.url, "--policy", policy, "--port", 0, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (
        2,
        f"ctxfold: {policy}: unknown key 'fold.dept'; did you mean 'depth'?\n",
    )
    assert list(tmp_path.iterdir()) == [policy]


async def test_a_policy_edit_applies_at_once_and_a_broken_one_leaves_the_old_running(launch, write, tmp_path):
    path, lines = write("budget: {tokens: 3000}", "shop.yaml"), tmp_path / "lines"
    with lines.open("wb") as stderr:
        proxy = await launch("--policy", path, stderr=stderr)

    async def seen():
        sent = int((await proxy.chat([*long_talk()[:36], user("And?")])).headers["x-ctxfold-tokens-sent"])
        return sent <= 800, (await (await proxy.http.get("/ctxfold/health")).json())["ignored_policy_edits"]

    assert await seen() == (False, 0)
    path.write_text("budget: {tokens: 800}")
    assert await seen() == (True, 0)
    path.write_text("budget: {tokns: 3000}\n")
    assert [await seen(), await seen()] == [(True, 1)] * 2
    assert lines.read_text().count("did you mean 'tokens'?") == 1
    path.unlink()
    assert await seen() == (True, 1)
    path.write_text("budget: {tokens: 3000}")
    assert await seen() == (False, 0)


async def test_shadow_mode_plans_and_logs_but_forwards_the_original(start, upstream, write):
    proxy = await start(policy=str(write("shadow: true\nbudget: {tokens: 1000}", "trial.yaml")))
    await proxy.chat(long_talk())
    record = await proxy.record()
    assert upstream.last.body == record.sent == record.received
    assert (record.row["action"], record.row["budget"]) == ("shadowed", 1000)
    assert record.state.fold.kept > 60


async def test_a_header_chooses_a_policy_by_name_but_never_a_file(start, write):
    path = str(write("budget: {tokens: 1000}", "shop.yaml"))
    proxy = await start(policies={"shop": path})
    assert int((await proxy.chat(long_talk(), policy="shop")).headers["x-ctxfold-tokens-sent"]) <= 1000
    response = await proxy.http.post(CHAT, json=chat_body(), headers={"x-ctxfold-policy": path})
    assert (await error_of(response))[:2] == (400, "unknown_policy")
