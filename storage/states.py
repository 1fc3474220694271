"""Finding the deepest stored state, and the display label, on a history's path."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import sqlalchemy as sa
from blake3 import blake3
from msgspec import msgpack
from msgspec.structs import replace

from ctxfold.policies import ENGINE_VERSION
from ctxfold.policies.state.extras import ModelSummary
from ctxfold.policies.state.state import State, TimelineEntry
from ctxfold.policies.upgrades import upgraded_lines
from ctxfold.storage.database import batches
from ctxfold.storage.manifest import Manifest, read_manifest
from ctxfold.storage.pieces import HASH_BYTES, NOTHING, Damaged, Piece, PieceReader, hash_of
from ctxfold.storage.state_pieces import read_state, read_timeline
from ctxfold.storage.tables import requests, states

LABEL_PREFIX = "auto:"

_KEYS = sa.bindparam("keys", type_=sa.LargeBinary, expanding=True)
_STATES = sa.select(states.c.key, states.c.generation, states.c.piece).where(states.c.key.in_(_KEYS))
_LEAVES = (
    sa.select(requests.c.leaf, sa.func.max(requests.c.seq))
    .where(requests.c.leaf.in_(_KEYS), requests.c.kind != "summary")
    .group_by(requests.c.leaf)
)
_earlier = requests.alias()
_TIP = (
    sa.select(requests.c.session, requests.c.leaf, _earlier.c.manifest)
    .join(_earlier, (_earlier.c.session == requests.c.session) & (_earlier.c.tenant == requests.c.tenant))
    .where(_earlier.c.seq == sa.bindparam("seq"), requests.c.kind == "chat")
    .order_by(requests.c.seq.desc())
    .limit(1)
)


class Scope(NamedTuple):
    """Whose conversation it is. Nothing derived is ever shared between scopes."""

    tenant: str
    session: str | None
    user: str | None

    def keyer(self, purpose: bytes) -> "Keyer":
        return Keyer(blake3(msgpack.encode([*self, purpose])).digest(HASH_BYTES))

    @property
    def owner(self) -> bytes:
        """Names the user without holding the user's id."""
        return Scope(self.tenant, None, self.user).keyer(b"owner").salt


@dataclass(frozen=True, slots=True)
class Keyer:
    salt: bytes

    def __call__(self, node: bytes) -> bytes:
        return blake3(self.salt + node).digest(HASH_BYTES)

    def within(self, purpose: bytes) -> "Keyer":
        return Keyer(self(purpose))


class Found(NamedTuple):
    state: State = State()
    piece: bytes | None = NOTHING  # None for a state that was put together here, and is not stored yet
    generation: int = 0  # the highest on the path
    logged: int = 0  # how many of the messages an earlier request has brought
    label: str | None = None  # of the conversation that this history continues
    is_rebound: bool = False  # the latest request on the path went out under another state


class StateRow(TypedDict):
    key: bytes
    generation: int
    piece: bytes
    request: str


def find(
    connection: sa.Connection, nodes: Sequence[bytes], state_key: Keyer, leaf_key: Keyer, policy_text: bytes
) -> Found:
    piece, generation = _deepest_state(connection, nodes, state_key)
    found, reader = Found(generation=generation), PieceReader(connection)
    with suppress(Damaged):  # derived, so it can be made again
        found = found._replace(state=read_state(reader, piece), piece=piece)
    if not (latest := _latest_request(connection, nodes, leaf_key)):
        return found
    with suppress(Damaged):
        manifest = read_manifest(reader, latest.manifest) if latest.manifest != NOTHING else None
        if manifest and manifest.state != piece:
            is_changed = manifest.erased or read_state(reader, manifest.state).changes_prompt
            found = found._replace(is_rebound=is_changed or found.state.changes_prompt)
        if timeline := _foreign_timeline(reader, manifest, policy_text):
            found = found._replace(state=replace(found.state, timeline=timeline), piece=None)
    return found._replace(logged=latest.end, label=latest.label)


def summary_keyer(leaf_key: Keyer) -> Keyer:
    """Summaries were paid for, so their keys hold neither the policy nor the engine's version."""
    return leaf_key.within(b"summary")


def pieces_on(connection: sa.Connection, nodes: Sequence[bytes], key: Keyer) -> list[bytes]:
    rows = (row for batch in batches(list(map(key, nodes))) for row in connection.execute(_STATES, {"keys": batch}))
    return sorted(row.piece for row in rows)


def summaries_on(connection: sa.Connection, nodes: Sequence[bytes], key: Keyer) -> list[ModelSummary]:
    try:
        bodies = PieceReader(connection).bodies(pieces_on(connection, nodes, key))
    except Damaged:  # a fold does without them
        return []
    stored = (msgpack.decode(body, type=ModelSummary) for body in bodies)
    return [replace(each, facts=upgraded_lines(each.facts, each.engine), engine=ENGINE_VERSION) for each in stored]


def _stretches(nodes: Sequence[bytes], key: Keyer) -> Iterator[dict[bytes, int]]:
    """Keys with their depths, deepest first. What is sought is nearly always among the last few."""
    end, size = len(nodes), 32
    while end > 0:
        yield {key(nodes[at]): at for at in range(max(0, end - size), end)}
        end, size = end - size, 500


def _deepest_state(connection: sa.Connection, nodes: Sequence[bytes], key: Keyer) -> tuple[bytes, int]:
    for depths in _stretches(nodes, key):
        if rows := connection.execute(_STATES, {"keys": list(depths)}).all():
            deepest = max(rows, key=lambda row: (depths[row.key], row.generation))
            return deepest.piece, max(row.generation for row in rows)
    return NOTHING, 0


class _Latest(NamedTuple):
    end: int
    label: str | None
    manifest: bytes


def _latest_request(connection: sa.Connection, nodes: Sequence[bytes], key: Keyer) -> _Latest | None:
    """A label passes to the first request that continues its conversation. Any other continuation has diverged."""
    for depths in _stretches(nodes, key):
        if rows := connection.execute(_LEAVES, {"keys": list(depths)}).all():
            leaf, seq = max(rows, key=lambda row: depths[row[0]])
            tip = connection.execute(_TIP, {"seq": seq}).first()
            label = tip.session if tip and tip.leaf == leaf else None
            return _Latest(depths[leaf] + 1, label, tip.manifest if tip else NOTHING)
    return None


def _foreign_timeline(reader: PieceReader, manifest: Manifest | None, policy_text: bytes) -> tuple[TimelineEntry, ...]:
    """Dates and scene names cannot be derived again, so they pass from a request under another policy or engine."""
    if manifest is None or manifest.state == NOTHING:
        return ()
    is_own = (manifest.engine, manifest.policy) == (ENGINE_VERSION, hash_of(Piece(b"", policy_text)))
    return () if is_own else read_timeline(reader, manifest.state)
