"""Upstreams and clients that misbehave, and signals, against real processes."""

import asyncio
import json
import random
import re

import aiohttp
import pytest

from tests.faults.support import ask, assert_all_on_record, bodies_at, load, records_in, stop
from tests.support.proxies import as_process
from tests.support.upstream import completion, event
from tests.support.waiting import eventually
from tests.transport.support import (
    CHAT,
    END,
    HeldStream,
    chat_body,
    connect_to,
    error_of,
    raw_request,
    raw_upstream,
)

pytestmark = pytest.mark.soak

OK = b"HTTP/1.1 200 OK\r\nConnection: close\r\n"
STREAM = OK + b"Content-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
FAULTS = {
    "silence": (b"", "hang", 504),
    "silence inside the body": (OK + b"Content-Length: 99\r\n\r\n{", "hang", 504),
    "a reset": (b"", "reset", 502),
    "a short body": (OK + b"Content-Length: 99\r\n\r\n{", "close", 502),
    "garbage": (random.Random(1).randbytes(500), "close", 502),
    "false gzip": (OK + b"Content-Encoding: gzip\r\nContent-Length: 5\r\n\r\nplain", "close", 502),
}


class Scripted:
    def __init__(self):
        self.bodies, self.answer, self.ending = [], b"", "close"

    async def __call__(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        if self.ending == "deaf":
            return
        self.bodies.append(await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1])))
        writer.write(self.answer)
        if self.ending == "reset":
            writer.transport.abort()
        elif self.ending == "close":
            writer.close()


async def test_an_upstream_that_hangs_resets_or_sends_garbage(db, tmp_path):
    (config := tmp_path / "config.yaml").write_text("upstream: {timeout_seconds: 1, window: 100000}")
    script = Scripted()
    async with raw_upstream(script) as url, as_process(url, db, "--config", config) as proxy:
        for name, (script.answer, script.ending, expected) in FAULTS.items():
            status, _, message = await error_of(await ask(proxy, name))
            assert (status, url in message) == (expected, True), name

        script.ending = "deaf"
        image = [{"type": "image_url", "image_url": {"url": "x" * (16 << 20)}}]  # more than the sockets buffer
        assert (await error_of(await asyncio.wait_for(ask(proxy, image), 60)))[:2] == (504, "upstream_timeout")

        first = event({"content": "half"})
        for rest, code in ((b"", "upstream_timeout"), (b"no chunk\r\n", "upstream_failed")):
            script.answer, script.ending = STREAM + b"%x\r\n%s\r\n" % (len(first), first) + rest, "hang"
            reader, writer = await connect_to(proxy)
            writer.write(raw_request(chat_body(stream=True)))
            assert code.encode() in await asyncio.wait_for(reader.read(), 60)
            writer.close()

        for body in (b"\xff\x00 not JSON", json.dumps(completion()).encode()):
            script.answer, script.ending = OK + b"\r\n" + body, "close"
            assert await (await proxy.http.post(CHAT, json=chat_body())).read() == body
        await stop(proxy)
    statuses = [record.row["status"] for record in await records_in(db)]
    assert statuses == [*(status for *_, status in FAULTS.values()), 504, 504, 502, 200, 200]
    await assert_all_on_record(db, script.bodies)


@pytest.mark.both_databases
async def test_clients_that_vanish_at_any_moment_harm_no_others(launch, upstream, db, tmp_path):
    with (tmp_path / "lines").open("wb") as lines:
        proxy, rng = await launch("--budget", 700, stderr=lines), random.Random(5)

    async def vanish(number):
        headers = b"x-ctxfold-session: gone%d\r\n" % number if number % 2 else b""
        data = raw_request(chat_body(f"vanishing {number}", stream=number % 3 == 0), headers=headers)
        _, writer = await connect_to(proxy)
        writer.write(data if number % 5 else data[: rng.randrange(len(data))])
        await asyncio.sleep(rng.random() ** 2 / 4)
        writer.transport.abort()

    async with load(proxy, 4) as statuses:
        for first in range(0, 200, 20):
            await asyncio.gather(*map(vanish, range(first, first + 20)))
        served = statuses[200]
        await eventually(lambda: statuses[200] > served + 10)
    assert set(statuses) == {200}
    await stop(proxy)

    sent = set(bodies_at(upstream))
    assert {record.row["status"] for record in await records_in(db) if record.sent in sent} <= {200, 499}
    assert '"level":"error"' not in (tmp_path / "lines").read_text()
    await assert_all_on_record(db, bodies_at(upstream))


async def refuses_connections(proxy):
    try:
        _, writer = await connect_to(proxy)
    except ConnectionError:
        return True
    writer.close()
    return False


@pytest.mark.parametrize("workers", [1, 2])
async def test_sigterm_lets_running_streams_and_uploads_finish(launch, upstream, db, workers):
    upstream.handler = held = HeldStream()
    proxy, data = await launch("--workers", workers), raw_request(chat_body(stream=True))
    reader, writer = await connect_to(proxy)
    writer.write(data[:-10])
    streams = [await proxy.http.post(CHAT, json=chat_body(stream=True)) for _ in range(4)]

    proxy.process.terminate()
    await eventually(lambda: refuses_connections(proxy))
    writer.write(data[-10:])
    await eventually(lambda: held.open == 5)
    held.release.set()

    assert all([(await stream.read()).endswith(END) for stream in streams])
    assert END in await reader.read()
    writer.close()
    assert await asyncio.wait_for(proxy.process.wait(), 60) == 0
    assert [record.row["status"] for record in await records_in(db)] == [200] * 5


async def test_a_stream_that_outlasts_shutdown_seconds_is_an_error_at_the_client(launch, upstream, tmp_path):
    (config := tmp_path / "config.yaml").write_text("shutdown_seconds: 0.2")
    upstream.handler, proxy = HeldStream(), await launch("--config", config)
    stream = await proxy.http.post(CHAT, json=chat_body(stream=True))
    await stop(proxy)
    with pytest.raises(aiohttp.ClientPayloadError):
        await stream.read()
