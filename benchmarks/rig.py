"""An upstream that answers at once, with `ctxfold serve` in front of it."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from tests.support.proxies import Proxy, as_process
from tests.support.upstream import completion, event, open_stream

BUDGET = 8000
STREAM_CHUNKS = 500
CHAT_PATH = "/v1/chat/completions"

_OTHER_REPLIES = {
    "/v1/responses": {
        "status": "completed",
        "output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "OK."}]}],
    },
    "/v1/messages": {"role": "assistant", "content": [{"type": "text", "text": "OK."}], "stop_reason": "end_turn"},
}


async def _answer(request: web.Request) -> web.StreamResponse:
    """x-chunks and x-pause set the length of a stream and the seconds between its chunks."""
    opening = await request.content.readany()
    while await request.content.readany():
        pass
    if request.path in _OTHER_REPLIES:
        return web.json_response(_OTHER_REPLIES[request.path])
    if b'"stream": true' not in opening[:200]:
        return web.json_response(completion("A reply of the usual length. " * int(request.headers.get("x-reply", 1))))
    response, chunk, pause = await open_stream(request), event({"content": " word"}), request.headers.get("x-pause")
    for _ in range(int(request.headers.get("x-chunks", STREAM_CHUNKS))):
        await response.write(chunk)
        if pause:
            await asyncio.sleep(float(pause))
    await response.write(b"data: [DONE]\n\n")
    return response


@dataclass
class Rig:
    proxy: Proxy
    direct: Proxy  # the same client, pointed at the upstream itself
    start_seconds: float

    def resident_mb(self, field: str = "VmRSS") -> int:
        status = Path(f"/proc/{self.proxy.process.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) // 1024


async def timed(target: Proxy, body: bytes, headers: dict[str, str] | None = None, path: str = CHAT_PATH) -> float:
    started = time.perf_counter()
    async with target.http.post(path, data=body, headers=headers) as response:
        await response.read()
        response.raise_for_status()
    return (time.perf_counter() - started) * 1000


async def play(
    target: Proxy, bodies: Iterable[bytes], headers: dict[str, str] | None = None, path: str = CHAT_PATH
) -> list[float]:
    return [await timed(target, body, headers, path) for body in bodies]


@asynccontextmanager
async def rig(db: Path) -> AsyncIterator[Rig]:
    app = web.Application(client_max_size=1 << 28)
    app.add_routes([web.post(path, _answer) for path in (CHAT_PATH, *_OTHER_REPLIES)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
    direct = Proxy(f"http://127.0.0.1:{runner.addresses[0][1]}", None)
    try:
        started = time.perf_counter()
        async with as_process(f"{direct.address}/v1", str(db), "--budget", BUDGET) as proxy:
            yield Rig(proxy, direct, time.perf_counter() - started)
    finally:
        await direct.close()
        await runner.cleanup()
