"""The index for searching the log's text. It is the same on both databases, and holds hashes rather than words.

A segment is a stretch of request numbers. Its entries, each a word's hash beside a request's place in the stretch, are
spread over shards by that hash, so a search reads one small row of each segment for each word. A segment is written
once its requests have ended, off their path. Until then, and after an erasure has dropped it, a search reads the
requests themselves.
"""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from typing import Any
from zlib import crc32

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from ctxfold.policies.caching import Lru
from ctxfold.storage.database import Database, batches, hold_writers, insert_new
from ctxfold.storage.tables import postings, requests
from ctxfold.storage.texts import Brought, brought_by, words_in

SEGMENT_REQUESTS = 256

_SHARDS = 16
_PLACE_BITS = 8
_READ_REQUESTS = 64
_LONGEST_CALL_SECONDS = 900
_MOST_BEHIND = 16  # segments, before a busy server indexes too
_CACHE_BYTES = 16 << 20

Hashes = NDArray[np.uint32]


class TextIndex:
    def __init__(self, database: Database, offload: Callable[..., Awaitable[Any]]) -> None:
        self._database, self._offload = database, offload
        self._recent = Lru(_CACHE_BYTES)  # the hashes of requests that no segment holds

    async def catch_up(self, is_idle: Callable[[], bool] = lambda: True) -> None:
        """The newest first."""
        missing = (await self._database.read(_unindexed))[1:]
        for done, segment in enumerate(missing):
            if not is_idle() and len(missing) - done <= _MOST_BEHIND:
                return
            members = await self._database.read(_members, segment)
            if all(each.status is not None or each.at < time.time() - _LONGEST_CALL_SECONDS for each in members):
                await self._database.write(_store, segment, len(members), _sharded(await self._hashes(members)))

    async def candidates(self, words: set[str], before: int) -> AsyncIterator[tuple[list[int], int]]:
        """Numbers of requests that probably hold every word, newest first, each time with how far back it has come."""
        wanted = _hashes_of(words)
        found = await self._database.read(_indexed_holders, wanted.tolist())
        for segment in await self._database.read(_unindexed):
            if (start := segment * SEGMENT_REQUESTS) < before:
                end = start + SEGMENT_REQUESTS
                yield found[(found >= end) & (found < before)].tolist(), min(before, end)
                hashes = await self._hashes(await self._database.read(_members, segment))
                holders = (seq for seq, own in hashes.items() if seq < before and np.isin(wanted, own).all())
                yield sorted(holders, reverse=True), start
                before = start
        yield found[found < before].tolist(), 0

    async def texts(self, numbers: Sequence[int]) -> dict[int, str]:
        brought = await self._database.read(brought_by, numbers)
        texts: dict[int, str] = await self._offload(lambda: {each.seq: each.text() for each in brought})
        return texts

    async def _hashes(self, members: Sequence[Any]) -> dict[int, Hashes]:
        keys = {each.seq: (each.id, each.status) for each in members}
        known = {seq: hashes for seq, key in keys.items() if (hashes := self._recent.get(key)) is not None}
        for batch in batches([seq for seq in keys if seq not in known], _READ_REQUESTS):
            known |= await self._offload(_hashed, await self._database.read(brought_by, batch))
            for seq in known.keys() & batch:
                self._recent.put(keys[seq], known[seq], 400 + known[seq].nbytes)
        return known


def drop_segments(connection: sa.Connection, segments: Collection[int]) -> None:
    shards = postings.c.shard.in_(range(_SHARDS))  # which lets it use the key
    connection.execute(postings.delete().where(shards, postings.c.segment.in_(segments)))


def _hashed(brought: list[Brought]) -> dict[int, Hashes]:
    return {each.seq: _hashes_of(words_in(each.text())) for each in brought}


def _hashes_of(words: set[str]) -> Hashes:
    """A shard in the low bits, and an entry's hash above the place's."""
    hashes = np.fromiter(map(crc32, map(str.encode, words)), np.uint32, len(words))
    return hashes & np.uint32(0xFFFFFFFF - (SEGMENT_REQUESTS - _SHARDS))


def _sharded(hashes: dict[int, Hashes]) -> list[bytes]:
    every = np.concatenate([np.zeros(0, np.uint32), *hashes.values()])
    places = np.repeat([seq % SEGMENT_REQUESTS for seq in hashes], list(map(len, hashes.values())))
    entries = (every >> _PLACE_BITS << _PLACE_BITS | places.astype(np.uint32)).astype("<u4")
    return [entries[every % _SHARDS == shard].tobytes() for shard in range(_SHARDS)]


def _unindexed(connection: sa.Connection) -> list[int]:
    """The newest first, which is still open."""
    ends = (sa.select(end(requests.c.seq)).scalar_subquery() for end in (sa.func.min, sa.func.max))
    oldest, newest = connection.execute(sa.select(*ends)).one()
    if oldest is None:
        return []
    stored = set(connection.scalars(sa.select(postings.c.segment).where(postings.c.shard == 0)))
    every = range(newest // SEGMENT_REQUESTS, oldest // SEGMENT_REQUESTS - 1, -1)
    return [segment for segment in every if segment not in stored]


def _members(connection: sa.Connection, segment: int) -> Sequence[Any]:
    within = requests.c.seq.between(segment * SEGMENT_REQUESTS, (segment + 1) * SEGMENT_REQUESTS - 1)
    return connection.execute(
        sa.select(requests.c.seq, requests.c.id, requests.c.at, requests.c.status).where(within)
    ).all()


def _store(connection: sa.Connection, segment: int, members: int, shards: list[bytes]) -> None:
    """Unless an erasure has taken one of them meanwhile."""
    hold_writers(connection)
    if len(_members(connection, segment)) == members:
        rows = [{"shard": shard, "segment": segment, "entries": entries} for shard, entries in enumerate(shards)]
        connection.execute(insert_new(postings, connection.dialect.name), rows)


def _indexed_holders(connection: sa.Connection, hashes: list[int]) -> NDArray[np.int64]:
    holders = None
    for word in hashes:
        shard = sa.select(postings.c.segment, postings.c.entries).where(postings.c.shard == word % _SHARDS)
        rows = connection.execute(shard).all()
        entries = np.frombuffer(b"".join(row.entries for row in rows), "<u4")
        starts = np.repeat([row.segment * SEGMENT_REQUESTS for row in rows], [len(row.entries) // 4 for row in rows])
        matches = entries >> _PLACE_BITS == word >> _PLACE_BITS
        found = np.unique(starts[matches].astype(np.int64) + entries[matches] % SEGMENT_REQUESTS)
        holders = found if holders is None else np.intersect1d(holders, found)
    return np.zeros(0, np.int64) if holders is None else holders[::-1]
