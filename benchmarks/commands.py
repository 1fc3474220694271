"""Seconds that each command takes: on transcripts, and on a log of 1,000 requests with long histories."""

import json
import re
import time
from pathlib import Path

from benchmarks import data
from benchmarks.rig import play, rig
from tests.support.proxies import run_cli

_CHATS, _TURNS = 5, 200


async def measure(folder: Path) -> dict[str, float]:
    db, chat, loop = folder / "commands.db", folder / "chat.json", folder / "loop.json"
    for path, bodies in ((chat, data.chat(1, 1_000_000, 1)), (loop, data.tool_loop(1, 1000, 1))):
        path.write_text(_with_names(json.dumps(json.loads(bodies[0])["messages"])))
    async with rig(db) as running:
        for seed in range(_CHATS):
            await play(running.proxy, data.chat(seed, 0, _TURNS), {"x-ctxfold-session": f"chat-{seed}"})
        figures = {"check, s": await _seconds("check", "--db", db, "--upstream", f"{running.direct.address}/v1")}
    on_the_log = {
        "replay last": ["replay", "last"],
        "replay --all": ["replay", "--all"],
        "replay --all --budget 4000": ["replay", "--all", "--budget", 4000],
        "explain last --find": ["explain", "last", "--find", "bought"],
        "verify": ["verify"],
        "stats": ["stats"],
        "log export": ["log", "export"],
        "log export --case": ["log", "export", "--case", "--session", "chat-0"],
        "log copy": ["log", "copy", folder / "copy.db"],
        "forget --session": ["forget", "--session", "chat-0", "--yes"],
    }
    commands = {
        **{name: [*arguments, "--db", db] for name, arguments in on_the_log.items()},
        "demo": ["demo"],
        "eval, the built-in set": ["eval"],
        "eval, a chat of 1M tokens": ["eval", chat],
        "eval, the same at three budgets": ["eval", chat, "--budget", "8000,16000,32000"],
        "eval, a tool loop of 1,000 steps": ["eval", loop],
    }
    return figures | {f"{name}, s": await _seconds(*arguments) for name, arguments in commands.items()}


def _with_names(transcript: str) -> str:
    """The longest words get a capital, so that the measure of loss has values to trace."""
    return re.sub(r"(?<= )[a-z]{12,}", lambda word: word[0].capitalize(), transcript)


async def _seconds(*arguments: object) -> float:
    started = time.perf_counter()
    (await run_cli(*arguments)).check_returncode()
    return time.perf_counter() - started
