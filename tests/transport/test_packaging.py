"""The built wheel, away from the checkout."""

import asyncio
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.transport.support import long_talk

ROOT = Path(__file__).parents[2]
PACKAGES = ("proxy", "storage", "policies")

# Python runs this at start-up. It refuses every address beyond loopback, and notes where the code came from.
SITE_CUSTOMIZE = """
import atexit, os, sys

def audit(event, arguments):
    host = arguments[0] if event == "socket.getaddrinfo" else arguments[1][0] if event == "socket.connect" else None
    if host not in (None, "127.0.0.1"):
        os._exit(77)

def note_origins():
    own = [module for name, module in sys.modules.items() if name.split(".")[0] == "ctxfold"]
    with open("origins", "w") as origins:
        origins.write("\\n".join(module.__file__ for module in own))

sys.addaudithook(audit)
atexit.register(note_origins)
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built through an sdist, from a checkout in which the links are plain files, as git leaves them on Windows."""
    folder = tmp_path_factory.mktemp("dist")
    for name in (*PACKAGES, "src"):
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    for name in PACKAGES:
        (folder / "src/ctxfold" / name).unlink()
        (folder / "src/ctxfold" / name).write_text(f"../../{name}")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, folder], check=True)
    with zipfile.ZipFile(next(folder.glob("ctxfold-*.whl"))) as archive:
        yield archive


def test_the_wheel_holds_every_file_of_the_packages_and_nothing_else(wheel):
    files = (path for package in PACKAGES for path in (ROOT / package).rglob("*") if path.is_file())
    expected = {f"ctxfold/{path.relative_to(ROOT).as_posix()}" for path in files if "__pycache__" not in path.parts}
    expected |= {f"ctxfold/{path.name}" for path in (ROOT / "src/ctxfold").iterdir() if path.is_file()}
    assert {"ctxfold/policies/presets/default.yaml", "ctxfold/py.typed"} < expected
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


async def test_the_wheel_serves_from_elsewhere_with_no_network_and_no_caches(wheel, launch, tmp_path):
    wheel.extractall(site := tmp_path / "site")
    (site / "sitecustomize.py").write_text(SITE_CUSTOMIZE)
    for name in PACKAGES:  # a user's own modules of these names must not matter
        (site / f"{name}.py").write_text("raise SystemExit(78)")
    empty = dict.fromkeys(("HOME", "TMPDIR", "TIKTOKEN_CACHE_DIR", "HF_HOME", "XDG_CACHE_HOME"), str(tmp_path))
    proxy = await launch("--budget", 1000, cwd=tmp_path, env={**os.environ, **empty, "PYTHONPATH": str(site)})

    assert int((await proxy.chat(long_talk())).headers["x-ctxfold-tokens-sent"]) <= 1000
    token = (tmp_path / "ctxfold.db.token").read_text().strip()
    assert (await proxy.http.get("/ctxfold/ui/", headers={"authorization": f"Bearer {token}"})).status == 200
    proxy.process.terminate()
    assert await asyncio.wait_for(proxy.process.wait(), 60) == 0
    origins = (tmp_path / "origins").read_text().splitlines()
    assert origins
    assert all(origin.startswith(str(site)) for origin in origins)


def test_the_server_imports_nothing_heavy_that_a_request_may_not_need():
    code = "import sys, ctxfold.proxy.hosting.process, ctxfold.proxy.hosting.app; print(*sys.modules)"
    loaded = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    )
    assert "aiohttp" in loaded
    assert not loaded & {"alembic", "genai_prices", "huggingface_hub", "jinja2", "sqlalchemy.orm", "tiktoken"}
