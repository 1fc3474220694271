"""A session's facts: those that the application set, and those that ctxfold took from the conversation."""

import secrets
import time
from datetime import UTC, datetime
from typing import Annotated, Any

from aiohttp import web
from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import replace

from policies.memory.items import Item
from policies.memory.lifecycle import Assessor
from policies.memory.profile import discard_of
from policies.schema import Settings
from policies.wire.values import BadRequest
from proxy.api.common import SESSION, SessionRequest, answer, iso, read_as
from proxy.context.sessions import live_facts
from proxy.errors import ApiError
from storage.erasure import erase_fact
from storage.sessions import Document, Fact, Session

MAX_FACTS = 200
MAX_DISCARDS = 500

routes = web.RouteTableDef()


class FactBody(Settings, frozen=True):
    text: Annotated[str, Meta(min_length=1, max_length=1000)] | None = None
    key: Annotated[str, Meta(min_length=1, max_length=100)] | None = None
    immutable: bool | None = None
    expires_at: datetime | UnsetType | None = UNSET

    def applied_to(self, fact: Fact) -> Fact:
        expiry = self.expires_at
        if isinstance(expiry, datetime):
            fact = replace(fact, expires_at=(expiry if expiry.tzinfo else expiry.replace(tzinfo=UTC)).timestamp())
        elif expiry is None:
            fact = replace(fact, expires_at=None)
        text, key = self.text or fact.text, self.key or fact.key
        rewords = (text, key) != (fact.text, fact.key)
        if fact.immutable and (rewords or self.immutable is False):
            raise ApiError(409, "fact_immutable", f"Fact {fact.id} is immutable. Discard it, then add the new one.")
        return replace(
            fact, text=text, key=key, immutable=fact.immutable or bool(self.immutable), revision=fact.revision + rewords
        )


@routes.get(f"{SESSION}/facts")
async def list_facts(request: web.Request) -> web.Response:
    session, _, assessor = await SessionRequest(request).conversation()
    own = live_facts(session.document, time.time())
    taken = {fact.id for fact in own} | {discard.id for discard in session.document.discards}
    inferred = [shown_item(item, assessor) for item in inferred_items(assessor).values() if item.id not in taken]
    return answer({"data": [*map(_shown, own), *inferred]})


@routes.post(f"{SESSION}/facts")
async def add_fact(request: web.Request) -> web.Response:
    """A fact with a key replaces the earlier one with that key."""
    api, body = SessionRequest(request), await read_as(request, FactBody)
    if not body.text:
        raise BadRequest("A new fact needs 'text'.")
    fresh = Fact(secrets.token_hex(8), body.text)

    def edit(session: Session) -> Document:
        facts = live_facts(session.document, time.time())
        return _with(
            session.document, body.applied_to(next((f for f in facts if body.key and f.key == body.key), fresh))
        )

    return answer(_shown((await api.sessions.change(api.scope, edit)).document.facts[-1]), 201)


@routes.patch(SESSION + "/facts/{fact}")
async def change_fact(request: web.Request) -> web.Response:
    """Corrects or pins. A fact from the conversation becomes the application's own."""
    api, body, fact_id = SessionRequest(request), await read_as(request, FactBody), request.match_info["fact"]
    session, _, assessor = await api.conversation()
    item = inferred_items(assessor).get(fact_id)
    corrected = item if item and body.text and body.text != item.said.text else None

    def edit(session: Session) -> Document:
        document = _without(session.document, corrected, body.text or "") if corrected else session.document
        return _with(document, body.applied_to(_find(session.document, fact_id, item)))

    session = await api.sessions.change(api.scope, edit)
    await _erase_from_profile(api, session, corrected, body.text or "")
    return answer(_shown(session.document.facts[-1]))


@routes.delete(SESSION + "/facts/{fact}")
async def discard_fact(request: web.Request) -> web.Response:
    api, fact_id = SessionRequest(request), request.match_info["fact"]
    item = inferred_items((await api.conversation())[2]).get(fact_id)

    def edit(session: Session) -> Document:
        _find(session.document, fact_id, item)
        document = _without(session.document, item) if item else session.document
        snapshots = tuple(replace(s, facts=tuple(f for f in s.facts if f.id != fact_id)) for s in document.snapshots)
        return replace(
            document, facts=tuple(fact for fact in document.facts if fact.id != fact_id), snapshots=snapshots
        )

    await _erase_from_profile(api, await api.sessions.change(api.scope, edit), item)
    return answer({"id": fact_id, "deleted": True})


def inferred_items(assessor: Assessor) -> dict[str, Item]:
    items = assessor.ledger.items
    return {item.id: item for item in items if item.said.kind != "goal" and item.importance >= 50}


def shown_item(item: Item, assessor: Assessor) -> dict[str, Any]:
    return {
        "id": item.id,
        "text": item.said.text,
        "key": next((field.kind for field in item.said.fields), item.said.key or None),
        "source": item.speaker,
        "turn": item.turn,
        "kind": item.said.kind,
        "state": "discarded" if assessor.ledger.is_replaced(item) else assessor.steps(item)[-1].state,
        "score": assessor.score(item),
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
    others = [other for other in live_facts(document, time.time()) if other.id != fact.id]
    if len(others) >= MAX_FACTS:
        raise ApiError(413, "too_many_facts", f"A session holds at most {MAX_FACTS} facts.")
    return replace(document, facts=(*others, fact))


def _without(document: Document, item: Item, replacement: str = "") -> Document:
    others = [discard for discard in document.discards if discard.id != item.id]
    if len(others) >= MAX_DISCARDS:
        raise ApiError(413, "too_many_facts", f"At most {MAX_DISCARDS} facts of one conversation can be discarded.")
    return replace(document, discards=(*others, discard_of(item, replacement)))


async def _erase_from_profile(api: SessionRequest, session: Session, item: Item | None, replacement: str = "") -> None:
    if item and session.user:
        await erase_fact(api.services.database, api.scope._replace(user=session.user), discard_of(item, replacement))
