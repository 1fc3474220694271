"""Users' profiles: loading them, drawing on them, and adding to them."""

import time
from typing import Any, NamedTuple

from msgspec.structs import replace

from policies.budget import limits_for
from policies.history import History, empty_history
from policies.memory.archive import Archive, Remembered, lasts
from policies.memory.discards import discarding
from policies.memory.index import indexed_messages
from policies.memory.profile import Briefing
from policies.memory.statements import statements
from policies.note import recall_room
from policies.policy import Policy
from policies.state import Extras
from policies.wire.request import ChatRequest
from proxy.context.histories import weight_of
from proxy.context.situation import Situation
from proxy.lru import Lru
from proxy.offload import compute
from storage.database import Database
from storage.profiles import Cursor, events_since, memory_row
from storage.states import Keyer, Scope

# The rest of a longer message is a pasted document or a long answer, which a profile has no use for.
_REMEMBERED_CHARS = 8000
_LONG_TOKENS = 20_000
_LONG_MESSAGES = 2000


class _Loaded(NamedTuple):
    epoch: int
    cursor: Cursor
    archive: Archive


class Profiles:
    def __init__(self, database: Database, cache: Lru) -> None:
        self._database, self._cache = database, cache

    async def archive(self, scope: Scope, encoding: str, epoch: int) -> Archive:
        key, empty = ("profile", scope.owner, encoding), Archive(empty_history(scope.tenant, encoding))
        loaded: _Loaded | None = self._cache.get(key)
        if loaded is None or loaded.epoch != epoch:
            loaded = _Loaded(epoch, Cursor(), empty)
        events, cursor = await self._database.read(events_since, scope.owner, loaded.cursor)
        base = empty if len(events) == cursor.rows else loaded.archive
        archive = await compute(len(events) > 50, base.extended, events)
        self._cache.put(key, _Loaded(epoch, cursor, archive), weight_of(archive.history) + archive.history.size)
        return archive

    async def extras_for(self, situation: Situation, request: ChatRequest, policy: Policy) -> Extras:
        """The situation's extras, with what the profile adds to this turn and what it takes out of the prompt."""
        history = situation.history
        archive = await self.archive(situation.scope, history.encoding, situation.epoch)
        limits = limits_for(policy, situation.extras, request.fixed_tokens(history.encoding), request.output_tokens)
        unread = archive.history.tokens(indexed_messages(archive.history))
        is_long = unread > _LONG_TOKENS or len(archive.entries) + len(history) > _LONG_MESSAGES
        return await compute(is_long, _briefed, situation, archive, policy, recall_room(policy, limits))


def new_memories(situation: Situation, policy: Policy, session: str, request_id: str) -> list[dict[str, Any]]:
    """Rows for what a request brings. A lasting fact that is said again counts from now on as the newest."""
    history = situation.history
    renews = any(map(lasts, statements(history.messages[-1], policy)))
    start = min(situation.found.logged, len(history) - 1)
    return memory_rows(situation.scope, history, start, session, request_id, renews=renews)


def memory_rows(
    scope: Scope, history: History, start: int, session: str, request_id: str, *, renews: bool = False
) -> list[dict[str, Any]]:
    """Rows for the messages from `start` on. The last one is taken to have been said just now."""
    key, now, owner, rows = _keyer(scope), time.time(), scope.owner, []
    for at, message in enumerate(history.messages[start:], start):
        if message.role in ("user", "assistant") and message.text.strip():
            entry = Remembered(key(history.nodes[at]), session, message.role, message.text[:_REMEMBERED_CHARS], now)
            rows.append(memory_row(entry, owner, request_id, is_newest=at == len(history) - 1, renews=renews))
    return rows


def _briefed(situation: Situation, archive: Archive, policy: Policy, room: int) -> Extras:
    scope, history, extras = situation.scope, situation.history, situation.extras
    path = list(map(_keyer(scope), history.nodes))
    extras = discarding(extras, (discard for key in path[:-1] for discard in archive.retracted.get(key, ())))
    on_path = set(path)
    own = (at for at, entry in enumerate(archive.entries) if entry.key in on_path or entry.session == scope.session)
    briefing = Briefing(archive, frozenset(own), history, situation.found.state, policy, extras)
    takes_note = history.turn and not history.messages[-1].is_result
    return replace(extras, profile=briefing.lines(room) if takes_note else (), lapsed=briefing.lapsed)


def _keyer(scope: Scope) -> Keyer:
    return scope.keyer(b"memory")
