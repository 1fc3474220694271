"""What applications set under a session id, and where that session's conversation stands."""

from typing import NamedTuple

import sqlalchemy as sa
from msgspec import Struct, msgpack
from msgspec.structs import replace

from ctxfold.policies import ENGINE_VERSION
from ctxfold.policies.state.extras import Business, Discard
from ctxfold.policies.state.lines import Line
from ctxfold.policies.upgrades import upgraded_lines
from ctxfold.storage.database import Conflict
from ctxfold.storage.frequent import Frequent
from ctxfold.storage.tables import requests, sessions


class Fact(Struct, frozen=True):
    id: str
    text: str
    key: str | None = None
    immutable: bool = False
    expires_at: float | None = None


class Snapshot(Struct, frozen=True):
    id: str
    name: str
    at: float | None  # None for a scene's own snapshot
    turn: int
    business: Business | None
    facts: tuple[Fact, ...]
    lines: tuple[Line, ...]


class Document(Struct, frozen=True):
    business: Business | None = None
    state_version: int = 0
    facts: tuple[Fact, ...] = ()
    discards: tuple[Discard, ...] = ()
    snapshots: tuple[Snapshot, ...] = ()
    restored: tuple[Line, ...] = ()
    restored_at_turn: int = 0
    engine: int = 1  # the version that wrote its lines
    is_agent: bool = False  # its client has tools, and has shown that it keeps its own history


class Head(NamedTuple):
    """The session's latest request."""

    id: str
    turn: int
    status: int | None
    error: str | None
    format: str
    action: str
    manifest: bytes
    reply: bytes | None


class Session(NamedTuple):
    tenant: str
    id: str
    user: str | None = None
    version: int = 0  # 0 until it is first saved
    document: Document = Document()
    head: Head | None = None

    @property
    def turn(self) -> int:
        return self.head.turn if self.head else 0


_TENANT, _ID = sa.bindparam("tenant_name", type_=sa.Text), sa.bindparam("session_id", type_=sa.Text)
_ROW = sa.select(sessions.c.user, sessions.c.version, sessions.c.document).where(
    sessions.c.tenant == _TENANT, sessions.c.id == _ID
)
_HEAD = (
    sa.select(*(requests.c[name] for name in Head._fields))
    .where(requests.c.session == _ID, requests.c.tenant == _TENANT, requests.c.kind == "chat")
    .order_by(requests.c.seq.desc())
    .limit(1)
)
_READ_ROW, _READ_HEAD = Frequent(lambda _: _ROW), Frequent(lambda _: _HEAD)


def read_session(connection: sa.Connection, tenant: str, session_id: str) -> Session:
    if not (rows := _READ_ROW.rows(connection, tenant_name=tenant, session_id=session_id)):
        return Session(tenant, session_id)
    user, version, document = rows[0]
    heads = _READ_HEAD.rows(connection, tenant_name=tenant, session_id=session_id)
    head = Head(*heads[0]) if heads else None
    return Session(tenant, session_id, user, version, _upgraded(msgpack.decode(document, type=Document)), head)


def save_session(connection: sa.Connection, session: Session, now: float | None) -> Session:
    """Without `now` it counts as unused. Raises `Conflict` unless it is still the version that was read."""
    values = {
        "user": session.user,
        "version": session.version + 1,
        "updated_at": sessions.c.updated_at if now is None else now,
        "document": msgpack.encode(replace(session.document, engine=ENGINE_VERSION)),
    }
    if session.version == 0:
        connection.execute(sessions.insert().values(tenant=session.tenant, id=session.id, **values))
    else:
        same = (sessions.c.tenant == session.tenant, sessions.c.id == session.id, sessions.c.version == session.version)
        if not connection.execute(sessions.update().where(*same).values(values)).rowcount:
            raise Conflict("the session changed meanwhile")
    return session._replace(version=session.version + 1)


def _upgraded(document: Document) -> Document:
    engine = document.engine
    if engine >= ENGINE_VERSION:
        return document
    snapshots = tuple(replace(each, lines=upgraded_lines(each.lines, engine)) for each in document.snapshots)
    return replace(document, snapshots=snapshots, restored=upgraded_lines(document.restored, engine))
