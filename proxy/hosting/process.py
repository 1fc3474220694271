"""The server as an operating-system process: its socket, its workers and its signals."""

import asyncio
import ctypes
import gc
import multiprocessing
import os
import platform
import signal
import socket
import sys
import tempfile
import time
from collections import deque
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

import structlog

from ctxfold.models import BUNDLED, model_in_use
from ctxfold.policies.settings.schema import SettingsError
from ctxfold.policies.text.tokens import counter
from ctxfold.proxy.common.logs import configure_logging, log_embedding_model
from ctxfold.proxy.config.policy_book import PolicyBook
from ctxfold.proxy.config.settings import Config
from ctxfold.proxy.hosting.admin_token import admin_token, token_path
from ctxfold.storage.opening import open_database

_POLL_SECONDS = 0.5
_DEATHS_EACH, _DYING_SECONDS = 5, 60

log = structlog.get_logger()


def serve(config: Config) -> None:
    configure_logging()
    if config.workers > 1 and sys.platform == "win32":
        raise SettingsError("workers: Windows cannot share a port between them; start one server for each port")
    policies = PolicyBook(config)  # a mistake in a policy stops the start, rather than each worker
    asyncio.run(_migrate(config))
    token, is_new = admin_token(config)
    listener = bind(config.host, config.port)
    address = address_of(listener)
    shown = f"?token={token}" if not config.admin_token and (is_new or sys.stdout.isatty()) else ""
    hint = "" if shown else "  (token: admin_token)" if config.admin_token else f"  (token: {token_path(config)})"
    banner = f"ctxfold serves {address}/v1 for {config.upstream.url}\nInspector: {address}/ctxfold/ui/{shown}{hint}"
    if config.workers == 1:
        _work(config, token, listener, banner, policies.texts)
    else:
        with tempfile.TemporaryDirectory(prefix="ctxfold-metrics-") as folder:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
            _supervise(config, token, listener, banner, policies)


def bind(host: str, port: int) -> socket.socket:
    """Bound but not yet listening, so that an open port means a server that is ready."""
    try:
        family, kind, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        listener = socket.socket(family, kind)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise SettingsError(f"cannot listen on {host} port {port}: {error.strerror}") from None
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def _migrate(config: Config) -> None:
    async with open_database(config.db, create=True):
        pass


def _work(config: Config, token: str, listener: socket.socket, banner: str, last_good: dict[str, bytes]) -> None:
    # Imported only now: prometheus-client decides at import whether workers share their metrics.
    from ctxfold.proxy.hosting.app import running

    async def until_stopped() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        async with running(config, token, listener, policies):
            for number in _stop_signals():
                signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
            if parent := multiprocessing.parent_process():  # a killed supervisor must leave no workers behind
                loop.add_reader(parent.sentinel, stop.set)
            _release_freed_memory()
            if banner:
                print(banner, flush=True)
            await stop.wait()
            if parent:
                loop.remove_reader(parent.sentinel)
            else:
                signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C does not wait

    configure_logging()
    policies = PolicyBook(config, last_good)
    policies.refresh()
    for model in {policies.get(reference).recall.model for reference in last_good}:
        log_embedding_model(model_in_use(model, log_embedding_model) or BUNDLED)
    counter(policies.get(config.policy).budget.encoding)  # every request needs it; the rest loads on first use
    _tune_interpreter()
    if sys.platform == "win32":
        asyncio.run(until_stopped())
    else:
        import uvloop

        uvloop.run(until_stopped())


def _stop_signals() -> list[signal.Signals]:
    """A hang-up too, unless nohup has said to ignore it."""
    hangs_up = sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    return [signal.SIGTERM, signal.SIGINT, *([signal.SIGHUP] if hangs_up else [])]


def _tune_interpreter() -> None:
    # A long plan on another thread must hand the interpreter back to the streams quickly.
    sys.setswitchinterval(0.0005)
    # Start-up's objects live for ever, and cached histories hold no cycles: scanning either only causes pauses.
    gc.collect()
    gc.freeze()
    gc.set_threshold(10_000, 1, 2000)  # the middle generation stays small, so that scanning it is brief
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):  # each stream takes two descriptors
            hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def _release_freed_memory() -> None:
    """glibc would keep the 30 MB that loading the vocabulary leaves in the middle of its heap."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _supervise(config: Config, token: str, listener: socket.socket, banner: str, policies: PolicyBook) -> None:
    stopping, deaths = False, deque[float](maxlen=_DEATHS_EACH * config.workers)

    def start(text: str) -> BaseProcess:
        worker = multiprocessing.get_context("spawn").Process(
            target=_work, args=(config, token, listener, text, policies.texts)
        )
        worker.start()
        return worker

    def stop(*_: object) -> None:
        nonlocal stopping
        stopping = True
        listener.close()
        for worker in workers:
            worker.terminate()

    workers = [start(banner if number == 0 else "") for number in range(config.workers)]
    for number in _stop_signals():
        signal.signal(number, stop)
    while workers:
        wait([worker.sentinel for worker in workers], _POLL_SECONDS)
        policies.refresh()
        for dead in [worker for worker in workers if not worker.is_alive()]:
            workers.remove(dead)
            deaths.append(time.monotonic())
            if not stopping and len(deaths) == deaths.maxlen and deaths[-1] - deaths[0] < _DYING_SECONDS:
                stop()  # an open port that nobody answers is worse than a closed one
                raise ChildProcessError("the workers keep dying; their errors are above")
            if not stopping:
                log.error("worker_died", exit_code=dead.exitcode, effect="starting another")
                time.sleep(0.5)
            if not stopping:
                workers.append(start(""))
