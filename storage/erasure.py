"""Erasing records, and all that was derived from them, while other processes keep serving."""

from typing import Literal, NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from ctxfold.policies.state.extras import Discard
from ctxfold.storage.database import Database, batches, insert_new, raise_epoch
from ctxfold.storage.manifest import read_manifest
from ctxfold.storage.pieces import NOTHING, Bundle, Damaged, PieceReader, insert_pieces
from ctxfold.storage.profiles import BURIED, retract
from ctxfold.storage.records import sole_tenant
from ctxfold.storage.states import Scope
from ctxfold.storage.sweep import sweep
from ctxfold.storage.tables import garbage, memories, requests, sessions, states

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
        logged, named = _conditions(target)
        holders = sa.select(requests.c.tenant).where(logged), sa.select(sessions.c.tenant).where(named)
        target = target._replace(tenant=sole_tenant(connection, *holders))
    counts = (
        connection.scalar(sa.select(sa.func.count()).select_from(table).where(condition)) or 0
        for table, condition in zip((requests, sessions), _conditions(target), strict=True)
    )
    return target, Extent(*counts)


async def erase(database: Database, target: Target) -> None:
    await database.write(_erase, target)
    await sweep(database)


async def erase_fact(database: Database, scope: Scope, fact: Discard) -> None:
    """Takes a statement, and replies that repeat it, out of a user's profile."""
    await database.write(_erase_fact, scope, fact)
    await sweep(database)


def drop_derived(connection: sa.Connection, target: Target) -> int:
    """Deletes folds, notes and summaries, so that each conversation is folded afresh. The log stays whole."""
    raise_epoch(connection)
    return _delete_states(connection, _conditions(target)[0])


def _conditions(target: Target) -> tuple[Condition, Condition]:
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


def _erase(connection: sa.Connection, target: Target) -> None:
    raise_epoch(connection)
    logged, named = _conditions(target)
    brought = memories.c.request.in_(sa.select(requests.c.id).where(logged))
    keys = set(connection.scalars(sa.select(memories.c.key).where(brought)))
    users = sa.select(requests.c.tenant, requests.c.user).where(logged, requests.c.user.is_not(None)).distinct()
    scopes = [Scope(tenant, None, user) for tenant, user in connection.execute(users)] if keys else []
    connection.execute(memories.update().where(brought).values(BURIED))
    for column in (requests.c.manifest, requests.c.reply):
        roots = sa.select(column).where(logged, column.is_not(None))
        connection.execute(insert_new(garbage, connection.dialect.name).from_select(["hash"], roots))
    _delete_states(connection, logged)
    connection.execute(requests.delete().where(logged))
    connection.execute(sessions.delete().where(named))
    for scope in scopes:
        _erase_quotations(connection, scope, keys)


def _erase_fact(connection: sa.Connection, scope: Scope, fact: Discard) -> None:
    raise_epoch(connection)
    _erase_quotations(connection, scope, retract(connection, scope.owner, fact))


def _erase_quotations(connection: sa.Connection, scope: Scope, keys: set[bytes]) -> None:
    """A prompt that quoted erased profile entries becomes a tombstone: only what the client sent is left of it."""
    theirs = (requests.c.tenant == scope.tenant) & (requests.c.user == scope.user)
    reader = PieceReader(connection)
    quoting: list[str] = []
    for request_id, digest in connection.execute(sa.select(requests.c.id, requests.c.manifest).where(theirs)).all():
        try:
            manifest = read_manifest(reader, digest)
        except Damaged:
            continue
        if keys.intersection(manifest.quotes):
            bundle = Bundle()
            gone = dict.fromkeys(("extras", "previous", "state"), NOTHING)
            tombstone = replace(manifest, sent=None, also=(), quotes=(), erased=True, **gone).add_to(bundle)
            insert_pieces(connection, bundle)
            connection.execute(requests.update().where(requests.c.id == request_id).values(manifest=tombstone))
            connection.execute(garbage.insert().values(hash=digest))
            quoting.append(request_id)
    for batch in batches(quoting):
        _delete_states(connection, requests.c.id.in_(batch))


def _delete_states(connection: sa.Connection, logged: Condition) -> int:
    made = states.c.request.in_(sa.select(requests.c.id).where(logged))
    return connection.execute(states.delete().where(made)).rowcount
