"""A session's snapshots: one for each scene that it has left, and those that the application takes."""

import secrets
import time
from typing import Annotated, Any

from aiohttp import web
from msgspec import Meta
from msgspec.structs import replace

from ctxfold.policies.conversation.history import History
from ctxfold.policies.extraction.lifecycle import Scorer
from ctxfold.policies.memory.quoting import is_discarded
from ctxfold.policies.memory.snapshots import scene_snapshots, snapshot_lines
from ctxfold.policies.settings.schema import Settings
from ctxfold.proxy.api.common import SESSION, SessionRequest, answer, iso, read_as
from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.context.sessions import with_state
from ctxfold.storage.sessions import Document, Session, Snapshot

MAX_SNAPSHOTS = 20

routes = web.RouteTableDef()


class SnapshotBody(Settings, frozen=True):
    name: Annotated[str, Meta(max_length=200)] = ""


@routes.get(f"{SESSION}/snapshots")
async def list_snapshots(request: web.Request) -> web.Response:
    session, history, scorer = await SessionRequest(request).conversation()
    return answer({"data": [_shown(snapshot) for snapshot in _all(session, history, scorer)]})


@routes.post(f"{SESSION}/snapshots")
async def take_snapshot(request: web.Request) -> web.Response:
    api, body = SessionRequest(request), await read_as(request, SnapshotBody)
    _, history, scorer = await api.conversation()
    segments = scorer.ledger.segments
    lines = snapshot_lines(history, scorer.ledger, segments[-1].scene) if segments else ()

    def edit(session: Session) -> Document:
        document = session.document
        if len(document.snapshots) >= MAX_SNAPSHOTS:
            raise ApiError(413, "too_many_snapshots", f"A session holds at most {MAX_SNAPSHOTS} snapshots; delete one.")
        taken = Snapshot(
            secrets.token_hex(8), body.name, time.time(), history.turn, document.business, document.facts, lines
        )
        return replace(document, snapshots=(*document.snapshots, taken))

    return answer(_shown((await api.change(edit)).document.snapshots[-1]), 201)


@routes.delete(SESSION + "/snapshots/{snapshot}")
async def delete_snapshot(request: web.Request) -> web.Response:
    api = SessionRequest(request)

    def edit(session: Session) -> Document:
        doomed = _find(request, list(session.document.snapshots))
        return replace(session.document, snapshots=tuple(s for s in session.document.snapshots if s is not doomed))

    await api.change(edit)
    return answer({"id": request.match_info["snapshot"], "deleted": True})


@routes.post(SESSION + "/snapshots/{snapshot}/restore")
async def restore_snapshot(request: web.Request) -> web.Response:
    """Its statements go into the next turn's note. One that was taken also brings back its state and facts."""
    api = SessionRequest(request)
    current, history, scorer = await api.conversation()
    snapshot = _find(request, _all(current, history, scorer))

    def edit(session: Session) -> Document:
        document, source = session.document, f"snapshot:{snapshot.id}:{session.turn}"
        if snapshot.at is not None:
            document = with_state(document, snapshot.business and replace(snapshot.business, turn=session.turn))
            pinned = [fact for fact in document.facts if fact.immutable]
            names = {name for fact in pinned for name in (fact.id, fact.key) if name}
            earlier = [fact for fact in snapshot.facts if names.isdisjoint((fact.id, fact.key))]
            document = replace(document, facts=(*earlier, *pinned))
        lines = tuple(replace(line, source=f"{source}:{number}") for number, line in enumerate(snapshot.lines))
        return replace(document, restored=lines, restored_at_turn=session.turn)

    await api.change(edit)
    return answer(_shown(snapshot))


def _all(session: Session, history: History, scorer: Scorer) -> list[Snapshot]:
    scenes = [
        Snapshot(f"scene-{scene.number}", scene.name, None, scene.last_turn, None, (), scene.lines)
        for scene in scene_snapshots(history, scorer.ledger)
    ]
    return [
        replace(s, lines=tuple(line for line in s.lines if not is_discarded(line.text, session.document.discards)))
        for s in (*scenes, *session.document.snapshots)
    ]


def _find(request: web.Request, snapshots: list[Snapshot]) -> Snapshot:
    wanted = request.match_info["snapshot"]
    found = next((snapshot for snapshot in snapshots if snapshot.id == wanted), None)
    if found is None:
        raise ApiError(404, "not_found", f"This session has no snapshot {wanted[:40]!r}.")
    return found


def _shown(snapshot: Snapshot) -> dict[str, Any]:
    lines = [{"turn": line.turn, "speaker": line.speaker, "text": line.text} for line in snapshot.lines]
    return {
        "id": snapshot.id,
        "name": snapshot.name,
        "turn": snapshot.turn,
        "taken_at": iso(snapshot.at),
        "lines": lines,
    }
