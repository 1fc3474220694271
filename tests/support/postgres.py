"""A private PostgreSQL server on loopback."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest


def require(found, what):
    if not found:
        (pytest.fail if os.environ.get("CTXFOLD_TEST_REQUIRE_ALL") else pytest.skip)(f"{what} is not installed")
    return found


class Postgres:
    def __init__(self):
        initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None) or shutil.which("initdb")
        self._programs = Path(require(initdb, "PostgreSQL")).parent
        self._folder = tempfile.mkdtemp(prefix="ctxfold-postgres-")
        self._user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        self._numbers = itertools.count()
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._run("initdb", "--no-sync", "-U", "ctxfold", "-A", "trust", "-E", "UTF8", "--no-locale", "data")
        self.start()

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "-w", "-D", "data", "-l", "server.log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-w", "-D", "data", "-m", "immediate")

    def new_database(self):
        name = f"test{next(self._numbers)}"
        self._run("createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", "ctxfold", name)
        return f"postgresql://ctxfold@127.0.0.1:{self.port}/{name}"

    def restored(self, dump):
        url = self.new_database()
        self._run("psql", "--quiet", "--set", "ON_ERROR_STOP=1", url, input=dump)
        return url

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)

    def _run(self, program, *arguments, input=None):
        subprocess.run(
            [self._programs / program, *arguments],
            cwd=self._folder,
            user=self._user,
            check=True,
            input=input,
            stdout=subprocess.DEVNULL,
        )
