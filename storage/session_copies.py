"""Text that a session has copied from its requests: into snapshots, pinned facts and discards."""

from contextlib import suppress
from itertools import chain
from typing import Any

import sqlalchemy as sa
from msgspec import msgpack
from msgspec.structs import replace

from ctxfold.policies.conversation.message import read_abridged
from ctxfold.policies.extraction.items import statement_id
from ctxfold.policies.text.json import BadRequest, read_object
from ctxfold.storage.database import Database, hold_writers
from ctxfold.storage.pieces import Damaged
from ctxfold.storage.records import Filter, NotFound, Record, each_record, read_record
from ctxfold.storage.rows import Row
from ctxfold.storage.sessions import Document, read_session, save_session
from ctxfold.storage.tables import requests, sessions
from ctxfold.storage.targets import Condition


async def erase_session_copies(database: Database, logged: Condition) -> list[str]:
    """For requests that go while their session stays. Gives the other requests whose prompts held such a copy."""
    quoting = []
    for tenant, session_id in await database.read(_with_copies, logged):
        gone = await database.write(_erase_copies, tenant, session_id, logged)
        quoting += await database.read(_restoring, tenant, session_id, gone) if gone else []
    return quoting


def _with_copies(connection: sa.Connection, logged: Condition) -> list[tuple[str, str]]:
    touched = sa.exists().where(logged, requests.c.session == sessions.c.id, requests.c.tenant == sessions.c.tenant)
    rows = connection.execute(sa.select(sessions.c.tenant, sessions.c.id, sessions.c.document).where(touched))
    return [(tenant, name) for tenant, name, document in rows if _copies(msgpack.decode(document, type=Document))]


def _copies(document: Document) -> set[str]:
    """A fact that came from the talk still has its statement's id."""
    lines = [*document.restored, *(line for snapshot in document.snapshots for line in snapshot.lines)]
    facts = [*document.facts, *(fact for snapshot in document.snapshots for fact in snapshot.facts)]
    from_the_talk = (fact.text for fact in facts if fact.id == statement_id(fact.text))
    return {*from_the_talk, *(line.text for line in lines), *(discard.text for discard in document.discards)}


def _erase_copies(connection: sa.Connection, tenant: str, session_id: str, logged: Condition) -> set[str]:
    hold_writers(connection)
    session = read_session(connection, tenant, session_id)
    own = (requests.c.tenant == tenant) & (requests.c.session == session_id) & (requests.c.kind == "chat")
    erased, left = (_newest_text(connection, own & chosen) for chosen in (logged, logged.is_not(True)))
    document = session.document
    gone = {text for text in _copies(document) if text not in left and (text in erased or not left)}

    def kept(copies: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(copy for copy in copies if copy.text not in gone)

    snapshots = tuple(replace(each, lines=kept(each.lines), facts=kept(each.facts)) for each in document.snapshots)
    others = {name: kept(getattr(document, name)) for name in ("facts", "discards", "restored")}
    if gone:
        save_session(connection, session._replace(document=replace(document, snapshots=snapshots, **others)), None)
    return gone


def _newest_text(connection: sa.Connection, chosen: Condition) -> str:
    """All that the newest of these requests holds, with its reply."""
    request_id = connection.scalar(sa.select(requests.c.id).where(chosen).order_by(requests.c.seq.desc()).limit(1))
    with suppress(NotFound, Damaged, BadRequest):
        record = read_record(connection, request_id or "")
        raws = [*record.history, *record.format.reply_messages(read_object(record.reply or b""))]
        return "\n".join(read_abridged(record.format, raw, len).quotable for raw in raws)
    return ""


def _restoring(connection: sa.Connection, tenant: str, session_id: str, gone: set[str]) -> list[str]:
    found = []

    def visit(row: Row, record: Record | Damaged) -> None:
        if isinstance(record, Record):
            blocks = (*record.previous.blocks, *record.state.blocks)
            lines = chain(record.extras.restored, record.extras.facts, *(block.lines for block in blocks))
            texts = [line.text for line in lines if line.source] + [discard.text for discard in record.extras.discards]
            if any(text.endswith(tuple(gone)) for text in texts):
                found.append(row["id"])

    each_record(connection, Filter(tenant, session_id), visit)
    return found
