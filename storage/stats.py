"""Reading the log's figures, without its text."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from ctxfold.storage.database import batches
from ctxfold.storage.records import Filter
from ctxfold.storage.rows import Row, columns
from ctxfold.storage.tables import requests

_BATCH = 1000


class Figures(NamedTuple):
    """The columns of one request that `ctxfold stats` needs."""

    seq: int
    id: str
    at: float
    kind: str
    tenant: str
    session: str
    model: str
    policy: str
    action: str
    tokens_in: int
    tokens_sent: int
    tokens_fixed: int
    reused_in: int
    reused_sent: int
    budget: int | None
    window: int | None
    plan_ms: float
    status: int | None
    error: str | None
    prompt_tokens: int | None
    cached_tokens: int | None
    cache_write_tokens: int | None
    completion_tokens: int | None
    first_token_ms: float | None


_FIGURES = sa.select(*(requests.c[name] for name in Figures._fields))


def figures_of(row: Row) -> Figures:
    return Figures(**columns(row, *Figures._fields))


def calls_after(connection: sa.Connection, only: Filter, seq: int) -> list[Figures]:
    """The next batch, oldest first. Prices have tiers and warnings follow a session's order, so SQL cannot sum them."""
    query = _FIGURES.where(*only.conditions(), requests.c.seq > seq).order_by(requests.c.seq).limit(_BATCH)
    return list(map(Figures._make, connection.execute(query).all()))


def calls_numbered(connection: sa.Connection, numbers: Sequence[int]) -> list[Figures]:
    queries = (_FIGURES.where(requests.c.seq.in_(batch)).order_by(requests.c.seq) for batch in batches(numbers))
    return [Figures._make(row) for query in queries for row in connection.execute(query)]


def newest_number(connection: sa.Connection) -> int:
    return connection.scalar(sa.func.max(requests.c.seq)) or 0
