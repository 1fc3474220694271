"""SQLite: one connection that writes, and a pool of others that read."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import sqlalchemy as sa

from ctxfold.storage.database import LOCK_WAIT_SECONDS, REWRITE_BYTES, Database, P, Query, StorageError, T
from ctxfold.storage.turns import Turns

# Handing a write to the thread and back takes about 0.3 ms, which is more than a fast disk needs to commit it.
_QUICK_COMMIT_SECONDS = 0.002
_CACHE = "cache_size=-6000"
# A request changes a little of about ten pages, and smaller pages make its commit a third of the bytes.
_PAGES = ("page_size=1024", "wal_autocheckpoint=2000")
_PRAGMAS = (*_PAGES, _CACHE, "journal_mode=WAL", "synchronous=FULL", "secure_delete=ON")
_EMPTY_WAL = "PRAGMA wal_checkpoint(TRUNCATE)"
_WAL_BYTES = 2200 << 10


class _Writing(NamedTuple):
    connection: sa.Connection
    driver: sqlite3.Connection
    turns: Turns
    files: list[tuple[int, int]]  # which the database and its write-ahead log were when they were opened


class SqliteDatabase(Database):
    def __init__(self, path: Path) -> None:
        url = sa.URL.create("sqlite", database=str(path.absolute()))
        reading = sa.create_engine(
            url,
            connect_args={"timeout": LOCK_WAIT_SECONDS, "isolation_level": None},
            hide_parameters=True,
        )
        super().__init__(str(path), reading)
        self._path = path.resolve()
        self._file_names = str(self._path), f"{self._path}-wal"
        self._writing = sa.create_engine(
            url, connect_args={"timeout": 0, "isolation_level": None}, hide_parameters=True
        )
        self._thread = ThreadPoolExecutor(1, "ctxfold-log")
        self._in_use = Lock()  # of the writing connection
        self._opened: _Writing | None = None
        self._commits_quickly = False

    async def read_brief(self, query: Query[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """On the event loop itself, with the writing connection, whose cache its own commits leave warm."""
        if self._opened and self._commits_quickly and self._in_use.acquire(blocking=False):
            try:
                with suppress(sa.exc.DBAPIError, sqlite3.Error):  # `read` waits for a lock, and words any error
                    return query(self._opened.connection, *args, **kwargs)
            finally:
                self._in_use.release()
        return await self.read(query, *args, **kwargs)

    async def write(self, query: Query[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        def transaction() -> T:
            writing = self._writer()
            _patiently(lambda: _begins(writing))
            return self._commit(writing, lambda: query(writing.connection, *args, **kwargs))

        return await self._on_writing_thread(transaction)

    async def write_brief(self, query: Query[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """On the event loop itself, while the disk is fast and nobody holds the lock."""
        if self._commits_quickly and self._in_use.acquire(blocking=False):
            try:
                with self._translated():
                    if _begins(writing := self._writer()):
                        return self._commit(writing, lambda: query(writing.connection, *args, **kwargs))
            finally:
                self._in_use.release()
        return await self.write(query, *args, **kwargs)

    def check_in_place(self) -> None:
        if self._opened and self._files() != self._opened.files:
            raise StorageError(f"{self.name}: the file has been deleted or replaced; restart ctxfold")

    async def reserve(self) -> None:
        """Syncing a file that grows takes twice as long, so a rolled-back row sizes the write-ahead log."""

        def grow() -> None:
            if _begins(writing := self._writer()):
                writing.driver.execute("PRAGMA cache_size=10")
                with suppress(sqlite3.OperationalError):  # a full disk is for requests to report
                    writing.driver.execute("INSERT INTO garbage VALUES (zeroblob(?))", (_WAL_BYTES,))
                writing.driver.rollback()
                writing.turns.give_up()
                writing.driver.execute(f"PRAGMA {_CACHE}")

        await self._on_writing_thread(grow)

    async def scrub(self) -> bool:
        def rewrite() -> bool:
            _, driver, turns, _ = self._writer()
            _patiently(turns.take)
            try:
                is_empty = _succeeds(driver, _EMPTY_WAL)
                if is_empty and self._path.stat().st_size <= REWRITE_BYTES:
                    return _succeeds(driver, "VACUUM") and _succeeds(driver, _EMPTY_WAL)
                return is_empty
            finally:
                turns.give_up()

        return await self._on_writing_thread(rewrite)

    async def close(self) -> None:
        await super().close()
        if self._opened:
            await self._on_writing_thread(self._opened.connection.close)
            self._opened.turns.close()
        self._writing.dispose()
        self._thread.shutdown()

    def _commit(self, writing: _Writing, work: Callable[[], T]) -> T:
        try:
            self.check_in_place()
            result, started = work(), time.perf_counter()
            writing.driver.commit()
            self._commits_quickly = time.perf_counter() - started < _QUICK_COMMIT_SECONDS
        finally:
            writing.driver.rollback()
            writing.turns.give_up()
        return result

    async def _on_writing_thread(self, work: Callable[[], T]) -> T:
        def exclusively() -> T:
            with self._in_use:
                return work()

        with self._translated():
            return await asyncio.get_running_loop().run_in_executor(self._thread, exclusively)

    def _writer(self) -> _Writing:
        if self._opened is None:
            connection = self._writing.connect()
            driver = connection.connection.driver_connection
            assert isinstance(driver, sqlite3.Connection)
            for pragma in (*_PRAGMAS, "schema_version"):  # the last opens the write-ahead log
                _patiently(partial(_succeeds, driver, f"PRAGMA {pragma}"))
            self._opened = _Writing(connection, driver, Turns(self._path), self._files())
        return self._opened

    def _files(self) -> list[tuple[int, int]]:
        try:
            return [(status.st_dev, status.st_ino) for status in map(os.stat, self._file_names)]
        except FileNotFoundError:
            return []


def _begins(writing: _Writing) -> bool:
    has_begun = False
    if writing.turns.take():
        try:
            has_begun = _succeeds(writing.driver, "BEGIN IMMEDIATE")
        finally:
            if not has_begun:
                writing.turns.give_up()
    return has_begun


def _succeeds(driver: sqlite3.Connection, statement: str) -> bool:
    """False when another connection is in the way. A checkpoint says so in its first column, not by an error."""
    try:
        row = driver.execute(statement).fetchone()
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
            raise
        return False
    return "wal_checkpoint" not in statement or not row[0]


def _patiently(attempt: Callable[[], bool]) -> None:
    """SQLite's own timeout does not cover every pragma, and its pauses grow too long for a busy log."""
    deadline, pause = time.monotonic() + LOCK_WAIT_SECONDS, 0.0002
    while not attempt():
        if time.monotonic() > deadline:
            raise sqlite3.OperationalError("database is locked")
        time.sleep(pause := min(pause * 1.5, 0.005))
