"""Browsing and searching the log, a page at a time.

No index serves these filters, since each one would cost every proxied request a write. The log is read backwards in
stretches instead, until the page is full or its time is up, and the page says where the next one starts.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import sqlalchemy as sa

from ctxfold.storage.database import storable
from ctxfold.storage.records import COLUMNS, NotFound
from ctxfold.storage.rows import Row
from ctxfold.storage.tables import memories, requests

SCAN_SECONDS = 0.11

_FIRST_STRETCH, _LONGEST_STRETCH = 1000, 16_000
_SEARCHED = ("id", "session", "user", "model", "preview")
EXACT = ("tenant", "session", "user", "model", "policy", "kind", "action")


@dataclass(frozen=True)
class Search:
    text: str = ""
    tenant: str = ""
    session: str = ""
    user: str = ""
    model: str = ""
    policy: str = ""
    kind: str = ""
    action: str = ""
    failed: bool = False
    since: float | None = None

    def conditions(self, table: sa.FromClause, dialect: str) -> list[sa.ColumnElement[bool]]:
        found = [table.c[name] == storable(value) for name in EXACT if (value := getattr(self, name))]
        if self.failed:
            found.append(table.c.error.is_not(None))
        if self.since is not None:
            found.append(table.c.at >= self.since)
        if self.text:
            found.append(sa.or_(*(_holds(table.c[name], self.text, dialect) for name in _SEARCHED)))
        return found


class Page(NamedTuple):
    rows: list[Row]
    next: int | None  # the `before` of the next page; None at the end of the log
    timed_out: bool = False


def find_requests(connection: sa.Connection, search: Search, before: int | None, limit: int) -> Page:
    """Newest first."""
    matches = search.conditions(requests, connection.dialect.name)

    def within(low: int, high: int) -> sa.Select[Any]:
        stretch = requests.c.seq >= low, requests.c.seq < high
        return sa.select(*COLUMNS).where(*stretch, *matches).order_by(requests.c.seq.desc())

    return _scan(connection, within, before, limit, is_indexed=bool(search.session))


def find_sessions(connection: sa.Connection, search: Search, before: int | None, limit: int) -> Page:
    """Each session's newest matching chat request, with the number of calls in the session under "calls"."""
    later = requests.alias()

    def matches(table: sa.FromClause) -> list[sa.ColumnElement[bool]]:
        return [table.c.kind == "chat", *search.conditions(table, connection.dialect.name)]

    def within(low: int, high: int) -> sa.Select[Any]:
        hits = (
            sa.select(requests.c.tenant, requests.c.session, sa.func.max(requests.c.seq).label("seq"))
            .where(requests.c.seq >= low, requests.c.seq < high, *matches(requests))
            .group_by(requests.c.tenant, requests.c.session)
            .subquery()
        )
        # A scalar subquery, because PostgreSQL turns NOT EXISTS into a join over all the later rows.
        listed = sa.select(later.c.seq).where(*_same_session(later, hits), later.c.seq >= high, *matches(later))
        is_new = listed.order_by(later.c.seq).limit(1).scalar_subquery().is_(None)
        return sa.select(hits.c.seq).where(is_new).order_by(hits.c.seq.desc())

    page = _scan(connection, within, before, limit, is_indexed=bool(search.session))
    calls = sa.select(sa.func.count()).where(*_same_session(later, requests)).scalar_subquery().label("calls")
    query = sa.select(*COLUMNS, calls).where(requests.c.seq.in_([row["seq"] for row in page.rows]))
    return page._replace(rows=_rows(connection, query.order_by(requests.c.seq.desc())))


def requests_around(connection: sa.Connection, row: Row, most: int) -> list[Row]:
    """Up to `most` chat requests of the session of `row`, oldest first, with `row` as near the middle as can be."""
    chats = sa.select(*COLUMNS).where(
        requests.c.session == row["session"], requests.c.tenant == row["tenant"], requests.c.kind == "chat"
    )
    later = _rows(connection, chats.where(requests.c.seq > row["seq"]).order_by(requests.c.seq).limit(most))
    earlier = _rows(connection, chats.where(requests.c.seq <= row["seq"]).order_by(requests.c.seq.desc()).limit(most))
    earlier = earlier[: max(most // 2, most - len(later))]
    return [*reversed(earlier), *later][:most]


def is_logged(connection: sa.Connection, request_id: str) -> bool:
    return connection.scalar(sa.select(requests.c.seq).where(requests.c.id == storable(request_id))) is not None


def request_that_brought(connection: sa.Connection, profile_key: bytes) -> str:
    """The id of the request from which a message entered a user's profile. Raises `NotFound`."""
    found: str | None = connection.scalar(sa.select(memories.c.request).where(memories.c.key == profile_key))
    if found is None:
        raise NotFound("that profile entry has been erased or never existed")
    return found


def _same_session(one: sa.FromClause, other: sa.FromClause) -> tuple[sa.ColumnElement[bool], ...]:
    return one.c.session == other.c.session, one.c.tenant == other.c.tenant


def _holds(column: sa.ColumnElement[str], text: str, dialect: str) -> sa.ColumnElement[bool]:
    """Ignores the case of ASCII letters, as SQLite's LIKE does. Under any other collation ILIKE is far slower."""
    pattern = "%" + storable(text).replace("/", "//").replace("%", "/%").replace("_", "/_") + "%"
    return column.like(pattern, "/") if dialect == "sqlite" else column.collate("C").ilike(pattern, "/")


def _rows(connection: sa.Connection, query: sa.Select[Any]) -> list[Row]:
    result = connection.execute(query)
    names = list(result.keys())
    return [cast(Row, dict(zip(names, row, strict=True))) for row in result.all()]


def _scan(
    connection: sa.Connection,
    within: Callable[[int, int], sa.Select[Any]],
    before: int | None,
    limit: int,
    *,
    is_indexed: bool,
) -> Page:
    deadline = time.monotonic() + SCAN_SECONDS
    ends = (sa.select(end(requests.c.seq)).scalar_subquery() for end in (sa.func.min, sa.func.max))
    oldest, newest = connection.execute(sa.select(*ends)).one()
    if oldest is None:
        return Page([], None)
    high = newest + 1 if before is None else min(before, newest + 1)
    size = high if is_indexed else _FIRST_STRETCH
    rows: list[Row] = []
    while high > oldest:
        rows += _rows(connection, within(high - size, high).limit(limit + 1 - len(rows)))
        if len(rows) > limit:
            return Page(rows[:limit], rows[limit - 1]["seq"])
        high, size = high - size, min(4 * size, _LONGEST_STRETCH)
        if high > oldest and time.monotonic() > deadline:
            return Page(rows, high, timed_out=True)
    return Page(rows, None)
