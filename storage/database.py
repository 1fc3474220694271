"""Connections and transactions. Queries are plain functions of a connection, the same for both databases."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import Event
from typing import Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa

from ctxfold.storage import migrate
from ctxfold.storage.frequent import Frequent
from ctxfold.storage.tables import meta, metadata

P = ParamSpec("P")
T = TypeVar("T")
Query = Callable[Concatenate[sa.Connection, P], T]

CONNECTIONS = 10
_QUEUE_SECONDS = 30
LOCK_WAIT_SECONDS = 8
# Between the transactions of a long job, so that other processes get the lock too.
BREATH_SECONDS = 0.008
# Rewriting a database holds its lock, so past this size an erasure only overwrites what it deletes.
REWRITE_BYTES = 16 << 20

_IS_READ_FROM_BEFORE = sa.text(
    "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'"
    " AND pid <> pg_backend_pid() AND backend_xmin IS NOT NULL AND xact_start < now() - interval '0.2 seconds'"
)
_EPOCH = sa.select(meta.c.epoch)
_EPOCH_HELD = Frequent(lambda _: _EPOCH.with_for_update(read=True))


class StorageError(Exception):
    """The database cannot be reached, read or written. The message names the cause and holds no stored text."""


class Conflict(StorageError):
    """Another writer, or an erasure, came first. Read again and retry."""


class Database:
    """Each query runs whole on a thread, which is quicker than changing threads or tasks for each statement."""

    def __init__(self, name: str, engine: sa.Engine) -> None:
        self.name = name
        self._engine = engine
        self._threads = ThreadPoolExecutor(CONNECTIONS, "ctxfold-query")
        sa.event.listen(engine, "before_execute", _stop_if_abandoned)

    async def read(self, query: Query[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._on_a_thread(False, lambda connection: query(connection, *args, **kwargs))

    async def read_brief(self, query: Query[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Like `read`, for a few rows by their keys that a request is waiting on."""
        return await self.read(query, *args, **kwargs)

    async def write(self, query: Query[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs `query` in one transaction, which is on disk when this returns."""
        return await self._on_a_thread(True, lambda connection: query(connection, *args, **kwargs))

    async def write_brief(self, query: Query[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Like `write`, for a few small rows that a request is waiting on."""
        return await self.write(query, *args, **kwargs)

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """For work that spans two databases. It reads one unchanging snapshot, and blocks the caller's thread."""
        with self._translated(), self._engine.begin() as connection:
            is_sqlite = connection.dialect.name == "sqlite"
            connection.exec_driver_sql("BEGIN" if is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield connection

    def check_in_place(self) -> None:
        """Raises `StorageError` if what is written would no longer reach the log."""

    async def reserve(self) -> None:
        """Gets ready for a stream of small writes."""

    async def scrub(self) -> bool:
        """Removes deleted rows from the files themselves. False where a reader still needs them: it does not wait."""
        return await self.read(_vacuum)

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._engine.dispose()

    async def _on_a_thread(self, commit: bool, work: Callable[[sa.Connection], T]) -> T:
        abandoned, deadline = Event(), time.monotonic() + _QUEUE_SECONDS

        def unless_late() -> T:
            if time.monotonic() > deadline:  # behind a silent server, a queue would otherwise grow without end
                raise StorageError(f"{self.name}: no connection came free in {_QUEUE_SECONDS} seconds")
            return self._run(commit, work, abandoned)

        try:
            with self._translated():
                return await asyncio.wrap_future(self._threads.submit(unless_late))
        finally:
            abandoned.set()

    def _run(self, commit: bool, work: Callable[[sa.Connection], T], abandoned: Event, *, again: bool = True) -> T:
        try:
            with self._engine.begin() if commit else self._engine.connect() as connection:
                connection.execution_options(abandoned=abandoned)
                if commit:  # for the transaction alone, since a pooler shares its connections out
                    connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{LOCK_WAIT_SECONDS}s'")
                return work(connection)
        except sa.exc.DBAPIError as error:
            if not (error.connection_invalidated and again):
                raise
        return self._run(commit, work, abandoned, again=False)  # the server had restarted under a pooled connection

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.IntegrityError, sqlite3.IntegrityError) as error:
            raise Conflict(f"{self.name}: another writer came first") from error
        except Exception as error:
            from_driver = type(error).__module__.startswith(("psycopg", "sqlite3", "sqlalchemy"))
            if not (from_driver or isinstance(error, OSError | migrate.UnknownSchema)):
                raise
            cause = getattr(error, "orig", None) or error
            raise StorageError(f"{self.name}: {str(cause).partition(chr(10))[0] or type(cause).__name__}") from error


def _stop_if_abandoned(connection: sa.Connection, *_: object) -> None:
    """A thread cannot be cancelled, so a query that nobody waits for any more ends at its next statement."""
    if (abandoned := connection.get_execution_options().get("abandoned")) and abandoned.is_set():
        raise StorageError("the query was cancelled")


def _vacuum(connection: sa.Connection) -> bool:
    connection.execution_options(isolation_level="AUTOCOMMIT")
    if connection.scalar(_IS_READ_FROM_BEFORE):
        return False
    for table in metadata.tables.keys() - {"meta"}:
        size = connection.execute(
            sa.select(sa.func.pg_total_relation_size(sa.literal_column(f"'{table}'")))
        ).scalar_one()
        connection.exec_driver_sql(f"VACUUM {'FULL ' * (size <= REWRITE_BYTES)}{table}")
    return True


def epoch(connection: sa.Connection) -> int:
    current: int = connection.execute(_EPOCH).scalar_one()
    return current


def hold_epoch(connection: sa.Connection) -> int:
    """The epoch, which no erasure can raise until this transaction ends."""
    current: int = _EPOCH_HELD.rows(connection)[0][0]
    return current


def hold_writers(connection: sa.Connection) -> None:
    """Waits for running writes, and holds back new ones until this transaction ends."""
    connection.execute(meta.update().values(epoch=meta.c.epoch))


def raise_epoch(connection: sa.Connection) -> None:
    """Holds writers, and makes every process drop what it has cached."""
    connection.execute(meta.update().values(epoch=meta.c.epoch + 1))


@cache
def insert_new(table: sa.Table, dialect: str) -> sa.Insert:
    """An insert that skips the rows which are there already."""
    if dialect == "sqlite":
        return table.insert().prefix_with("OR IGNORE")
    from sqlalchemy.dialects import postgresql

    return postgresql.insert(table).on_conflict_do_nothing()


def batches(values: Sequence[T], size: int = 500) -> Iterator[Sequence[T]]:
    return (values[start : start + size] for start in range(0, len(values), size))


def storable(text: str) -> str:
    """PostgreSQL's text cannot hold NUL."""
    return text.replace("\0", "\ufffd")
