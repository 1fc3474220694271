"""Content-addressed pieces, and chains of them that hold a list of messages."""

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from itertools import islice
from typing import Any, NamedTuple

import sqlalchemy as sa
from blake3 import blake3
from msgspec import Struct

from ctxfold.storage.chunking import chunks_by_content
from ctxfold.storage.database import batches, insert_new
from ctxfold.storage.frequent import Frequent
from ctxfold.storage.tables import pieces

HASH_BYTES = 16
NOTHING = bytes(HASH_BYTES)
_RUN_LENGTH = 16
# The body of a piece that stands for the bodies of its refs, end to end.
_JOINED = b"\0"
_LARGE_BYTES, _SLICE_BYTES = 1 << 20, 256 << 10
_UNDIVIDED_BYTES = 2048
_FANOUT = 12

_INSERT = Frequent(partial(insert_new, pieces))
_PIECES = sa.select(pieces.c.hash, pieces.c.refs, pieces.c.body)
_FETCH = _PIECES.where(pieces.c.hash.in_(sa.bindparam("hashes", expanding=True)))
# A run and all the runs before it, in one query.
_walk = _PIECES.where(pieces.c.hash == sa.bindparam("run")).cte(recursive=True)
_goes_on = sa.func.length(_walk.c.refs) > _RUN_LENGTH * HASH_BYTES
_RUNS = sa.select(_walk.union(_PIECES.where(_goes_on, pieces.c.hash == sa.func.substr(_walk.c.refs, 1, HASH_BYTES))))


class Damaged(Exception):
    """A stored record does not match its hashes."""


class Piece(NamedTuple):
    refs: bytes
    body: bytes


class Chain(Struct, frozen=True, array_like=True):
    """A list of messages. A run is a piece that refers to the run before it and to sixteen messages."""

    run: bytes = NOTHING
    rest: tuple[bytes, ...] = ()


def hash_of(piece: Piece) -> bytes:
    return blake3(b"%d:%s%s" % (len(piece.refs), *piece)).digest(HASH_BYTES)


def split_refs(refs: bytes) -> list[bytes]:
    return [refs[at : at + HASH_BYTES] for at in range(0, len(refs), HASH_BYTES)]


class Bundle(dict[bytes, Piece]):
    """The pieces that one record brings."""

    def add(self, body: bytes, refs: Iterable[bytes] = ()) -> bytes:
        piece = Piece(b"".join(filter(NOTHING.__ne__, refs)), body)
        if len(body) > _LARGE_BYTES and not piece.refs:  # so that no one statement takes long
            slices = (self.add(body[at : at + _SLICE_BYTES]) for at in range(0, len(body), _SLICE_BYTES))
            piece = Piece(b"".join(slices), _JOINED)
        digest = hash_of(piece)
        self[digest] = piece
        return digest

    def add_recurring(self, body: bytes) -> bytes:
        """For what each request brings anew with small changes, such as a time in its instructions."""
        if not _UNDIVIDED_BYTES < len(body) <= _LARGE_BYTES:
            return self.add(body)
        digest, tree = _tree_of(body)
        self.update(tree)
        return digest

    def extend(self, chain: Chain, messages: Iterable[bytes]) -> Chain:
        run, rest = chain.run, list(chain.rest)
        for message in messages:
            rest.append(self.add(message))
            if len(rest) == _RUN_LENGTH:
                run, rest = self.add(b"", [run, *rest]), []
        return Chain(run, tuple(rest))


@lru_cache(maxsize=16)
def _tree_of(body: bytes) -> tuple[bytes, Bundle]:
    tree = Bundle()
    level = list(map(tree.add, chunks_by_content(body)))
    while len(level) > 1:
        groups: list[list[bytes]] = [[]]
        for digest in level:
            if len(groups[-1]) > 1 and digest[0] % _FANOUT == 0:
                groups.append([])
            groups[-1].append(digest)
        level = [tree.add(_JOINED, group) for group in groups]
    return level[0], tree


def insert_pieces(connection: sa.Connection, new: dict[bytes, Piece]) -> None:
    # Sorted, so that two PostgreSQL writers with pieces in common cannot deadlock.
    rows = [{"hash": digest, "refs": refs, "body": body} for digest, (refs, body) in sorted(new.items())]
    _INSERT.run(connection, rows)


class PieceReader:
    """Fetches and checks pieces, and keeps them for the records that follow."""

    def __init__(self, connection: sa.Connection, most_bytes: int = 64 << 20) -> None:
        self._connection = connection
        self._most_bytes = most_bytes
        self._held: dict[bytes, Piece] = {}
        self._bytes = 0
        self._has_read_runs = False

    def many(self, hashes: Sequence[bytes]) -> list[Piece]:
        if self._bytes > self._most_bytes:
            self._held, self._bytes = {}, 0
        for batch in batches([digest for digest in dict.fromkeys(hashes) if digest not in self._held]):
            self._hold(self._connection.execute(_FETCH, {"hashes": batch}).all())
        try:
            return [self._held[digest] for digest in hashes]
        except KeyError as error:
            raise Damaged(f"piece {error.args[0].hex()} is missing") from None

    def body(self, digest: bytes) -> bytes:
        return self.bodies([digest])[0]

    def bodies(self, hashes: Sequence[bytes]) -> list[bytes]:
        found = self.many(hashes)
        joined = [ref for piece in found if piece.body == _JOINED for ref in split_refs(piece.refs)]
        parts = iter(self.bodies(joined) if joined else ())
        return [
            b"".join(islice(parts, len(refs) // HASH_BYTES)) if body == _JOINED and refs else body
            for refs, body in found
        ]

    def messages(self, chain: Chain) -> list[bytes]:
        return self.bodies(self.last_hashes(chain))

    def last_hashes(self, chain: Chain, count: int | None = None) -> list[bytes]:
        """Of the last `count` messages, or of them all."""
        stretches, run = [list(chain.rest)], chain.run
        if run != NOTHING and count is None and not self._has_read_runs:
            self._hold(self._connection.execute(_RUNS, {"run": run}).all())
            self._has_read_runs = True  # the records that follow mostly share these, and need one more each
        while run != NOTHING and (count is None or len(chain.rest) + _RUN_LENGTH * (len(stretches) - 1) < count):
            refs = split_refs(self.many([run])[0].refs)
            stretches.append(refs[-_RUN_LENGTH:])
            run = refs[0] if len(refs) > _RUN_LENGTH else NOTHING
        return [digest for stretch in reversed(stretches) for digest in stretch][-count if count else 0 :]

    def _hold(self, rows: Iterable[Sequence[Any]]) -> None:
        for digest, refs, body in rows:
            if not isinstance(body, bytes) or not isinstance(refs, bytes) or hash_of(Piece(refs, body)) != digest:
                raise Damaged(f"piece {digest.hex()} does not match its hash")
            self._held[digest] = Piece(refs, body)
            self._bytes += len(refs) + len(body) + 200
