"""Milliseconds that ctxfold adds to a round trip, and requests per second."""

import asyncio
import json
import statistics
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import ctxfold
from benchmarks import data
from benchmarks.rig import BUDGET, CHAT_PATH, Rig, play, rig, timed
from tests.support.proxies import Proxy, run_cli

_RUNS = 5
_CLIENTS = 32
_MODEL_SECONDS = 0.1
_KINDS: dict[str, Callable[[int], list[bytes]]] = {
    "1k tokens": lambda seed: data.chat(seed, 1000, 9),
    "16k tokens": lambda seed: data.chat(seed, 16_000, 31),
    "100k tokens": lambda seed: data.chat(seed, 100_000, 31),
    "100k tokens, Chinese": lambda seed: data.chat(seed, 100_000, 31, "zh"),
    "tool loop, 120 steps": lambda seed: data.tool_loop(seed, 120, 31),
    "4 MiB image": lambda seed: data.with_image(seed, 9),
    "500-chunk stream": lambda seed: data.chat(seed, 1000, 9, stream=True),
}


async def measure(folder: Path) -> dict[str, float]:
    async with rig(folder / "latency.db") as running:
        figures = {"start-up, s": running.start_seconds, "--help, s": await _help_seconds()}
        await play(running.proxy, data.chat(0, 200, 1))
        for number, (name, make) in enumerate(_KINDS.items(), 1):
            figures |= await added(running, name, [make(100 * number + run) for run in range(_RUNS)])
        for number, header in enumerate(("session", "user")):
            runs = [data.chat(2000 + 100 * number + run, 16_000, 31) for run in range(_RUNS)]
            figures |= await added(running, f"16k tokens, with a {header} id", runs, f"x-ctxfold-{header}")
        runs = [data.chat(2500 + run, 16_000, 31) for run in range(_RUNS)]  # under the same ids
        figures |= await added(running, "16k tokens, a user's second chat", runs, "x-ctxfold-user")
        for number, name in enumerate(("responses", "messages")):
            chats = [data.chat(3000 + 100 * number + run, 16_000, 31) for run in range(_RUNS)]
            runs = [[data.in_format(body, name) for body in bodies] for bodies in chats]
            figures |= await added(running, f"16k tokens, {name}", runs, path=f"/v1/{name}")
        figures["requests/s, 32 clients, 16k"] = await _throughput(running)
        figures |= await _with_a_slow_model(running) | await _late_turns(running)
        return figures | await _routes(running) | await _huge_history(running) | _library()


async def added(
    running: Rig, name: str, runs: list[list[bytes]], id_header: str = "", path: str = CHAT_PATH
) -> dict[str, float]:
    direct = statistics.median([ms for bodies in runs for ms in await play(running.direct, bodies, path=path)])
    played = [
        await play(running.proxy, b, {id_header: f"id{n}"} if id_header else None, path) for n, b in enumerate(runs)
    ]
    return _summary(name, played, direct)


async def _with_a_slow_model(running: Rig) -> dict[str, float]:
    """The proxy is idle between requests, as it is while a real model answers."""
    figures = {}
    for thousands in (16, 100):
        runs = [data.chat(4000 + thousands + run, 1000 * thousands, 31) for run in range(_RUNS)]
        direct = await _play_slowly(running.direct, runs[0])
        played = [await _play_slowly(running.proxy, bodies) for bodies in runs]
        figures |= _summary(f"{thousands}k tokens, with pauses", played, statistics.median(direct))
    return figures


async def _play_slowly(target: Proxy, bodies: list[bytes]) -> list[float]:
    timings = []
    for body in bodies:
        timings.append(await timed(target, body))
        await asyncio.sleep(_MODEL_SECONDS)
    return timings


async def _late_turns(running: Rig) -> dict[str, float]:
    figures = {}
    for turn in (500, 5000):
        figures |= await added(running, f"turn {turn:,}", [data.brief_chat(turn, turn, 101)])
    return figures


def _library() -> dict[str, float]:
    context, figures = ctxfold.Context(budget=BUDGET), {}

    def fold(body: bytes) -> float:
        messages, started = json.loads(body)["messages"], time.perf_counter()
        context.fold(messages)
        return (time.perf_counter() - started) * 1000

    for thousands in (16, 100):
        played = [list(map(fold, data.chat(100 * thousands + run, 1000 * thousands, 31))) for run in range(_RUNS)]
        figures |= _summary(f"library, {thousands}k tokens", played)
    return figures


def _summary(name: str, played: list[list[float]], direct: float = 0) -> dict[str, float]:
    warm = [ms - direct for timings in played for ms in timings[1:]]
    return {
        f"{name}: median": statistics.median(warm),
        f"{name}: p95": statistics.quantiles(warm, n=20)[-1],
        f"{name}: first sight": statistics.median(timings[0] for timings in played) - direct,
    }


async def _help_seconds() -> float:
    timings = []
    for _ in range(_RUNS):
        started = time.perf_counter()
        (await run_cli("--help")).check_returncode()
        timings.append(time.perf_counter() - started)
    return statistics.median(timings)


async def _throughput(running: Rig) -> float:
    crowd = [data.chat(5000 + client, 16_000, 41) for client in range(_CLIENTS)]
    await asyncio.gather(*(timed(running.proxy, bodies[0]) for bodies in crowd))
    started = time.perf_counter()
    await asyncio.gather(*(play(running.proxy, bodies[1:]) for bodies in crowd))
    return sum(len(bodies) - 1 for bodies in crowd) / (time.perf_counter() - started)


async def _routes(running: Rig) -> dict[str, float]:
    """On the session and the user that the runs above left, each with about 30,000 tokens."""
    session = "/ctxfold/v1/sessions/id0"
    calls = [("PATCH", f"{session}/state"), *(("GET", f"{session}/{name}") for name in ("state", "facts", "context"))]
    figures = {}
    for method, path in [*calls, ("GET", "/ctxfold/v1/users/id0")]:
        timings = []
        for step in range(20):
            started = time.perf_counter()
            async with running.proxy.http.request(
                method, path, json={"step": step} if method != "GET" else None
            ) as reply:
                await reply.read()
                reply.raise_for_status()
            timings.append((time.perf_counter() - started) * 1000)
        figures[f"{method} {path}"] = statistics.median(timings)
    return figures


async def _huge_history(running: Rig) -> dict[str, float]:
    """Meanwhile another client reads a stream with a chunk every 2 ms."""
    bodies, arrivals = data.chat(9000, 1_000_000, 21), []

    async def listen() -> None:
        body, headers = data.chat(9001, 200, 1, stream=True)[0], {"x-pause": "0.002", "x-chunks": "100000"}
        async with running.proxy.http.post(CHAT_PATH, data=body, headers=headers) as response:
            async for _ in response.content.iter_any():
                arrivals.append(time.perf_counter())

    listener = asyncio.create_task(listen())
    await asyncio.sleep(0.3)
    first, *rest = await play(running.proxy, bodies)
    listener.cancel()
    return {
        "1M tokens: first sight": first,
        "1M tokens: median": statistics.median(rest),
        "1M tokens: longest gap in another stream": max(b - a for a, b in pairwise(arrivals)) * 1000,
    }
