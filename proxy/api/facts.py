"""A session's facts: those that the application set, and those that ctxfold took from the conversation."""

import asyncio
import secrets
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any

from aiohttp import web
from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import replace

from ctxfold.policies.conversation.history import History
from ctxfold.policies.extraction.items import Item
from ctxfold.policies.extraction.lifecycle import Scorer
from ctxfold.policies.memory.discards import discard_of, widened_in
from ctxfold.policies.settings.schema import Settings
from ctxfold.policies.state.extras import Discard
from ctxfold.policies.text.json import BadRequest
from ctxfold.proxy.api.common import SESSION, SessionRequest, answer, iso, read_as
from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.common.offload import compute
from ctxfold.proxy.context.sessions import live_facts
from ctxfold.storage.erasure import erase_fact
from ctxfold.storage.sessions import Document, Fact, Session

MAX_FACTS = 200
MAX_FACT_BYTES = 16 << 10  # of them all: no fold ever cuts them
MAX_DISCARDS = 500
_LISTED_IMPORTANCE = 50
_LAST_EXPIRY = datetime(9999, 1, 1, tzinfo=UTC).timestamp()

routes = web.RouteTableDef()


class FactBody(Settings, frozen=True):
    text: Annotated[str, Meta(min_length=1, max_length=1000)] | None = None
    key: Annotated[str, Meta(min_length=1, max_length=100)] | None = None
    immutable: bool | None = None
    expires_at: datetime | UnsetType | None = UNSET

    def applied_to(self, fact: Fact) -> Fact:
        text, key = self.text or fact.text, self.key or fact.key
        if fact.immutable and ((text, key) != (fact.text, fact.key) or self.immutable is False):
            raise ApiError(409, "fact_immutable", f"Fact {fact.id} is immutable. Discard it, then add the new one.")
        return Fact(fact.id, text, key, fact.immutable or bool(self.immutable), self._expiry(fact.expires_at))

    def _expiry(self, current: float | None) -> float | None:
        moment = self.expires_at
        if not isinstance(moment, datetime):
            return current if moment is UNSET else None
        timestamp = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        if not 0 <= timestamp <= _LAST_EXPIRY:
            raise BadRequest("'expires_at' must lie between the years 1970 and 9999.")
        return timestamp


@routes.get(f"{SESSION}/facts")
async def list_facts(request: web.Request) -> web.Response:
    session, _, scorer = await SessionRequest(request).conversation()
    own = live_facts(session.document, time.time())
    taken = {fact.id for fact in own} | {discard.id for discard in session.document.discards}
    inferred = [_shown_item(item, scorer) for item in _inferred_items(scorer).values() if item.id not in taken]
    return answer({"data": [*map(_shown, own), *inferred]})


@routes.post(f"{SESSION}/facts")
async def add_fact(request: web.Request) -> web.Response:
    """A fact with a key replaces the earlier one with that key."""
    api, body = SessionRequest(request), await read_as(request, FactBody)
    if not (body.text and body.text.strip()):
        raise BadRequest("A new fact needs 'text'.")
    fresh = Fact(secrets.token_hex(8), body.text)

    def edit(session: Session) -> Document:
        same_key = (fact for fact in live_facts(session.document, time.time()) if body.key and fact.key == body.key)
        return _with(session.document, body.applied_to(next(same_key, fresh)))

    return answer(_shown((await api.change(edit)).document.facts[-1]), 201)


@routes.patch(SESSION + "/facts/{fact}")
async def change_fact(request: web.Request) -> web.Response:
    """Corrects or pins. A fact from the conversation becomes the application's own."""
    api, body, fact_id = SessionRequest(request), await read_as(request, FactBody), request.match_info["fact"]
    _, history, scorer = await api.conversation()
    item = _inferred_items(scorer).get(fact_id)
    discard = discard_of(item, body.text) if item and body.text and body.text != item.said.text else None

    def edit(session: Session) -> Document:
        return _with(session.document, body.applied_to(_find(session.document, fact_id, item)))

    return answer(_shown((await _change_and_discard(api, edit, discard, history)).document.facts[-1]))


@routes.delete(SESSION + "/facts/{fact}")
async def discard_fact(request: web.Request) -> web.Response:
    api, fact_id = SessionRequest(request), request.match_info["fact"]
    _, history, scorer = await api.conversation()
    item = _inferred_items(scorer).get(fact_id)

    def others(facts: tuple[Fact, ...]) -> tuple[Fact, ...]:
        return tuple(fact for fact in facts if fact.id != fact_id)

    def edit(session: Session) -> Document:
        document = session.document
        _find(document, fact_id, item)
        snapshots = tuple(replace(snapshot, facts=others(snapshot.facts)) for snapshot in document.snapshots)
        return replace(document, facts=others(document.facts), snapshots=snapshots)

    await _change_and_discard(api, edit, discard_of(item) if item else None, history)
    return answer({"id": fact_id, "deleted": True})


def _inferred_items(scorer: Scorer) -> dict[str, Item]:
    items = scorer.ledger.items
    return {item.id: item for item in items if item.said.kind != "goal" and item.importance >= _LISTED_IMPORTANCE}


def _shown_item(item: Item, scorer: Scorer) -> dict[str, Any]:
    return {
        "id": item.id,
        "text": item.said.text,
        "key": next((field.kind for field in item.said.fields), item.said.key or None),
        "source": item.speaker,
        "turn": item.turn,
        "kind": item.said.kind,
        "state": "discarded" if scorer.ledger.is_replaced(item) else scorer.steps(item)[-1].state,
        "score": scorer.score(item),
        "pinned": item.pinned,
    }


def _shown(fact: Fact) -> dict[str, Any]:
    values = {"id": fact.id, "text": fact.text, "key": fact.key, "source": "application", "state": "active"}
    return {**values, "pinned": True, "immutable": fact.immutable, "expires_at": iso(fact.expires_at)}


def _find(document: Document, fact_id: str, item: Item | None) -> Fact:
    own = next((fact for fact in live_facts(document, time.time()) if fact.id == fact_id), None)
    if own:
        return own
    if item is None or any(discard.id == fact_id for discard in document.discards):
        raise ApiError(404, "not_found", f"This session has no fact {fact_id[:40]!r}.")
    return Fact(fact_id, item.said.text)


def _with(document: Document, fact: Fact) -> Document:
    facts = (*(other for other in live_facts(document, time.time()) if other.id != fact.id), fact)
    if len(facts) > MAX_FACTS or sum(len(f"{f.key or ''}{f.text}".encode()) for f in facts) > MAX_FACT_BYTES:
        message = f"A session holds at most {MAX_FACTS} facts, of {MAX_FACT_BYTES} bytes together."
        raise ApiError(413, "too_many_facts", message)
    return replace(document, facts=facts)


async def _change_and_discard(
    api: SessionRequest, edit: Callable[[Session], Document], discard: Discard | None, history: History
) -> Session:
    """Applies `edit`, and takes `discard` out of the conversation and of its user's profile."""
    if discard is None:
        return await api.change(edit)
    with_repetitions = await compute(history.size + 1000 * len(history), widened_in, discard, history.messages)

    def both(session: Session) -> Document:
        others = [other for other in session.document.discards if other.id != discard.id]
        if len(others) >= MAX_DISCARDS:
            raise ApiError(413, "too_many_facts", f"At most {MAX_DISCARDS} facts of one conversation can be discarded.")
        return replace(edit(session), discards=(*others, with_repetitions))

    session = await api.change(both)
    if session.user:
        await asyncio.shield(erase_fact(api.services.database, api.scope._replace(user=session.user), discard))
    return session
