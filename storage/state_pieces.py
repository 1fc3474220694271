"""A plan's state as pieces: its fold, each of its notes, and one that lists them."""

from collections.abc import Mapping

from msgspec import Struct, msgpack

from ctxfold.policies.state.state import Block, Fold, State, TimelineEntry
from ctxfold.storage.pieces import NOTHING, Bundle, PieceReader, split_refs


class _StoredState(Struct, frozen=True, array_like=True):
    fold: bytes | None
    notes: tuple[bytes, ...]
    timeline: tuple[TimelineEntry, ...]
    rebound_at: int = 0


def add_state(bundle: Bundle, state: State) -> bytes:
    fold = bundle.add(state.fold.encoded) if state.fold else None
    notes = tuple(bundle.add(note.encoded) for note in state.notes)
    return bundle.add(
        msgpack.encode(_StoredState(fold, notes, state.timeline, state.rebound_at)), [fold or NOTHING, *notes]
    )


def fetch_state(reader: PieceReader, digest: bytes) -> dict[bytes, bytes]:
    """A state's pieces by their hashes: checked, but not decoded."""
    if digest == NOTHING:
        return {}
    hashes = [digest, *split_refs(reader.many([digest])[0].refs)]
    return dict(zip(hashes, reader.bodies(hashes), strict=True))


def decode_state(pieces: Mapping[bytes, bytes], digest: bytes) -> State:
    if digest == NOTHING:
        return State()
    stored = msgpack.decode(pieces[digest], type=_StoredState)
    notes = tuple(msgpack.decode(pieces[note], type=Block) for note in stored.notes)
    return State(
        msgpack.decode(pieces[stored.fold], type=Fold) if stored.fold else None,
        notes,
        stored.timeline,
        stored.rebound_at,
    )


def read_state(reader: PieceReader, digest: bytes) -> State:
    return decode_state(fetch_state(reader, digest), digest)


def read_timeline(reader: PieceReader, digest: bytes) -> tuple[TimelineEntry, ...]:
    return msgpack.decode(reader.body(digest), type=_StoredState).timeline
