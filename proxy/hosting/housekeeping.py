"""What a server does between requests."""

import asyncio
import time

import structlog

from ctxfold.proxy.server.services import Services
from ctxfold.storage import erasure
from ctxfold.storage.database import Database, StorageError
from ctxfold.storage.targets import Target, measure

_TICK_SECONDS = 2
_QUIET_SECONDS = 0.5
_THOROUGH_SECONDS = 3600

log = structlog.get_logger()


async def keep_house(services: Services) -> None:
    database, days, due = services.database, services.config.log.retention_days, 0.0
    period = min(_THOROUGH_SECONDS, max(1, days * 86400 / 4)) if days else _THOROUGH_SECONDS
    while True:
        services.cache.trim()
        try:
            if time.monotonic() >= due:
                due = time.monotonic() + period
                await _apply_retention(database, days)
            await erasure.scrub_if_owed(database)
            await services.index.catch_up(is_idle=lambda: services.writer.idle_seconds > _QUIET_SECONDS)
        except StorageError as error:
            log.error("housekeeping_failed", cause=str(error))
        await asyncio.sleep(min(period, _TICK_SECONDS))


async def _apply_retention(database: Database, days: float | None) -> None:
    """And completes what a crash interrupted."""
    await erasure.resume(database)
    old = Target("before", time.time() - days * 86400) if days else None
    if old and any((await database.read(measure, old))[1]):
        await erasure.erase(database, old)
        log.info("retention_applied", days=days)
