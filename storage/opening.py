"""Opening the database that a path or a URL names."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

from ctxfold.storage import migrate
from ctxfold.storage.database import LOCK_WAIT_SECONDS, Database, StorageError
from ctxfold.storage.sqlite import SqliteDatabase
from ctxfold.storage.tables import REVISION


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
