"""What an erasure covers."""

from typing import Literal, NamedTuple

import sqlalchemy as sa

from ctxfold.storage.records import sole_tenant
from ctxfold.storage.tables import requests, sessions

Condition = sa.ColumnElement[bool]


class Target(NamedTuple):
    kind: Literal["request", "session", "user", "before", "all"]
    value: str | float = ""  # an id, or for "before" a timestamp
    tenant: str | None = None


class Extent(NamedTuple):
    requests: int
    sessions: int


def measure(connection: sa.Connection, target: Target) -> tuple[Target, Extent]:
    """The target with its tenant filled in, and how much it covers. Raises `Ambiguous`."""
    if target.kind in ("session", "user") and not target.tenant:
        logged, named = conditions(target)
        holders = sa.select(requests.c.tenant).where(logged), sa.select(sessions.c.tenant).where(named)
        target = target._replace(tenant=sole_tenant(connection, *holders))
    counts = (
        connection.scalar(sa.select(sa.func.count()).select_from(table).where(condition)) or 0
        for table, condition in zip((requests, sessions), conditions(target), strict=True)
    )
    return target, Extent(*counts)


def conditions(target: Target) -> tuple[Condition, Condition]:
    """Which requests and which sessions `target` covers."""
    logged: Condition
    named: Condition
    match target.kind:
        case "request":
            itself = requests.alias()
            its_leaf = sa.select(itself.c.leaf).where(itself.c.id == target.value).scalar_subquery()
            its_summary = (requests.c.kind == "summary") & (requests.c.leaf == its_leaf)
            logged, named = (requests.c.id == target.value) | its_summary, sa.false()
        case "session":
            logged, named = requests.c.session == target.value, sessions.c.id == target.value
        case "user":
            named = sessions.c.user == target.value
            in_their_session = sa.exists().where(
                named, sessions.c.tenant == requests.c.tenant, sessions.c.id == requests.c.session
            )
            logged = (requests.c.user == target.value) | in_their_session
        case "before":
            logged = requests.c.at < target.value
            in_use = sa.exists().where(
                ~logged, requests.c.session == sessions.c.id, requests.c.tenant == sessions.c.tenant
            )
            named = (sessions.c.updated_at < target.value) & ~in_use
        case "all":
            logged, named = sa.true(), sa.true()
    if target.tenant:
        return logged & (requests.c.tenant == target.tenant), named & (sessions.c.tenant == target.tenant)
    return logged, named
