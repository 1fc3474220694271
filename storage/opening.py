"""Opening the database that a path or a URL names."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ctxfold.storage import migrate
from ctxfold.storage.database import CONNECTIONS, LOCK_WAIT_SECONDS, Database, StorageError
from ctxfold.storage.sqlite import SqliteDatabase
from ctxfold.storage.tables import REVISION

_SILENCE_MS = 120_000
_MALFORMED = "the PostgreSQL URL is malformed, or has an unknown option; percent-encode any / ? # @ in its password"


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
        import psycopg
    except ImportError:
        raise StorageError("PostgreSQL needs psycopg: install ctxfold with its [postgres] extra") from None
    dsn = "postgresql://" + location.partition("://")[2]
    try:  # libpq reads the URL, so all that psql takes works
        options: dict[str, Any] = psycopg.conninfo.conninfo_to_dict(dsn)
    except psycopg.Error:  # the message would quote the password
        raise StorageError(_MALFORMED) from None
    if "@" in f"{options.get('host')} {options.get('dbname')}" or not re.fullmatch(r"[\d,]*", options.get("port", "")):
        raise StorageError(_MALFORMED)
    # Prepared statements would not outlive a transaction behind PgBouncer.
    options = {
        "connect_timeout": LOCK_WAIT_SECONDS,
        "tcp_user_timeout": _SILENCE_MS,
        **options,
        "prepare_threshold": None,
    }
    engine = sa.create_engine(
        "postgresql+psycopg://", connect_args=options, pool_size=CONNECTIONS, hide_parameters=True
    )
    return Database("postgresql://" + dsn.rpartition("@")[2].removeprefix("postgresql://").partition("?")[0], engine)
