"""Users' profiles: loading them, drawing on them, and adding to them."""

import dataclasses
import time
from typing import NamedTuple

from msgspec.structs import replace

from ctxfold.policies.caching import Lru
from ctxfold.policies.conversation.history import History
from ctxfold.policies.extraction.statements import statements
from ctxfold.policies.formats.registry import CHAT
from ctxfold.policies.formats.request import Request
from ctxfold.policies.memory.discards import discarding
from ctxfold.policies.planning.budget import limits_for
from ctxfold.policies.planning.note import recall_room
from ctxfold.policies.profile.profile import Profile, ProfileMessage, lasts
from ctxfold.policies.profile.selection import ProfileSelection
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.extras import Extras
from ctxfold.proxy.common.offload import compute
from ctxfold.proxy.context.inputs import PlanInputs
from ctxfold.storage.database import Database
from ctxfold.storage.profiles import Cursor, MemoryRow, events_since, memory_row
from ctxfold.storage.states import Keyer, Scope

# The rest of a longer message is a pasted document or a long answer, which a profile has no use for.
_REMEMBERED_CHARS = 8000
_MOST_NEW_MESSAGES = 20_000
_BRIEF_ROWS = 2000  # a profile that has changed is read again whole


class _Loaded(NamedTuple):
    epoch: int
    cursor: Cursor
    profile: Profile


class _Path(NamedTuple):
    end: int
    keys: list[bytes]


class Profiles:
    def __init__(self, database: Database, cache: Lru) -> None:
        self._database, self._cache = database, cache

    async def load(self, scope: Scope, encoding: str, epoch: int) -> Profile:
        key = "profile", scope.owner, encoding
        empty = Profile(dataclasses.replace(History.empty(scope.tenant, CHAT, encoding), is_bounded=False))
        loaded: _Loaded | None = self._cache.get(key)
        if loaded is None or loaded.epoch != epoch:
            loaded = _Loaded(epoch, Cursor(), empty)
        is_brief = 0 < loaded.cursor.rows < _BRIEF_ROWS
        read = self._database.read_brief if is_brief else self._database.read
        events, cursor = await read(events_since, scope.owner, loaded.cursor)
        base = empty if len(events) == cursor.rows else loaded.profile
        profile = await compute(2000 * len(events), base.extended, events)
        self._cache.put(key, _Loaded(epoch, cursor, profile), profile.history.weight + profile.history.size)
        return profile

    async def extras_for(self, inputs: PlanInputs, request: Request, policy: Policy) -> Extras:
        """The extras of `inputs`, with what the profile adds to this turn and what it takes out of the prompt."""
        history = inputs.history
        profile = await self.load(inputs.scope, history.encoding, inputs.epoch)
        limits = limits_for(policy, inputs.extras, request.fixed_tokens(history.encoding), request.output_tokens)
        size = 60 * (len(profile.entries) + len(history))
        selection = await compute(size, _selection_for, inputs, profile, policy)
        size = max(size, 6 * selection.unread_tokens)
        return await compute(size, _with_profile, selection, recall_room(policy, limits))


def new_memories(inputs: PlanInputs, policy: Policy, session: str, request_id: str) -> list[MemoryRow]:
    """Rows for what a request brings. A lasting fact that is said again counts from now on as the newest."""
    history = inputs.history
    newest = () if inputs.is_new_to_profile else statements(history, len(history) - 1, policy)
    renews = any(lasts(said, history.messages[-1]) for said in newest)
    start = max(min(inputs.found.logged, len(history) - 1), len(history) - _MOST_NEW_MESSAGES)
    return memory_rows(inputs.scope, history, start, session, request_id, renews=renews)


def memory_rows(
    scope: Scope, history: History, start: int, session: str, request_id: str, *, renews: bool = False
) -> list[MemoryRow]:
    """Rows for the messages from `start` on. The last one is taken to have been said just now."""
    key, now, owner, rows = _keyer(scope), time.time(), scope.owner, []
    for at, message in enumerate(history.messages[start:], start):
        if message.role in ("user", "assistant") and message.text.strip():
            # A profile has no field for the name, and what one member of a group said is not true of another.
            text = f"{message.name}: {message.text}" if message.name else message.text
            entry = ProfileMessage(key(history.nodes[at]), session, message.role, text[:_REMEMBERED_CHARS], now)
            rows.append(memory_row(entry, owner, request_id, is_newest=at == len(history) - 1, renews=renews))
    return rows


def _selection_for(inputs: PlanInputs, profile: Profile, policy: Policy) -> ProfileSelection:
    scope, history, extras, (*path, newest_key) = inputs.scope, inputs.history, inputs.extras, _path(inputs)
    inputs.is_new_to_profile = newest_key not in profile.positions
    if profile.retracted:
        extras = discarding(extras, (discard for key in path for discard in profile.retracted.get(key, ())))
    on_path = set(map(profile.positions.__getitem__, profile.positions.keys() & path))
    own = on_path.union(profile.replies_to(on_path), profile.sessions.get(scope.session or "", ()))
    if not inputs.is_new_to_profile:
        own.add(profile.positions[newest_key])
    elif history.messages[-1].opens_turn and history is inputs.received and inputs.may_edit:
        edited = profile.edited(on_path, history.messages[-1], scope.session)
        inputs.superseded = [profile.entries[at].key for at in edited]
        own.update(edited)
    return ProfileSelection(profile, frozenset(own), history, inputs.found.state, policy, extras)


def _with_profile(selection: ProfileSelection, room: int) -> Extras:
    history = selection.history
    takes_note = history.turn and not history.messages[-1].is_result
    return replace(selection.extras, profile=selection.lines(room) if takes_note else (), lapsed=selection.lapsed)


def _path(inputs: PlanInputs) -> list[bytes]:
    """The key that each message of the history has, or would have, in the profile."""
    history, key = inputs.history, _keyer(inputs.scope)
    known = history.progress.furthest(key, len(history), _Path(0, []))
    history.progress.put(key, known := _Path(len(history), [*known.keys, *map(key, history.nodes[known.end :])]))
    return known.keys


def _keyer(scope: Scope) -> Keyer:
    return scope.keyer(b"memory")
