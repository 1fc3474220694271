"""Deleting the pieces that only erased records needed. The long scan runs without the write lock."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import sqlalchemy as sa

from ctxfold.storage.database import BREATH_SECONDS, Conflict, Database, batches, epoch, hold_writers, raise_epoch
from ctxfold.storage.pieces import split_refs
from ctxfold.storage.tables import garbage, pieces

Graph = dict[bytes, list[bytes]]

_PAGE = 1000
_MOST_ROOTS = 50_000
_BATCH_BYTES, _ROW_BYTES = 2 << 20, 5000  # a row costs as much to delete as so many bytes


class _Start(NamedTuple):
    roots: list[bytes]
    last: int  # the number of the newest piece
    epoch: int


async def sweep(database: Database) -> None:
    while (start := await database.write(_start)).roots:
        suspects, sizes = await database.read(_reachable, start.roots)
        needed = await database.read(_needed_by_others, suspects, 0, start.last)
        with suppress(Conflict):
            await _delete_unneeded(database, start, suspects, sizes, needed)


async def _delete_unneeded(
    database: Database, start: _Start, suspects: Graph, sizes: dict[bytes, int], needed: set[bytes]
) -> None:
    """A little at a time, and the deepest first, so that what a crash leaves can still be reached from the roots."""
    kept: set[bytes] = set()
    _keep(kept, needed, suspects)
    await database.write(_raise_epoch_once, start.epoch)
    seen = start.last
    for batch in _light_batches((digest for digest in reversed(sizes) if digest not in kept), sizes):
        seen = await database.write(_delete, batch, suspects, kept, seen, start.epoch + 1)
        await asyncio.sleep(BREATH_SECONDS)
    for roots in batches(start.roots):
        await database.write(_forget_roots, roots, start.epoch + 1)


def is_unfinished(connection: sa.Connection) -> bool:
    return connection.scalar(sa.select(garbage.c.hash).limit(1)) is not None


def _start(connection: sa.Connection) -> _Start:
    last = _last_piece(connection)
    return _Start(list(connection.scalars(sa.select(garbage.c.hash).limit(_MOST_ROOTS))), last, epoch(connection))


def _last_piece(connection: sa.Connection) -> int:
    hold_writers(connection)  # so that every piece up to the last number is visible
    return connection.scalar(sa.func.max(pieces.c.seq)) or 0


def _reachable(connection: sa.Connection, roots: list[bytes]) -> tuple[Graph, dict[bytes, int]]:
    """With the size of each, the nearest to the roots first."""
    graph: Graph = {}
    sizes: dict[bytes, int] = {}
    query = sa.select(pieces.c.hash, pieces.c.refs, sa.func.length(pieces.c.body))
    while roots:
        graph.update({digest: [] for digest in roots})
        further: set[bytes] = set()
        for batch in batches(roots):
            for digest, refs, size in connection.execute(query.where(pieces.c.hash.in_(batch))):
                graph[digest], sizes[digest] = split_refs(refs), size
                further.update(graph[digest])
        roots = [digest for digest in further if digest not in graph]
    return graph, sizes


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


def _raise_epoch_once(connection: sa.Connection, started: int) -> None:
    """From here on, a writer that wants a piece inserts it again, and refers to it from a new one."""
    raise_epoch(connection)
    _check_epoch(connection, started + 1)


def _delete(
    connection: sa.Connection, batch: list[bytes], suspects: Graph, kept: set[bytes], seen: int, own_epoch: int
) -> int:
    """Gives the number up to which new pieces have been looked at."""
    _last_piece(connection)
    _check_epoch(connection, own_epoch)
    _keep(kept, _needed_by_others(connection, suspects, seen, None), suspects)
    connection.execute(pieces.delete().where(pieces.c.hash.in_([digest for digest in batch if digest not in kept])))
    return _last_piece(connection)  # SQLite gives the numbers of the last rows out again


def _forget_roots(connection: sa.Connection, roots: Sequence[bytes], own_epoch: int) -> None:
    _check_epoch(connection, own_epoch)
    connection.execute(garbage.delete().where(garbage.c.hash.in_(roots)))


def _check_epoch(connection: sa.Connection, expected: int) -> None:
    if epoch(connection) != expected:
        raise Conflict("another erasure ran meanwhile")


def _keep(kept: set[bytes], needed: Iterable[bytes], graph: Graph) -> None:
    waiting = list(needed)
    while waiting:
        if (digest := waiting.pop()) not in kept:
            kept.add(digest)
            waiting += graph[digest]


def _light_batches(hashes: Iterable[bytes], sizes: dict[bytes, int]) -> Iterator[list[bytes]]:
    batch, weight = [], 0
    for digest in hashes:
        batch.append(digest)
        if (weight := weight + sizes[digest] + _ROW_BYTES) > _BATCH_BYTES:
            yield batch
            batch, weight = [], 0
    yield batch
