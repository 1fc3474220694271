"""Statements that every proxied request runs."""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite


class Frequent:
    """On SQLite it is compiled once and given straight to the driver: SQLAlchemy's execution takes longer than it."""

    def __init__(self, build: Callable[[str], sa.Insert | sa.Update | sa.Delete | sa.Select[Any]]) -> None:
        """`build` gives the statement for a dialect. Every use must give the same keys."""
        self._build = cache(build)
        self._compiled: tuple[str, dict[str, Any]] | None = None

    def run(self, connection: sa.Connection, rows: Sequence[Mapping[str, Any]]) -> None:
        if not rows:
            return
        if isinstance(driver := connection.connection.driver_connection, sqlite3.Connection):
            sql, constants = self._for_sqlite(rows[0])
            driver.executemany(sql, [{**constants, **row} for row in rows] if constants else rows)
        else:
            connection.execute(self._build(connection.dialect.name), rows)

    def rows(self, connection: sa.Connection, **values: object) -> Sequence[Sequence[Any]]:
        if isinstance(driver := connection.connection.driver_connection, sqlite3.Connection):
            sql, constants = self._for_sqlite(values)
            return driver.execute(sql, constants | values).fetchall()
        return connection.execute(self._build(connection.dialect.name), values).all()

    def _for_sqlite(self, given: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        """The SQL, and the values that the statement itself holds."""
        if self._compiled is None:
            dialect = sqlite.dialect(paramstyle="named")
            compiled = self._build("sqlite").compile(dialect=dialect, column_keys=list(given))
            self._compiled = str(compiled), {key: value for key, value in compiled.params.items() if key not in given}
        return self._compiled
