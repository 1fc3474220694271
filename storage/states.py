"""Finding the deepest stored state, and the display label, on a history's path."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa
from blake3 import blake3
from msgspec import msgpack

from policies.state import ModelSummary, State
from storage.database import batches
from storage.manifest import read_state
from storage.pieces import HASH_BYTES, NOTHING, Damaged, PieceReader
from storage.tables import requests, states

LABEL_PREFIX = "auto:"

_KEYS = sa.bindparam("keys", type_=sa.LargeBinary, expanding=True)
_STATES = sa.select(states.c.key, states.c.generation, states.c.piece).where(states.c.key.in_(_KEYS))
_LEAVES = (
    sa.select(requests.c.leaf, sa.func.max(requests.c.seq)).where(requests.c.leaf.in_(_KEYS)).group_by(requests.c.leaf)
)
_earlier = requests.alias()
_TIP = (
    sa.select(requests.c.session, requests.c.leaf)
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
    piece: bytes = NOTHING
    generation: int = 0  # the highest on the path
    logged: int = 0  # how many of the messages an earlier request has brought
    label: str | None = None  # of the conversation that this history continues


def state_row(key: bytes, generation: int, piece: bytes, request: str) -> dict[str, object]:
    return {"key": key, "generation": generation, "piece": piece, "request": request}


def find(connection: sa.Connection, nodes: Sequence[bytes], state_key: Keyer, leaf_key: Keyer) -> Found:
    piece, generation = _deepest_state(connection, nodes, state_key)
    try:
        state = read_state(PieceReader(connection), piece)
    except Damaged:  # derived, so it can be made again
        state, piece = State(), NOTHING
    return Found(state, piece, generation, *_conversation(connection, nodes, leaf_key))


def pieces_on(connection: sa.Connection, nodes: Sequence[bytes], key: Keyer) -> list[bytes]:
    rows = (row for batch in batches(list(map(key, nodes))) for row in connection.execute(_STATES, {"keys": batch}))
    return sorted(row.piece for row in rows)


def summaries_on(connection: sa.Connection, nodes: Sequence[bytes], key: Keyer) -> list[ModelSummary]:
    try:
        pieces = PieceReader(connection).many(pieces_on(connection, nodes, key))
    except Damaged:  # a fold does without them
        return []
    return [msgpack.decode(piece.body, type=ModelSummary) for piece in pieces]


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


def _conversation(connection: sa.Connection, nodes: Sequence[bytes], key: Keyer) -> tuple[int, str | None]:
    """A label passes to the first request that continues its conversation. Any other continuation has diverged."""
    for depths in _stretches(nodes, key):
        if rows := connection.execute(_LEAVES, {"keys": list(depths)}).all():
            leaf, seq = max(rows, key=lambda row: depths[row[0]])
            tip = connection.execute(_TIP, {"seq": seq}).first()
            return depths[leaf] + 1, tip.session if tip and tip.leaf == leaf else None
    return 0, None
