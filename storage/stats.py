"""Reading the log's figures, without its text."""

from collections.abc import Callable
from typing import NamedTuple

import sqlalchemy as sa

from ctxfold.storage.records import Filter
from ctxfold.storage.tables import requests

_BATCH = 5000


class Figures(NamedTuple):
    """The columns of one request that `ctxfold stats` needs."""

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
    prompt_tokens: int | None
    cached_tokens: int | None
    cache_write_tokens: int | None
    completion_tokens: int | None
    first_token_ms: float | None


def each_call(connection: sa.Connection, only: Filter, visit: Callable[[Figures], None]) -> None:
    """Oldest first, in one pass. Prices have tiers and warnings follow a session's order, so SQL cannot sum them."""
    query = (
        sa.select(*(requests.c[name] for name in Figures._fields)).where(*only.conditions()).order_by(requests.c.seq)
    )
    with connection.execute(query.execution_options(yield_per=_BATCH)) as result:
        for batch in result.partitions():
            for call in map(Figures._make, batch):
                visit(call)
