import json
import os
import pty
import select
import signal
import sqlite3
import subprocess
from contextlib import closing, contextmanager, suppress
from functools import partial

from tests.support.proxies import CTXFOLD, run_cli
from tests.support.talk import assistant, requests_of, small_talk, system, user

ESCAPES = "\x1b]0;owned\x07\x1b[2J\x9b31m\r\u202e[bold red]x[/]"


def long_talk(ending="Where do things stand?", exchanges=20):
    opening = [user("My ticket is ZX-4471. Always answer in French."), assistant()]
    return [system(), *opening, *small_talk(exchanges), user(ending)]


async def send(proxy, messages, **options):
    """Sends one request, and gives its record."""
    response = await proxy.chat(messages, **options)
    return await proxy.record(response.headers["x-ctxfold-request-id"])


async def play(proxy, messages, **options):
    """Sends every request of the conversation, and gives the last one's record."""
    *earlier, last = requests_of(messages)
    for sent in earlier:
        await proxy.chat(sent, **options)
    return await send(proxy, last, **options)


async def cli_json(*arguments, status=0, **options):
    done = await run_cli(*arguments, "--json", **options)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def is_inert(output):
    return not set(output) & set("\x1b\x07\x9b\r\u202e")


def damage(db, text):
    """Changes the stored pieces that hold `text`, as a bad disk would."""
    with closing(sqlite3.connect(db)) as connection, connection:
        changed = connection.execute("UPDATE pieces SET body = x'00' WHERE instr(body, ?)", [text.encode()])
        assert changed.rowcount


@contextmanager
def on_terminal(*arguments):
    """Yields the process, and a function that reads its output up to some text, or to the end."""
    ours, theirs = pty.openpty()
    # A shell's background jobs ignore Ctrl-C, and pass that on.
    interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    terminal = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen([CTXFOLD, *map(str, arguments)], preexec_fn=interruptible, **terminal)
    os.close(theirs)

    def read(until=None):
        seen = b""
        with suppress(OSError):  # how a terminal says that the other end has closed
            while (until is None or until.encode() not in seen) and select.select([ours], [], [], 120)[0]:
                seen += os.read(ours, 1 << 16)
        return seen.decode().replace("\r\n", "\n")

    try:
        yield process, read
    finally:
        process.kill()
        process.wait()
        os.close(ours)
