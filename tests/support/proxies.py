"""ctxfold on a real socket: in this process, or as the command that users run."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import openai

from ctxfold.policies.settings.schema import convert, merged
from ctxfold.proxy.config.settings import Config
from ctxfold.proxy.hosting.app import running
from ctxfold.proxy.hosting.process import address_of, bind
from ctxfold.storage.records import Filter, each_record, read_record

CTXFOLD = str(Path(sys.executable).with_name("ctxfold"))
KEY = "sk-test-0123456789"
ADMIN_TOKEN = "admin-test-token"
AS_ADMIN = {"authorization": f"Bearer {ADMIN_TOKEN}"}


class Proxy:
    """`sdk` is the openai client. `http` takes paths, and sends the same key."""

    def __init__(self, address, db, *, services=None, process=None):
        self.address, self.db, self.services, self.process = address, db, services, process
        self.sdk = openai.AsyncOpenAI(base_url=f"{address}/v1", api_key=KEY, max_retries=0)
        connector = aiohttp.TCPConnector(limit=0)
        self.http = aiohttp.ClientSession(address, headers={"authorization": f"Bearer {KEY}"}, connector=connector)

    async def chat(self, messages, *, model="test-model", key=None, body=None, **own_headers):
        """Gives the raw response. `session="s"` sends x-ctxfold-session, and likewise for the other headers."""
        headers = {f"x-ctxfold-{name}": value for name, value in own_headers.items()}
        headers |= {"Authorization": f"Bearer {key}"} if key else {}
        create = self.sdk.chat.completions.with_raw_response.create
        return await create(model=model, messages=messages, extra_headers=headers, extra_body=body)

    async def post(self, format, body, path="", **own_headers):
        """Gives the response, read, with its JSON as `data`."""
        headers = {f"x-ctxfold-{name}": value for name, value in own_headers.items()}
        async with self.http.post(
            f"/v1/{format.replace('chat', 'chat/completions')}{path}", json=body, headers=headers
        ) as response:
            response.data = await (response.json() if "json" in response.content_type else response.text())
        return response

    async def record(self, request_id="last"):
        await self.services.writer.flush()
        return await self.services.database.read(read_record, request_id)

    async def records(self, **only):
        """Oldest first. `only` are fields of `Filter`."""
        await self.services.writer.flush()
        found = []
        await self.services.database.read(each_record, Filter(**only), lambda _, record: found.append(record))
        return found

    def workers(self):
        """The process ids of `ctxfold serve --workers N`, on Linux."""
        pid = self.process.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return {int(child) for child in children if b"spawn_main" in Path(f"/proc/{child}/cmdline").read_bytes()}

    async def files_hold(self, text):
        """Whether `text` is anywhere in the files of a SQLite database."""
        # In another process: closing a file would drop the locks that SQLite holds on it in this one.
        files = [] if "://" in self.db else list(Path(self.db).parent.glob("ctxfold.db*"))
        return bool(files) and await (await asyncio.create_subprocess_exec("grep", "-qaF", text, *files)).wait() != 1

    async def close(self):
        await self.sdk.close()
        await self.http.close()


@asynccontextmanager
async def in_process(upstream_url, db, **settings):
    """`settings` are keys of the configuration file."""
    base = {"upstream": {"url": upstream_url}, "db": db, "shutdown_seconds": 1}
    config, listener = convert(merged(base, settings), Config, "test"), bind("127.0.0.1", 0)
    async with running(config, ADMIN_TOKEN, listener) as services:
        proxy = Proxy(address_of(listener), db, services=services)
        try:
            yield proxy
        finally:
            await proxy.close()


@asynccontextmanager
async def as_process(upstream_url, db, *flags, stderr=subprocess.DEVNULL, **options):
    command = [CTXFOLD, "serve", "--upstream", upstream_url, "--db", db, "--port", "0", *map(str, flags)]
    process = await asyncio.create_subprocess_exec(
        *command, stdout=subprocess.PIPE, stderr=stderr, start_new_session=True, **options
    )
    try:
        banner = (await asyncio.wait_for(process.stdout.readline(), 60)).decode()
        assert banner.startswith("ctxfold serves "), "the server did not start"
        proxy = Proxy(banner.split()[2].removesuffix("/v1"), db, process=process)
        try:
            yield proxy
        finally:
            await proxy.close()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


async def run_cli(*arguments, **options):
    """Runs the command to its end. Output is text, unless `text=False`."""
    command = [CTXFOLD, *map(str, arguments)]
    options = {"text": True, "stdin": subprocess.DEVNULL, "timeout": 120, **options}
    return await asyncio.to_thread(subprocess.run, command, capture_output=True, **options)
