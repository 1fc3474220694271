"""The built wheel, away from the checkout."""

import asyncio
import os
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
    own = [module for name, module in sys.modules.items() if name.split(".")[0] in ("proxy", "storage", "policies")]
    with open("origins", "w") as origins:
        origins.write("\\n".join(module.__file__ for module in own))

sys.addaudithook(audit)
atexit.register(note_origins)
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT], check=True)
    with zipfile.ZipFile(next(folder.glob("ctxfold-*.whl"))) as archive:
        yield archive


def test_the_wheel_holds_every_file_of_the_packages_and_nothing_else(wheel):
    files = (path for package in PACKAGES for path in (ROOT / package).rglob("*") if path.is_file())
    expected = {path.relative_to(ROOT).as_posix() for path in files if "__pycache__" not in path.parts}
    assert "policies/presets/default.yaml" in expected
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


async def test_the_wheel_serves_from_elsewhere_with_no_network_and_no_caches(wheel, launch, tmp_path):
    wheel.extractall(site := tmp_path / "site")
    (site / "sitecustomize.py").write_text(SITE_CUSTOMIZE)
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
