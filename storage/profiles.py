"""The messages that make up users' profiles."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from policies.memory.profile import Remembered
from storage.database import insert_new, storable
from storage.tables import memories

_OWNED = memories.c.owner == sa.bindparam("owner")
_COUNT = sa.select(sa.func.count()).where(_OWNED)
_ENTRIES = (
    sa.select(memories.c.key, memories.c.session, memories.c.role, memories.c.text, memories.c.at, memories.c.seq)
    .where(_OWNED, memories.c.seq > sa.bindparam("after"))
    .order_by(memories.c.seq)
)
_UNBURY = memories.delete().where(memories.c.key == sa.bindparam("said_again"), memories.c.owner.is_(None))


def memory_row(entry: Remembered, owner: bytes, request: str, *, is_newest: bool) -> dict[str, Any]:
    return {**entry._asdict(), "text": storable(entry.text), "owner": owner, "request": request, "is_newest": is_newest}


def remember(connection: sa.Connection, rows: Sequence[dict[str, Any]]) -> None:
    """An erased message stays erased when a client resends it as history, but not when the user says it again."""
    if newest := [{"said_again": row["key"]} for row in rows if row["is_newest"]]:
        connection.execute(_UNBURY, newest)
    if rows:
        connection.execute(insert_new(memories, connection.dialect.name), rows)


def entries_since(connection: sa.Connection, owner: bytes, after: int, held: int) -> tuple[list[Remembered], int, bool]:
    """The entries after `after`, the last one's number, and whether they follow on from the `held` earlier ones."""
    total = connection.scalar(_COUNT, {"owner": owner}) if held else 0
    rows = connection.execute(_ENTRIES, {"owner": owner, "after": after}).all() if total != held or not held else []
    # PostgreSQL can commit a lower number after a higher one, which shows as a count that does not add up.
    follows = not held or total == held + len(rows)
    if not follows:
        rows = connection.execute(_ENTRIES, {"owner": owner, "after": 0}).all()
    return [Remembered(*row[:5]) for row in rows], rows[-1].seq if rows else after * follows, follows
