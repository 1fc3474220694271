"""Users' profiles: loading them, drawing on them, and adding to them."""

import time
from typing import Any, NamedTuple

from msgspec.structs import replace

from policies.budget import limits_for
from policies.history import History, empty_history
from policies.memory.index import indexed_messages
from policies.memory.profile import Archive, Remembered, lapsed_sources, profile_lines
from policies.note import recall_room
from policies.policy import Policy
from policies.state import Extras, Line, State
from policies.wire.message import Message
from policies.wire.request import ChatRequest
from proxy.context.histories import weight_of
from proxy.lru import Lru
from proxy.offload import compute
from storage.database import Database
from storage.profiles import entries_since, memory_row
from storage.states import Keyer, Scope

# The rest of a longer message is a pasted document or a long answer, which a profile has no use for.
_REMEMBERED_CHARS = 8000
_LONG_TOKENS = 20_000


class _Loaded(NamedTuple):
    epoch: int
    last: int
    archive: Archive


class Profiles:
    def __init__(self, database: Database, cache: Lru) -> None:
        self._database, self._cache = database, cache

    async def archive(self, scope: Scope, encoding: str, epoch: int) -> Archive:
        key, empty = ("profile", scope.owner, encoding), Archive(empty_history(scope.tenant, encoding))
        loaded: _Loaded | None = self._cache.get(key)
        if loaded is None or loaded.epoch != epoch:
            loaded = _Loaded(epoch, 0, empty)
        entries, last, follows = await self._database.read(
            entries_since, scope.owner, loaded.last, len(loaded.archive.entries)
        )
        archive = await compute(len(entries) > 50, (loaded.archive if follows else empty).extended, entries)
        self._cache.put(key, _Loaded(epoch, last, archive), weight_of(archive.history) + archive.history.size)
        return archive

    async def added_to(
        self,
        extras: Extras,
        scope: Scope,
        request: ChatRequest,
        history: History,
        previous: State,
        policy: Policy,
        epoch: int,
    ) -> Extras:
        """`extras` with what the profile adds to this turn, and which of its earlier lines have expired."""
        archive, now = await self.archive(scope, history.encoding, epoch), extras.now
        room = recall_room(
            policy, limits_for(policy, extras, request.fixed_tokens(history.encoding), request.output_tokens)
        )

        def select() -> tuple[Line, ...]:
            on_path = set(map(_keyer(scope), history.nodes))
            entries = enumerate(archive.entries)
            own = frozenset(at for at, entry in entries if entry.key in on_path or entry.session == scope.session)
            return profile_lines(archive, own, history, previous, policy, now, room)

        unread = archive.history.tokens(indexed_messages(archive.history))
        is_long = unread > _LONG_TOKENS or len(archive.entries) + len(history) > 2000
        lines = await compute(is_long, select) if history.turn and not history.messages[-1].is_result else ()
        return replace(extras, profile=lines, lapsed=lapsed_sources(archive, previous, policy, now))


def memory_rows(scope: Scope, history: History, start: int, session: str, request_id: str) -> list[dict[str, Any]]:
    """Rows for the messages from `start` on. The last one is taken to have been said just now."""
    key, now, owner = _keyer(scope), time.time(), scope.owner
    return [
        memory_row(
            Remembered(key(history.nodes[at]), session, message.role, message.text[:_REMEMBERED_CHARS], now),
            owner,
            request_id,
            is_newest=at == len(history) - 1,
        )
        for at, message in enumerate(history.messages[start:], start)
        if _is_talk(message)
    ]


def _keyer(scope: Scope) -> Keyer:
    return scope.keyer(b"memory")


def _is_talk(message: Message) -> bool:
    return message.role in ("user", "assistant") and bool(message.text.strip())
