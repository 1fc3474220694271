"""Sessions: their documents, their owners, and the conversations stored under them."""

import time
from collections.abc import Callable
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from ctxfold.policies.caching import Lru
from ctxfold.policies.extraction.items import statement_id
from ctxfold.policies.formats.registry import CHAT, FORMATS
from ctxfold.policies.memory.discards import discarding
from ctxfold.policies.state.extras import Business, Extras
from ctxfold.policies.state.lines import Line
from ctxfold.policies.text.json import BadRequest, dump, read_object
from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.common.offload import compute, giving_way
from ctxfold.proxy.context.served import ServedHistory, reading_size
from ctxfold.storage.database import Conflict, Database
from ctxfold.storage.manifest import read_manifest
from ctxfold.storage.pieces import PieceReader
from ctxfold.storage.records import read_reply
from ctxfold.storage.sessions import Document, Fact, Head, Session, read_session, save_session
from ctxfold.storage.states import Scope

MAX_STATE_BYTES = 16 << 10
_TRIES = 20


class Sessions:
    def __init__(self, database: Database, cache: Lru) -> None:
        self._database, self._cache = database, cache

    async def read(self, scope: Scope) -> Session:
        assert scope.session
        session = await self._database.read_brief(read_session, scope.tenant, scope.session)
        if scope.user and session.user and scope.user != session.user:
            message = f"Session {scope.session!r} belongs to another user. Give each user's conversation its own id."
            raise ApiError(409, "session_user_mismatch", message)
        return session

    async def change(self, scope: Scope, edit: Callable[[Session], Document]) -> Session:
        """Applies `edit` to the current document, again if another writer came between. Saves only a change."""
        for _ in range(_TRIES):
            session = await self.read(scope)
            edited = session._replace(user=session.user or scope.user, document=edit(session))
            if edited == session and session.version:
                return session
            try:
                return await self._database.write(save_session, edited, time.time())
            except Conflict:
                continue
        raise ApiError(503, "session_busy", "Too many writers are changing this session at once.", {"retry-after": "1"})

    async def transcript(self, session: Session, encoding: str) -> tuple[ServedHistory, bool]:
        """The stored conversation with its last reply, and whether the client had sent all of it itself."""
        head = session.head
        empty = ServedHistory.empty(session.tenant, FORMATS[head.format] if head else CHAT, encoding)
        if head is None or head.action == "relayed":  # then the upstream has it
            return empty, False
        cached: tuple[ServedHistory, bool] | None = self._cache.get(("transcript", head.id, encoding))
        read = self._database.read_brief if cached else self._database.read
        raws, sent_history, reply = await read(_stored, head, with_messages=cached is None)
        if cached is None:
            cached = await compute(reading_size(raws), empty.reading, 0, giving_way(raws)), sent_history
            self._keep(head.id, *cached)
        history, sent_history = cached
        return (history.reading(len(history), reply) if reply else history), sent_history

    def moved_on(self, session: Session, request_id: str, history: ServedHistory, sent_history: bool) -> None:
        if session.head:
            self._cache.drop(("transcript", session.head.id, history.encoding))
        self._keep(request_id, history, sent_history)

    def _keep(self, request_id: str, history: ServedHistory, sent_history: bool) -> None:
        self._cache.put(("transcript", request_id, history.encoding), (history, sent_history), history.weight)


def business_of(values: dict[str, Any], turn: int | None) -> Business:
    text = dump(values, sort_keys=True)
    if len(text) > MAX_STATE_BYTES:
        raise ApiError(413, "state_too_large", f"The state has {len(text)} bytes; the limit is {MAX_STATE_BYTES}.")
    try:
        msgspec.json.decode(text)
    except msgspec.DecodeError:
        raise BadRequest("The state must be valid JSON: no NaN, Infinity or lone surrogates.") from None
    stage = values.get("stage") or values.get("status")
    return Business(text.decode(), turn, stage[:100] if isinstance(stage, str) else "")


def with_state(document: Document, business: Business | None) -> Document:
    """Setting the same state again changes nothing, not even the turn that it was set at."""
    if (business and business.text) == (document.business and document.business.text):
        return document
    return replace(document, business=business, state_version=document.state_version + 1)


def live_facts(document: Document, now: float) -> list[Fact]:
    return [fact for fact in document.facts if fact.expires_at is None or fact.expires_at > now]


def with_session(extras: Extras, document: Document, turn: int) -> Extras:
    restored = document.restored if turn <= document.restored_at_turn + 1 else ()
    facts = tuple(map(_fact_line, live_facts(document, extras.now)))
    extras = replace(extras, business=document.business, facts=facts, restored=restored)
    return discarding(extras, document.discards)


def _fact_line(fact: Fact) -> Line:
    """Its source follows its wording, so that a prompt which holds another wording is folded anew."""
    text = f"{fact.key}: {fact.text}" if fact.key else fact.text
    reason = "pinned by the application" if fact.immutable else "set by the application"
    source = f"fact:{fact.id}:{statement_id(text)}"
    return Line("state", text, "application", state="active", score=100, reason=reason, source=source)


def _stored(connection: sa.Connection, head: Head, *, with_messages: bool) -> tuple[list[bytes], bool, list[bytes]]:
    reader = PieceReader(connection)
    body = read_reply(reader, head.reply) if head.status == 200 and not head.error else None
    reply = FORMATS[head.format].reply_messages(read_object(body)) if body else []
    if not with_messages:
        return [], False, reply
    manifest = read_manifest(reader, head.manifest)
    return reader.messages(manifest.history), manifest.received_chain is None, reply
