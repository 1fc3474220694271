"""SQLite. Reads go through aiosqlite, which changes threads for each statement; a write runs whole on one thread."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Lock

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

from ctxfold.storage.database import LOCK_WAIT_SECONDS, REWRITE_BYTES, Database, P, Query, T

# Handing a write to the thread and back takes about 0.3 ms, which is more than a fast disk needs to commit it.
_QUICK_COMMIT_SECONDS = 0.002
_CACHE = "cache_size=-6000"
# A request changes a little of about ten pages, and smaller pages make its commit a third of the bytes.
_PAGES = ("page_size=1024", "wal_autocheckpoint=2000")
_PRAGMAS = (*_PAGES, _CACHE, "journal_mode=WAL", "synchronous=FULL", "secure_delete=ON")
_WAL_BYTES = 2200 << 10


class SqliteDatabase(Database):
    def __init__(self, path: Path) -> None:
        url = sa.URL.create("sqlite", database=str(path.absolute()))
        reading = create_async_engine(
            url.set(drivername="sqlite+aiosqlite"),
            connect_args={"timeout": LOCK_WAIT_SECONDS, "isolation_level": None},
            hide_parameters=True,
        )
        super().__init__(str(path), reading)
        self._path = path
        self._writing = sa.create_engine(
            url, connect_args={"timeout": 0, "isolation_level": None}, hide_parameters=True
        )
        self._thread = ThreadPoolExecutor(1, "ctxfold-log")
        self._in_use = Lock()  # of the writing connection
        self._opened: tuple[sa.Connection, sqlite3.Connection] | None = None
        self._commits_quickly = False

    async def write(self, query: Query[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        def transaction() -> T:
            connection, driver = self._writer()
            _patiently(driver, "BEGIN IMMEDIATE")
            return self._commit(driver, lambda: query(connection, *args, **kwargs))

        return await self._on_thread(transaction)

    async def write_brief(self, query: Query[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """On the event loop itself, while the disk is fast and nobody holds the lock."""
        if self._commits_quickly and self._in_use.acquire(blocking=False):
            try:
                with self._translated():
                    connection, driver = self._writer()
                    if _succeeds(driver, "BEGIN IMMEDIATE"):
                        return self._commit(driver, lambda: query(connection, *args, **kwargs))
            finally:
                self._in_use.release()
        return await self.write(query, *args, **kwargs)

    async def reserve(self) -> None:
        """Syncing a file that grows takes twice as long, so a rolled-back row sizes the write-ahead log."""

        def grow() -> None:
            _, driver = self._writer()
            if _succeeds(driver, "BEGIN IMMEDIATE"):
                driver.execute("PRAGMA cache_size=10")
                with suppress(sqlite3.OperationalError):  # a full disk is for requests to report
                    driver.execute("INSERT INTO garbage VALUES (zeroblob(?))", (_WAL_BYTES,))
                driver.rollback()
                driver.execute(f"PRAGMA {_CACHE}")

        await self._on_thread(grow)

    async def scrub(self) -> None:
        def rewrite() -> None:
            _, driver = self._writer()
            if self._path.stat().st_size <= REWRITE_BYTES:
                _patiently(driver, "VACUUM")
            _patiently(driver, "PRAGMA wal_checkpoint(TRUNCATE)")

        await self._on_thread(rewrite)

    async def close(self) -> None:
        await super().close()
        if self._opened:
            await self._on_thread(self._opened[0].close)
        self._writing.dispose()
        self._thread.shutdown()

    def _commit(self, driver: sqlite3.Connection, work: Callable[[], T]) -> T:
        try:
            result, started = work(), time.perf_counter()
            driver.commit()
            self._commits_quickly = time.perf_counter() - started < _QUICK_COMMIT_SECONDS
        finally:
            driver.rollback()
        return result

    async def _on_thread(self, work: Callable[[], T]) -> T:
        def exclusively() -> T:
            with self._in_use:
                return work()

        with self._translated():
            return await asyncio.get_running_loop().run_in_executor(self._thread, exclusively)

    def _writer(self) -> tuple[sa.Connection, sqlite3.Connection]:
        if self._opened is None:
            connection = self._writing.connect()
            driver = connection.connection.driver_connection
            assert isinstance(driver, sqlite3.Connection)
            for pragma in _PRAGMAS:
                _patiently(driver, f"PRAGMA {pragma}")
            self._opened = connection, driver
        return self._opened


def _succeeds(driver: sqlite3.Connection, statement: str) -> bool:
    """False when another connection is in the way. A checkpoint says so in its first column, not by an error."""
    try:
        row = driver.execute(statement).fetchone()
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
            raise
        return False
    return "wal_checkpoint" not in statement or not row[0]


def _patiently(driver: sqlite3.Connection, statement: str) -> None:
    """SQLite's own timeout does not cover every pragma, and its pauses grow too long for a busy log."""
    deadline, pause = time.monotonic() + LOCK_WAIT_SECONDS, 0.0002
    while not _succeeds(driver, statement):
        if time.monotonic() > deadline:
            raise sqlite3.OperationalError("database is locked")
        time.sleep(pause := min(pause * 1.5, 0.005))
