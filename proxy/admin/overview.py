"""The inspector's first page: what folding has saved, and which sessions need a look."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress

from aiohttp import web

from ctxfold.proxy.admin.rendering import page, redirect, url
from ctxfold.proxy.server.services import SERVICES, Services
from ctxfold.proxy.stats.tally import Report, Tally
from ctxfold.storage.database import StorageError
from ctxfold.storage.records import Filter
from ctxfold.storage.stats import Figures, calls_after, calls_numbered, newest_number

_MOST_REQUESTS = 250_000
_LONG_LOG = 5000
_LONGEST_CALL_SECONDS = 3600
_MOST_DAYS, _MOST_WARNINGS = 31, 20


class RunningTally:
    """What `ctxfold stats` adds up, kept so that a view reads only the requests that are new since the last."""

    def __init__(self, services: Services) -> None:
        self._services, self._lock = services, asyncio.Lock()
        self._tally, self._epoch, self._seq = Tally(services.config), -1, 0
        self._running: list[int] = []
        self.skipped_to = 0

    async def money(self) -> Report:
        async with self._lock:
            database, epoch = self._services.database, self._services.writer.epoch
            newest = await database.read(newest_number)
            if epoch != self._epoch or newest - self.skipped_to > 2 * _MOST_REQUESTS:
                self._tally, self._epoch, self._running = Tally(self._services.config), epoch, []
                self._seq = self.skipped_to = max(0, newest - _MOST_REQUESTS)
            self._running = self._add(await database.read(calls_numbered, self._running))
            while self._seq < newest and (calls := await database.read(calls_after, Filter(), self._seq)):
                self._running += self._add(calls)
                self._seq = calls[-1].seq
            report = self._tally.money()
            return report | {name: report[name] + len(self._running) for name in ("calls", "unfinished")}

    async def prepare(self) -> None:
        with suppress(StorageError):
            if await self._services.database.read(newest_number) > _LONG_LOG:
                await self.money()

    def _add(self, calls: list[Figures]) -> list[int]:
        """Gives the numbers of those that have yet to end."""
        running = []
        for call in calls:
            if call.status is None and call.at > time.time() - _LONGEST_CALL_SECONDS:
                running.append(call.seq)
            else:
                self._tally.add(call)
        return running


_TALLY = web.AppKey("tally", RunningTally)


async def keep_tally(app: web.Application) -> AsyncIterator[None]:
    app[_TALLY] = RunningTally(app[SERVICES])
    preparing = asyncio.create_task(app[_TALLY].prepare())
    yield
    preparing.cancel()
    with suppress(asyncio.CancelledError):
        await preparing


async def overview(request: web.Request) -> web.Response:
    if request.query:
        return redirect(url("sessions", request.query))
    tally = request.app[_TALLY]
    report = await tally.money()
    days = report["by_day"][-_MOST_DAYS:]
    measure = "billed" if any(day["unpriced_calls"] for day in days) else "cost"
    widest = max((day[key] for day in days for key in (measure, f"{measure}_unfolded")), default=0) or 1
    values = {"days": days, "measure": measure, "widest": widest, "most_warnings": _MOST_WARNINGS}
    return await page("overview", {}, report=report, is_partial=tally.skipped_to > 0, **values)
