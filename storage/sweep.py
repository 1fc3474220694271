"""Deleting the pieces that only erased records needed. The long scan runs without the write lock."""

from collections.abc import Iterable
from contextlib import suppress

import sqlalchemy as sa

from ctxfold.storage.database import Conflict, Database, batches, epoch, raise_epoch
from ctxfold.storage.pieces import split_refs
from ctxfold.storage.tables import garbage, meta, pieces

Graph = dict[bytes, list[bytes]]

_PAGE = 2000


async def sweep(database: Database) -> None:
    while True:
        roots, last, started = await database.write(_start)
        if not roots:
            break
        suspects = await database.read(_reachable, roots)
        needed = await database.read(_needed_by_others, suspects, 0, last)
        with suppress(Conflict):
            await database.write(_delete, roots, suspects, needed, last, started)
    await database.scrub()


def is_unfinished(connection: sa.Connection) -> bool:
    return connection.scalar(sa.select(garbage.c.hash).limit(1)) is not None


def _start(connection: sa.Connection) -> tuple[list[bytes], int, int]:
    # Waits for running writes, so that every piece up to the last number is visible to the scan.
    connection.execute(meta.update().values(epoch=meta.c.epoch))
    roots = list(connection.scalars(sa.select(garbage.c.hash)))
    return roots, connection.scalar(sa.func.max(pieces.c.seq)) or 0, epoch(connection)


def _reachable(connection: sa.Connection, roots: list[bytes]) -> Graph:
    graph: Graph = {}
    while roots:
        graph.update({digest: [] for digest in roots})
        for batch in batches(roots):
            rows = connection.execute(sa.select(pieces.c.hash, pieces.c.refs).where(pieces.c.hash.in_(batch)))
            graph.update({digest: split_refs(refs) for digest, refs in rows})
        roots = list({ref for digest in roots for ref in graph[digest]} - graph.keys())
    return graph


def _needed_by_others(connection: sa.Connection, suspects: Graph, after: int, last: int | None) -> set[bytes]:
    """The suspects that a piece numbered from `after` to `last` refers to."""
    needed: set[bytes] = set()
    query = sa.select(pieces.c.seq, pieces.c.hash, pieces.c.refs).where(
        pieces.c.seq > sa.bindparam("after"), pieces.c.refs != b""
    )
    if last is not None:
        query = query.where(pieces.c.seq <= last)
    while rows := connection.execute(query.order_by(pieces.c.seq).limit(_PAGE), {"after": after}).all():
        after = rows[-1].seq
        for _, digest, refs in rows:
            if digest not in suspects:
                needed.update(suspects.keys() & split_refs(refs))
    return needed


def _delete(
    connection: sa.Connection, roots: list[bytes], suspects: Graph, needed: set[bytes], last: int, started: int
) -> None:
    raise_epoch(connection)
    if epoch(connection) != started + 1:
        raise Conflict("another erasure ran during the scan")
    kept = _with_all_they_need(needed | _needed_by_others(connection, suspects, last, None), suspects)
    for batch in batches(list(suspects.keys() - kept)):
        connection.execute(pieces.delete().where(pieces.c.hash.in_(batch)))
    for batch in batches(roots):
        connection.execute(garbage.delete().where(garbage.c.hash.in_(batch)))


def _with_all_they_need(needed: Iterable[bytes], graph: Graph) -> set[bytes]:
    kept, waiting = set(), list(needed)
    while waiting:
        if (digest := waiting.pop()) not in kept:
            kept.add(digest)
            waiting += graph[digest]
    return kept
