"""The messages that make up users' profiles."""

import secrets
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, TypedDict

import msgspec
import sqlalchemy as sa

from ctxfold.policies.memory.discards import repetitions, widened
from ctxfold.policies.profile.profile import ProfileMessage, Retraction
from ctxfold.policies.state.extras import Discard
from ctxfold.storage.database import batches, insert_new, storable
from ctxfold.storage.frequent import Frequent
from ctxfold.storage.pieces import HASH_BYTES
from ctxfold.storage.rows import columns
from ctxfold.storage.tables import memories

# What is left of an erased message is its key.
BURIED = {"owner": None, "request": None, "session": None, "role": None, "text": None}

_RETRACTION = "retraction"  # in place of a role

_OWNED = memories.c.owner == sa.bindparam("owner")
_COUNT = Frequent(lambda _: sa.select(sa.func.count()).where(_OWNED))
_ROWS = sa.select(memories).where(_OWNED, memories.c.seq > sa.bindparam("after")).order_by(memories.c.seq)
_EVENTS = Frequent(lambda _: _ROWS.with_only_columns(*memories.c["seq", *ProfileMessage._fields]))
_GIVES_WAY = memories.c.owner.is_(None) | (memories.c.text == "") | sa.bindparam("renews", type_=sa.Boolean)
_MAKE_WAY = Frequent(lambda _: memories.delete().where(memories.c.key == sa.bindparam("said_again"), _GIVES_WAY))
_INSERT = Frequent(partial(insert_new, memories))


class Cursor(NamedTuple):
    """How much of a profile has been read."""

    last: int = 0
    rows: int = 0


class MemoryRow(TypedDict):
    key: bytes
    session: str
    role: str
    text: str
    at: float
    owner: bytes
    request: str
    is_newest: bool
    renews: bool


def memory_row(entry: ProfileMessage, owner: bytes, request: str, *, is_newest: bool, renews: bool) -> MemoryRow:
    return MemoryRow(
        key=entry.key,
        session=entry.session,
        role=entry.role,
        text=storable(entry.text),
        at=entry.at,
        owner=owner,
        request=request,
        is_newest=is_newest,
        renews=renews,
    )


def remember(connection: sa.Connection, rows: Sequence[MemoryRow]) -> None:
    """An erased message stays erased when a client resends it as history, but not when the user says it again."""
    _MAKE_WAY.run(connection, [{"said_again": row["key"], "renews": row["renews"]} for row in rows if row["is_newest"]])
    _INSERT.run(connection, [columns(row, *ProfileMessage._fields, "owner", "request") for row in rows])


def supersede(connection: sa.Connection, keys: Sequence[bytes]) -> None:
    """Empties the rows of edited messages. They stay, for erasure to find what quoted them, and move, to be noticed."""
    for batch in batches(keys):
        owned = memories.c.key.in_(batch), memories.c.owner.is_not(None)
        rows = connection.execute(memories.delete().where(*owned).returning(memories)).mappings().all()
        if rows:
            emptied = [{name: value for name, value in row.items() if name != "seq"} | {"text": ""} for row in rows]
            connection.execute(memories.insert(), emptied)


def events_since(
    connection: sa.Connection, owner: bytes, cursor: Cursor
) -> tuple[list[ProfileMessage | Retraction], Cursor]:
    """What came after `cursor`; or everything, if what was read before has changed."""
    rows = _EVENTS.rows(connection, owner=owner, after=cursor.last)
    # A renewed row has moved, and PostgreSQL can commit a lower number after a higher one. Both spoil the count.
    if cursor.rows and _COUNT.rows(connection, owner=owner)[0][0] != cursor.rows + len(rows):
        return events_since(connection, owner, Cursor())
    return [_event(ProfileMessage(*row[1:])) for row in rows], Cursor(
        rows[-1][0] if rows else cursor.last, cursor.rows + len(rows)
    )


def retract(connection: sa.Connection, owner: bytes, fact: Discard) -> set[bytes]:
    """Takes the sentences that state or repeat `fact` out of a profile, and gives the keys of their messages."""
    keys = set()
    for row in connection.execute(_ROWS, {"owner": owner, "after": 0}).all():
        if row.role == _RETRACTION or not (repeated := repetitions(fact, row.role, row.text)):
            continue
        left = row.text
        for sentence in repeated:
            left = left.replace(sentence, "", 1).strip()
        connection.execute(
            memories.update().where(memories.c.seq == row.seq).values({"text": left} if left else BURIED)
        )
        # It names the message's request, so that it is erased with it.
        kept = {"owner": owner, "at": row.at, "request": row.request, "session": row.session, "role": _RETRACTION}
        text = msgspec.json.encode(Retraction(row.key, widened(fact, repeated))).decode()
        connection.execute(memories.insert().values(key=secrets.token_bytes(HASH_BYTES), text=text, **kept))
        keys.add(row.key)
    return keys


def _event(stored: ProfileMessage) -> ProfileMessage | Retraction:
    return msgspec.json.decode(stored.text, type=Retraction) if stored.role == _RETRACTION else stored
