"""Erasing records, and all that was derived from them, while this and other processes keep serving."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from msgspec import msgpack

from ctxfold.policies.state.extras import Discard
from ctxfold.storage.database import BREATH_SECONDS, Database, batches, hold_writers, insert_new, raise_epoch
from ctxfold.storage.fulltext import SEGMENT_REQUESTS, drop_segments
from ctxfold.storage.profiles import BURIED, retract
from ctxfold.storage.session_copies import erase_session_copies
from ctxfold.storage.states import Scope
from ctxfold.storage.sweep import is_unfinished, sweep
from ctxfold.storage.tables import erasures, garbage, memories, requests, sessions, states
from ctxfold.storage.targets import Condition, Target, conditions
from ctxfold.storage.tombstones import entomb, requests_quoting

_BATCH_ROWS, _BATCH_SEGMENTS = 300, 8
_SCRUB_AGAIN_SECONDS = 0.05
_NO_ROWS = Target("request", "")


class _Doomed(NamedTuple):
    requests: list[str]
    quoting: list[str]  # other requests, whose prompts quote what goes
    states: list[tuple[bytes, str]]  # of both, by key and request
    memories: list[bytes]
    scopes: list[Scope]  # whose profiles those are
    segments: list[int]  # of the search index


async def erase(database: Database, target: Target, patience: float = 1) -> bool:
    """Whether the files are scrubbed too, within `patience` seconds. If not, that stays owed."""
    await _carry_out(database, await database.write(_promise, target), target)
    return await scrub_if_owed(database, patience)


async def erase_fact(database: Database, scope: Scope, fact: Discard) -> None:
    """Takes a statement, and replies that repeat it, out of a user's profile."""
    await _carry_out(database, await database.write(_erase_fact, scope, fact), _NO_ROWS)
    await scrub_if_owed(database, 1)


async def resume(database: Database) -> bool:
    """Carries out what was interrupted. Gives whether any erasure was unfinished, if only its scrub."""
    unfinished = await database.read(_unfinished)
    for number, target in unfinished.items():
        if target:
            await _carry_out(database, number, msgpack.decode(target, type=Target))
    if await database.read(is_unfinished):
        await _carry_out(database, await database.write(_promise, _NO_ROWS), _NO_ROWS)
    return bool(unfinished)


async def scrub_if_owed(database: Database, patience: float = 0) -> bool:
    """Whether none is owed now. A reader that began before an erasure keeps the old pages in the files."""
    deadline = time.monotonic() + patience
    while owed := [number for number, target in (await database.read_brief(_unfinished)).items() if target is None]:
        if await database.scrub():
            await database.write(_execute, erasures.delete().where(erasures.c.seq.in_(owed)))
        elif time.monotonic() >= deadline:
            return False
        else:
            await asyncio.sleep(_SCRUB_AGAIN_SECONDS)
    return True


def drop_derived(connection: sa.Connection, target: Target) -> int:
    """Deletes folds, notes and summaries, so that each conversation is folded afresh. The log stays whole."""
    raise_epoch(connection)
    made = states.c.request.in_(sa.select(requests.c.id).where(conditions(target)[0]))
    return connection.execute(states.delete().where(made)).rowcount


async def _carry_out(database: Database, number: int, target: Target) -> None:
    if target != _NO_ROWS:
        await _erase_rows(database, target)
    await sweep(database)
    await database.write(_execute, erasures.update().where(erasures.c.seq == number).values(target=None))


async def _erase_rows(database: Database, target: Target) -> None:
    """In short transactions. Requests go on meanwhile, so the last one takes what those have added."""
    logged, named = conditions(target)
    last = await database.write(_start_epoch)
    copying = await erase_session_copies(database, logged) if target.kind in ("request", "before") else []
    doomed = await database.read(_doomed, logged, requests.c.seq <= last, copying)
    # What leads to a row goes after it, so that an interrupted erasure finds the rest again. And SQLite would give
    # the newest request's number out again, so that one goes last of all.
    steps: list[tuple[Any, Sequence[Any]]] = [
        (_delete_states, doomed.states),
        (entomb, doomed.quoting),
        (_bury, doomed.memories),
        (_delete_requests, doomed.requests[:-1]),
    ]
    for segments in batches(doomed.segments, _BATCH_SEGMENTS):
        await database.write(drop_segments, segments)
    for step, keys in steps:
        for batch in batches(keys, _BATCH_ROWS):
            await database.write(step, batch)
            await asyncio.sleep(BREATH_SECONDS)
    await database.write(_erase_rest, logged, named, last, doomed)


