"""Browsing and searching the log, a page at a time.

Text is found through `fulltext.py`. No index serves the other filters, since each one would cost every proxied request
a write. The log is read backwards in stretches instead, until the page is full or its time is up, and the page says
where the next one starts.
"""

import dataclasses
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import sqlalchemy as sa

from ctxfold.storage.database import Database, batches, storable
from ctxfold.storage.fulltext import TextIndex
from ctxfold.storage.records import COLUMNS, NotFound
from ctxfold.storage.rows import Row
from ctxfold.storage.tables import memories, requests
from ctxfold.storage.texts import folded, words_in

SCAN_SECONDS = 0.08
_TEXT_SECONDS = 2
_CANDIDATES, _MOST_WORDS = 500, 12
_LEAD_CHARS, _EXCERPT_CHARS = 30, 130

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
    """Each session's newest matching request."""
    later = requests.alias()

    def matches(table: sa.FromClause) -> list[sa.ColumnElement[bool]]:
        return [table.c.kind != "summary", *search.conditions(table, connection.dialect.name)]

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
    return page._replace(rows=_numbered(connection, [row["seq"] for row in page.rows], Search()))


async def find_text(
    database: Database, index: TextIndex, search: Search, before: int | None, limit: int, *, by_session: bool = False
) -> Page:
    """Requests that hold every word of the text, each with an excerpt under "match". Newest first."""
    words, deadline = set(sorted(words_in(search.text, is_query=True))[:_MOST_WORDS]), time.monotonic() + _TEXT_SECONDS
    found: dict[object, Row] = {}
    async for numbers, reached in index.candidates(words, 2**62 if before is None else before):
        for batch in batches(numbers, _CANDIDATES):
            rows = await database.read(_numbered, batch, dataclasses.replace(search, text=""))
            keyed = [((row["tenant"], row["session"]) if by_session else row["seq"], row) for row in rows]
            fresh = sorted(
                {key: row for key, row in keyed[::-1] if key not in found}.items(), key=lambda each: -each[1]["seq"]
            )
            for some in batches(fresh, limit + 1):
                texts = await index.texts([row["seq"] for _, row in some])
                matches = ((key, row, _excerpt(texts.get(row["seq"], ""), search.text, words)) for key, row in some)
                found |= {key: cast(Row, {**row, "match": match}) for key, row, match in matches if match}
                if len(found) > limit:
                    listed = list(found.values())[:limit]
                    return Page(listed, listed[-1]["seq"])
            if time.monotonic() > deadline and batch[-1] != numbers[-1]:
                return Page(list(found.values()), batch[-1], timed_out=True)
        if reached and time.monotonic() > deadline:
            return Page(list(found.values()), reached, timed_out=True)
    return Page(list(found.values()), None)


def with_calls(connection: sa.Connection, rows: list[Row]) -> list[Row]:
    """Each with the number of calls in its session under "calls"."""
    others = requests.alias()
    calls = sa.select(sa.func.count()).where(*_same_session(others, requests)).scalar_subquery()
    counted = sa.select(requests.c.seq, calls).where(requests.c.seq.in_([row["seq"] for row in rows]))
    counts = {row[0]: row[1] for row in connection.execute(counted)}
    return [cast(Row, {**row, "calls": counts.get(row["seq"], 0)}) for row in rows]


def steps_of(connection: sa.Connection, tenant: str, session: str) -> dict[tuple[int, int], tuple[str, str]]:
    """The id and the action of a session's latest chat request at each turn and step."""
    own = requests.c.session == session, requests.c.tenant == tenant, requests.c.kind == "chat"
    query = sa.select(requests.c.turn, requests.c.step, requests.c.id, requests.c.action).where(*own)
    return {
        (turn, step): (name, action) for turn, step, name, action in connection.execute(query.order_by(requests.c.seq))
    }


def _numbered(connection: sa.Connection, numbers: Sequence[int], search: Search) -> list[Row]:
    matching = sa.select(*COLUMNS).where(
        requests.c.seq.in_(numbers), *search.conditions(requests, connection.dialect.name)
    )
    return _rows(connection, matching.order_by(requests.c.seq.desc()))


def _excerpt(text: str, phrase: str, words: set[str]) -> str:
    """Empty where a hash has matched by chance."""
    plain = folded(text)
    if not all(word in plain for word in words):
        return ""
    at = next(
        at for sought in (folded(phrase), *sorted(words, key=len, reverse=True)) if (at := plain.find(sought)) >= 0
    )
    start = max(0, at - _LEAD_CHARS)
    return "…" * (start > 0) + " ".join(
        (text if len(text) == len(plain) else plain)[start : at + _EXCERPT_CHARS].split()
    )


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
