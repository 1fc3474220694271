"""The conversations that were looked at lately, parsed, so that moving about in a long one stays quick."""

from collections.abc import Callable
from threading import Lock
from typing import TypeVar

from aiohttp import web

from ctxfold.policies.caching import Lru
from ctxfold.proxy.audit.logged import Reader
from ctxfold.proxy.common.offload import offload
from ctxfold.storage.records import Record

T = TypeVar("T")

_MOST_BYTES = 24 << 20


class Readers:
    def __init__(self) -> None:
        self._cache = Lru(_MOST_BYTES)

    async def run(self, work: Callable[[Record, Reader], T], record: Record) -> T:
        """Off the event loop. A reader only saves parsing what `record` holds, so it cannot bring back erased text."""
        key = record.row["tenant"], record.row["session"]
        reader, lock = self._cache.get(key) or (Reader(), Lock())
        size = max(len(record.received), sum(map(len, record.history)))
        self._cache.put(key, (reader, lock), 50_000 + 3000 * len(record.history) + 8 * size)

        def alone() -> T:
            with lock:
                return work(record, reader)

        return await offload(alone, size=size)


READERS = web.AppKey("readers", Readers)