def _promise(connection: sa.Connection, target: Target) -> int:
    number: int = connection.scalars(
        erasures.insert().values(target=msgpack.encode(target)).returning(erasures.c.seq)
    ).one()
    return number


def _unfinished(connection: sa.Connection) -> dict[int, bytes | None]:
    return {row.seq: row.target for row in connection.execute(sa.select(erasures))}


def _execute(connection: sa.Connection, statement: sa.Executable) -> None:
    connection.execute(statement)


def _start_epoch(connection: sa.Connection) -> int:
    """Gives the newest request's number. No reply up to that one will add to a profile or to the states."""
    raise_epoch(connection)
    return connection.scalar(sa.func.max(requests.c.seq)) or 0


def _doomed(
    connection: sa.Connection, logged: Condition, within: Condition, quoting: list[str], earlier: _Doomed | None = None
) -> _Doomed:
    chosen = sa.select(requests.c.id).where(logged, within)
    numbered = connection.execute(chosen.add_columns(requests.c.seq).order_by(requests.c.seq)).all()
    ids, segments = [row.id for row in numbered], sorted({row.seq // SEGMENT_REQUESTS for row in numbered})
    users = sa.select(requests.c.tenant, requests.c.user).where(logged, within, requests.c.user.is_not(None))
    scopes = [Scope(tenant, None, user) for tenant, user in connection.execute(users.distinct())]
    keys = list(connection.scalars(sa.select(memories.c.key).where(memories.c.request.in_(chosen)))) if scopes else []
    erased = {*keys, *(earlier.memories if earlier else ())}
    for scope in {*scopes, *(earlier.scopes if earlier else ())} if erased else ():
        quoting = [*quoting, *requests_quoting(connection, scope, erased, within & logged.is_not(True))]
    return _Doomed(ids, quoting, _states_of(connection, {*ids, *quoting}), keys, scopes, segments)


def _states_of(connection: sa.Connection, request_ids: set[str]) -> list[tuple[bytes, str]]:
    if not request_ids:
        return []
    made = sa.select(states.c.key, states.c.request)
    if len(request_ids) <= _BATCH_ROWS:
        made = made.where(states.c.request.in_(request_ids))
    with connection.execute(made.execution_options(yield_per=2000)) as rows:
        return [(key, request) for key, request in rows if request in request_ids]


def _erase_rest(connection: sa.Connection, logged: Condition, named: Condition, last: int, earlier: _Doomed) -> None:
    raise_epoch(connection)
    rest = _doomed(connection, logged, requests.c.seq > last, [], earlier)
    _delete_states(connection, rest.states)
    entomb(connection, rest.quoting)
    _bury(connection, rest.memories)
    _delete_requests(connection, [*earlier.requests[-1:], *rest.requests])
    connection.execute(sessions.delete().where(named))


def _erase_fact(connection: sa.Connection, scope: Scope, fact: Discard) -> int:
    raise_epoch(connection)
    quoting = requests_quoting(connection, scope, retract(connection, scope.owner, fact), sa.true())
    _delete_states(connection, _states_of(connection, set(quoting)))
    entomb(connection, quoting)
    return _promise(connection, _NO_ROWS)


def _delete_states(connection: sa.Connection, made: Sequence[tuple[bytes, str]]) -> None:
    for batch in batches(made, _BATCH_ROWS):
        keys, request_ids = zip(*batch, strict=True)
        connection.execute(states.delete().where(states.c.key.in_(keys), states.c.request.in_(request_ids)))


def _bury(connection: sa.Connection, keys: Sequence[bytes]) -> None:
    for batch in batches(keys):
        connection.execute(memories.update().where(memories.c.key.in_(batch)).values(BURIED))


def _delete_requests(connection: sa.Connection, request_ids: Sequence[str]) -> None:
    hold_writers(connection)  # a reply that is being logged is then either seen here, or dropped
    for batch in batches(request_ids):
        deleting = requests.delete().where(requests.c.id.in_(batch))
        rows = connection.execute(deleting.returning(requests.c.seq, requests.c.manifest, requests.c.reply)).all()
        drop_segments(connection, {row.seq // SEGMENT_REQUESTS for row in rows})  # any that were made again meanwhile
        if roots := [{"hash": digest} for _, *digests in rows for digest in digests if digest]:
            connection.execute(insert_new(garbage, connection.dialect.name), roots)
