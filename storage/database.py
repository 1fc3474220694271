"""Connections and transactions. Queries are plain functions of a connection, the same for both databases."""

import asyncio
import os
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from storage import migrate
from storage.tables import REVISION, meta, metadata

P = ParamSpec("P")
T = TypeVar("T")
Query = Callable[Concatenate[sa.Connection, P], T]

LOCK_WAIT_SECONDS = 8
# Rewriting a database holds its lock, so past this size an erasure only overwrites what it deletes.
REWRITE_BYTES = 256 << 20

_EPOCH = sa.select(meta.c.epoch)
_EPOCH_HELD = _EPOCH.with_for_update(read=True)


class StorageError(Exception):
    """The database cannot be reached, read or written. The message names the cause and holds no stored text."""


class Conflict(StorageError):
    """Another writer, or an erasure, came first. Read again and retry."""


class Database:
    def __init__(self, name: str, engine: AsyncEngine) -> None:
        self.name = name
        self._engine = engine

    async def read(self, query: Query[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(False, lambda connection: query(connection, *args, **kwargs))

    async def write(self, query: Query[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs `query` in one transaction, which is on disk when this returns."""
        return await self._run(True, lambda connection: query(connection, *args, **kwargs))

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[AsyncConnection]:
        """For work that spans two databases. It reads one unchanging snapshot."""
        with self._translated():
            async with self._engine.begin() as connection:
                is_sqlite = connection.dialect.name == "sqlite"
                await connection.exec_driver_sql(
                    "BEGIN" if is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
                )
                yield connection

    async def scrub(self) -> None:
        """Removes deleted rows from the files themselves."""
        with self._translated():
            async with self._engine.connect() as connection:
                await connection.execution_options(isolation_level="AUTOCOMMIT")
                size = await connection.scalar(sa.text("SELECT pg_database_size(current_database())"))
                for table in metadata.tables.keys() - {"meta"}:
                    await connection.exec_driver_sql(f"VACUUM {'FULL ' * (size <= REWRITE_BYTES)}{table}")

    async def close(self) -> None:
        await self._engine.dispose()

    async def _run(self, commit: bool, work: Callable[[sa.Connection], T], *, again: bool = True) -> T:
        with self._translated():
            try:
                async with self._engine.begin() if commit else self._engine.connect() as connection:
                    return await connection.run_sync(work)
            except sa.exc.DBAPIError as error:
                if not (error.connection_invalidated and again):
                    raise
        return await self._run(commit, work, again=False)  # the server had restarted under a pooled connection

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.IntegrityError as error:
            raise Conflict(f"{self.name}: another writer came first") from error
        except Exception as error:
            from_driver = type(error).__module__.startswith(("asyncpg", "sqlite3", "sqlalchemy"))
            if not (from_driver or isinstance(error, OSError | migrate.UnknownSchema)):
                raise
            cause = getattr(error, "orig", None) or error
            raise StorageError(f"{self.name}: {str(cause).partition(chr(10))[0] or type(cause).__name__}") from error


class SqliteDatabase(Database):
    """Reads go through aiosqlite. It changes threads for each statement, so a write runs whole on one thread."""

    def __init__(self, path: Path) -> None:
        options: dict[str, Any] = {
            "connect_args": {"timeout": LOCK_WAIT_SECONDS, "isolation_level": None},
            "hide_parameters": True,
        }
        url = sa.URL.create("sqlite", database=str(path.absolute()))
        super().__init__(str(path), create_async_engine(url.set(drivername="sqlite+aiosqlite"), **options))
        self._path = path
        self._writing = sa.create_engine(url, **options)
        self._thread = ThreadPoolExecutor(1, "ctxfold-log")
        self._connection: sa.Connection | None = None

    async def write(self, query: Query[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        def transaction() -> T:
            connection, driver = self._writer()
            driver.execute("BEGIN IMMEDIATE")
            try:
                result = query(connection, *args, **kwargs)
                driver.commit()
            finally:
                driver.rollback()
            return result

        return await self._on_thread(transaction)

    async def scrub(self) -> None:
        def rewrite() -> None:
            _, driver = self._writer()
            if self._path.stat().st_size <= REWRITE_BYTES:
                driver.execute("VACUUM")
            _patiently(driver, "PRAGMA wal_checkpoint(TRUNCATE)", lambda row: not row[0])

        await self._on_thread(rewrite)

    async def close(self) -> None:
        await super().close()
        if self._connection:
            await self._on_thread(self._connection.close)
        self._writing.dispose()
        self._thread.shutdown()

    async def _on_thread(self, work: Callable[[], T]) -> T:
        with self._translated():
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def _writer(self) -> tuple[sa.Connection, sqlite3.Connection]:
        connection = self._connection or self._writing.connect()
        driver = connection.connection.driver_connection
        assert isinstance(driver, sqlite3.Connection)
        if self._connection is None:
            _patiently(driver, "PRAGMA journal_mode=WAL", lambda row: True)
            driver.executescript("PRAGMA synchronous=FULL; PRAGMA secure_delete=ON; PRAGMA cache_size=-8000")
            self._connection = connection
        return connection, driver


def is_url(location: str) -> bool:
    return "://" in location and not location.startswith("sqlite")


def sqlite_path(location: str) -> Path:
    return Path(sa.make_url(location).database or "" if "://" in location else location).expanduser()


@asynccontextmanager
async def connect(location: str, *, create: bool = False) -> AsyncIterator[Database]:
    """`location` is a path or a postgresql:// URL. The schema is left as it is."""
    database = _postgresql(location) if is_url(location) else _sqlite(sqlite_path(location), create)
    try:
        yield database
    finally:
        await database.close()


@asynccontextmanager
async def open_database(location: str, *, create: bool = False) -> AsyncIterator[Database]:
    """Connects, and brings the schema up to date."""
    async with connect(location, create=create) as database:
        found = await database.read(migrate.revision)
        if found is None and not create:
            raise StorageError(f"{database.name}: holds no ctxfold log")
        if found != REVISION:
            await database.write(migrate.upgrade)
        yield database


def epoch(connection: sa.Connection) -> int:
    current: int = connection.execute(_EPOCH).scalar_one()
    return current


def hold_epoch(connection: sa.Connection) -> int:
    """The epoch, which no erasure can raise until this transaction ends."""
    current: int = connection.execute(_EPOCH_HELD).scalar_one()
    return current


def raise_epoch(connection: sa.Connection) -> None:
    """Waits for running writes, holds back new ones, and makes every process drop what it has cached."""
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


def _sqlite(path: Path, create: bool) -> Database:
    try:
        if create and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            os.close(os.open(path, os.O_CREAT, 0o600))  # SQLite gives its side files the same mode
        if not path.is_file():
            raise StorageError(f"{path}: no such database; --db names another")
        if create and not path.stat().st_size:  # someone else may have made it, with `touch`
            path.chmod(0o600)
    except OSError as error:
        raise StorageError(f"{path}: {error.strerror}") from error
    return SqliteDatabase(path)


def _postgresql(location: str) -> Database:
    if not location.startswith(("postgresql://", "postgres://", "postgresql+asyncpg://")):
        raise StorageError(
            f"{location.partition(':')[0]}: unknown kind of database; give a path or a postgresql:// URL"
        )
    try:
        import asyncpg
    except ImportError:
        raise StorageError("PostgreSQL needs asyncpg: install ctxfold with its [postgres] extra") from None
    dsn = "postgresql://" + location.partition("://")[2]

    async def new_connection() -> Any:
        # asyncpg reads the URL itself, so that sslmode and the other libpq options work.
        settings = {"lock_timeout": f"{LOCK_WAIT_SECONDS}s"}
        try:
            return await asyncpg.connect(dsn, timeout=LOCK_WAIT_SECONDS, command_timeout=120, server_settings=settings)
        except (ValueError, OverflowError):  # the message would quote a part of the password
            raise StorageError("the PostgreSQL URL is malformed; percent-encode any / ? # @ in its password") from None

    engine = create_async_engine("postgresql+asyncpg://", async_creator=new_connection, hide_parameters=True)
    return Database("postgresql://" + dsn.rpartition("@")[2].removeprefix("postgresql://").partition("?")[0], engine)


def _patiently(driver: sqlite3.Connection, pragma: str, succeeded: Callable[[Any], bool]) -> None:
    """These pragmas can give up at once when another connection is busy, whatever the timeout."""
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while True:
        try:
            if succeeded(driver.execute(pragma).fetchone()):
                return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
        if time.monotonic() > deadline:
            raise sqlite3.OperationalError("database is locked")
        time.sleep(0.02)
