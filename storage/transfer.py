"""Copying a whole log from one database into another, empty one."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from ctxfold.storage.database import Database, StorageError
from ctxfold.storage.tables import meta, metadata, postings

_ROWS = 500


def copy_log(source: Database, target: Database, progress: Callable[[int], object]) -> dict[str, int]:
    """Copies one snapshot of `source` in one transaction, so a failure leaves `target` empty. Gives rows by table."""
    with source.transaction() as reading, target.transaction() as writing:
        counts = {}
        for table in metadata.sorted_tables:
            if table in (meta, postings):  # the index goes by number, and is made again
                continue
            if writing.scalar(sa.select(sa.literal(1)).select_from(table).limit(1)):
                raise StorageError(f"{target.name}: already holds a log; copy into an empty database")
            # New numbers come from the target's own sequences, in the same order.
            columns: list[Any] = [column for column in table.c if column.name != "seq"]
            rows = reading.execute(sa.select(*columns).order_by(*table.primary_key).execution_options(yield_per=_ROWS))
            counts[table.name] = 0
            for part in rows.mappings().partitions():
                writing.execute(table.insert(), [dict(row) for row in part])
                counts[table.name] += len(part)
                progress(len(part))
        return counts
