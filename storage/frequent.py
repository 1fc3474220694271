"""Statements that every proxied request runs."""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite


class Frequent:
    """On SQLite it is compiled once and given straight to the driver: SQLAlchemy's execution takes longer than it."""

    def __init__(self, build: Callable[[str], sa.Insert | sa.Update | sa.Select[Any]]) -> None:
        """`build` gives the statement for a dialect. Every row must have the same keys."""
        self._build = cache(build)
        self._sql = ""

    def run(self, connection: sa.Connection, rows: Sequence[Mapping[str, Any]]) -> None:
        if not rows:
            return
        if isinstance(driver := connection.connection.driver_connection, sqlite3.Connection):
            driver.executemany(self._compiled(rows[0]), rows)
        else:
            connection.execute(self._build(connection.dialect.name), rows)

    def scalar(self, connection: sa.Connection) -> Any:
        if isinstance(driver := connection.connection.driver_connection, sqlite3.Connection):
            return driver.execute(self._compiled({})).fetchall()[0][0]
        return connection.execute(self._build(connection.dialect.name)).scalar_one()

    def _compiled(self, row: Mapping[str, Any]) -> str:
        if not self._sql:
            dialect = sqlite.dialect(paramstyle="named")
            self._sql = str(self._build("sqlite").compile(dialect=dialect, column_keys=list(row)))
        return self._sql
