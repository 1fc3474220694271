"""Reading the log."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import sqlalchemy as sa
from msgspec import msgpack
from msgspec.structs import replace

from ctxfold.policies import ENGINE_VERSION
from ctxfold.policies.caching import lazy
from ctxfold.policies.formats.format import Format
from ctxfold.policies.formats.registry import FORMATS
from ctxfold.policies.state.extras import Extras
from ctxfold.policies.state.state import State
from ctxfold.storage.manifest import Body, Manifest, read_manifest
from ctxfold.storage.pieces import NOTHING, Damaged, PieceReader
from ctxfold.storage.rows import Row
from ctxfold.storage.state_pieces import decode_state, fetch_state
from ctxfold.storage.tables import requests

_INTERNAL = ("leaf", "manifest", "reply")
COLUMNS = [column for column in requests.c if column.name not in _INTERNAL]


class NotFound(Exception):
    pass


class Ambiguous(Exception):
    pass


@dataclass(frozen=True)
class Record:
    """One logged call, rebuilt. Its bytes need none of the engine's types, so those are decoded only on demand."""

    row: Row
    manifest: Manifest
    received: bytes
    sent: bytes | None  # None once something that it quoted has been erased, and for a refusal
    history: list[bytes]  # the conversation that was planned from, without the leading instructions
    policy_text: bytes
    plan_pieces: dict[bytes, bytes]  # those of its extras and its two states
    reply: bytes | None  # the upstream's body; for a stream, the completion assembled from it

    @property
    def format(self) -> Format:
        return FORMATS[self.row["format"]]

    @property
    def is_from_older_engine(self) -> bool:
        return self.manifest.engine < ENGINE_VERSION

    @lazy
    def extras(self) -> Extras:
        stored = self.plan_pieces.get(self.manifest.extras)
        return replace(msgpack.decode(stored, type=Extras) if stored else Extras(), now=self.row["at"])

    @lazy
    def previous(self) -> State:
        return decode_state(self.plan_pieces, self.manifest.previous)

    @lazy
    def state(self) -> State:
        return decode_state(self.plan_pieces, self.manifest.state)


@dataclass(frozen=True)
class Filter:
    tenant: str | None = None
    session: str | None = None
    user: str | None = None
    model: str | None = None
    kind: str | None = None
    since: float | None = None

    def conditions(self) -> list[sa.ColumnElement[bool]]:
        equal = [requests.c[name] == value for name, value in vars(self).items() if value and name != "since"]
        return equal if self.since is None else [*equal, requests.c.at >= self.since]


def list_requests(connection: sa.Connection, only: Filter, limit: int, *, sample: bool = False) -> list[Row]:
    """The newest first, or a random sample."""
    chosen = sa.select(requests.c.seq).where(*only.conditions())
    chosen = chosen.order_by(sa.func.random() if sample else requests.c.seq.desc()).limit(limit)
    query = sa.select(*COLUMNS).where(requests.c.seq.in_(chosen)).order_by(requests.c.seq.desc())
    return list(map(as_row, connection.execute(query).mappings()))


def read_record(connection: sa.Connection, request_id: str, only: Filter | None = None) -> Record:
    """`request_id` may be "last": the newest chat request among `only`. Raises `NotFound` or `Damaged`."""
    query = sa.select(requests).order_by(requests.c.seq.desc()).limit(1)
    wanted = requests.c.kind == "chat" if request_id == "last" else requests.c.id == request_id.replace("\0", "")
    row = connection.execute(query.where(wanted, *(only.conditions() if only else ()))).mappings().first()
    if row is None:
        raise NotFound(f"no request has the id {request_id!r}")
    return _rebuilt(row, PieceReader(connection))


def each_record(connection: sa.Connection, only: Filter, visit: Callable[[Row, Record | Damaged], None]) -> None:
    """Visits every matching record, oldest first, holding few at a time."""
    reader, after = PieceReader(connection), 0
    query = sa.select(requests).where(*only.conditions(), requests.c.seq > sa.bindparam("after"))
    while rows := connection.execute(query.order_by(requests.c.seq).limit(200), {"after": after}).mappings().all():
        after = rows[-1]["seq"]
        for row in rows:
            try:
                record = _rebuilt(row, reader)
            except Damaged:
                try:  # an erasure may have taken or changed it since the row was read
                    record = read_record(connection, row["id"])
                except NotFound:
                    continue
                except Damaged as damage:
                    visit(as_row(row), damage)
                    continue
            visit(record.row, record)


def count_requests(connection: sa.Connection, only: Filter) -> int:
    return connection.scalar(sa.select(sa.func.count()).select_from(requests).where(*only.conditions())) or 0


def sole_tenant(connection: sa.Connection, *holders: sa.Select[str]) -> str | None:
    """The one tenant that the queries name. Raises `Ambiguous` when there are several."""
    tenants = sorted({tenant for query in holders for tenant in connection.scalars(query.distinct().limit(20))})
    if len(tenants) > 1:
        raise Ambiguous(f"several tenants use this id ({', '.join(tenants)}); choose one with --tenant")
    return tenants[0] if tenants else None


def check_one_tenant(connection: sa.Connection, only: Filter) -> None:
    if (only.session or only.user) and not only.tenant:
        sole_tenant(connection, sa.select(requests.c.tenant).where(*only.conditions()))


def as_row(stored: sa.RowMapping) -> Row:
    return cast(Row, {name: value for name, value in stored.items() if name not in _INTERNAL})


def _rebuilt(row: sa.RowMapping, reader: PieceReader) -> Record:
    manifest = read_manifest(reader, row["manifest"])
    if manifest.id != row["id"]:
        raise Damaged("its row points at another request's manifest")
    history = reader.messages(manifest.history)
    as_received = reader.messages(manifest.received_chain) if manifest.received_chain else history
    received = _checked(manifest.received, reader, as_received)
    sent = None
    if not manifest.erased and row["kind"] != "refused":
        sent = _checked(manifest.sent, reader, history) if manifest.sent else received
    plan_pieces = fetch_state(reader, manifest.previous) | fetch_state(reader, manifest.state)
    if manifest.extras != NOTHING:
        plan_pieces[manifest.extras] = reader.body(manifest.extras)
    return Record(
        as_row(row),
        manifest,
        received,
        sent,
        history,
        reader.body(manifest.policy),
        plan_pieces,
        read_reply(reader, row["reply"]),
    )


def read_reply(reader: PieceReader, digest: bytes | None) -> bytes | None:
    """A reply's piece starts with its request's id, so that erasing one request never takes another's reply."""
    return reader.body(digest).partition(b"\n")[2] if digest else None


def _checked(body: Body, reader: PieceReader, messages: list[bytes]) -> bytes:
    rebuilt = body.rebuild(reader, messages)
    if hashlib.sha256(rebuilt).digest() != body.sha256:
        raise Damaged("its body does not match its SHA-256")
    return rebuilt
