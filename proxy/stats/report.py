"""One pass over the log, and the report that comes of it."""

import random
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ctxfold.policies.explain.loss import Loss, taken_values
from ctxfold.proxy.audit.logged import Reader, reply_of
from ctxfold.proxy.common.occupancy import HEALTHY
from ctxfold.proxy.config.settings import Config
from ctxfold.proxy.stats.sample import judge
from ctxfold.proxy.stats.tally import Report, Tally
from ctxfold.storage.database import Database
from ctxfold.storage.pieces import Damaged
from ctxfold.storage.records import Filter, NotFound, Record, each_record, read_record
from ctxfold.storage.rows import Row


async def build_report(database: Database, config: Config, only: Filter, sample_size: int) -> Report:
    """docs/stats.md defines each key."""
    tally = await Tally(config).add_all(database, only)
    sample = await _sampled(database, list(tally.last_folded.values()), sample_size)
    return {
        **tally.money(),
        "first_token_ms": _spread(tally.first_token_ms),
        "plan_ms": _spread(tally.plan_ms),
        "occupancy": _occupancy(tally.occupancy),
        "summariser_calls": _share(tally.counts["summary"], tally.counts["calls"]),
        "sample": sample | {"values_kept": await _values_kept(database, only, sorted(tally.shadowed), sample_size)},
    }


async def _values_kept(database: Database, only: Filter, sessions: list[tuple[str, str]], size: int) -> Report:
    """Only in shadow mode does a model write its reply from more than the planned prompt."""
    reader, loss = Reader(), Loss()

    def visit(row: Row, record: Record | Damaged) -> None:
        if row["action"] == "shadowed" and isinstance(record, Record) and record.sent is not None:
            request, history, _ = reader.arguments(record)
            loss.add(taken_values(request, history, reply_of(record)), history, record.state, row["id"])

    for tenant, session in random.Random(0).sample(sessions, min(size, len(sessions))):
        await database.read(each_record, Filter(tenant, session, since=only.since), visit)
    return _share(loss.taken - len(loss.misses), loss.taken) | {"misses": loss.listed()}


async def _sampled(database: Database, request_ids: list[str], size: int) -> Report:
    """Seeded, so that the same log gives the same figures."""
    reader, counts = Reader(), Counter[str]()
    for request_id in random.Random(0).sample(request_ids, min(size, len(request_ids))):
        try:
            found = await database.read(read_record, request_id)
        except (NotFound, Damaged):
            found = None
        if found is None or found.manifest.erased:
            counts["unreadable"] += 1
        else:
            counts.update(judge(found, reader), sessions=1)
    return {
        "sessions": counts["sessions"],
        "unreadable": counts["unreadable"],
        "folded_sessions": len(request_ids),
        "summaries_used": _share(counts["summaries_used"], counts["summaries"]),
        "recalls_used": _share(counts["recalls_used"], counts["recalls"]),
    }


def _share(count: int, whole: int) -> Report:
    return {"count": count, "of": whole, "share": count / whole if whole else None}


def _spread(values: Sequence[float]) -> Report:
    median, p95 = np.percentile(values, (50, 95)).tolist() if values else (None, None)
    return {"count": len(values), "median": median, "p95": p95}


def _occupancy(values: Sequence[float]) -> Report:
    healthy = sum(HEALTHY[0] <= value <= HEALTHY[1] for value in values)
    return {**_spread(values), "healthy": _share(healthy, len(values))}
