"""A request's manifest: how to rebuild both of its bodies, and every argument of its plan."""

from collections.abc import Iterator, Sequence

from msgspec import Struct, msgpack

from ctxfold.policies.formats.envelope import Envelope
from ctxfold.storage.pieces import NOTHING, Bundle, Chain, PieceReader


class Body(Struct, frozen=True, array_like=True):
    head: bytes
    gaps: tuple[bytes, ...]
    tail: bytes
    parts: tuple[bytes | tuple[int, int], ...]  # a piece, or a range of the chain's messages
    sha256: bytes

    @property
    def refs(self) -> list[bytes]:
        return [self.head, self.tail, *(part for part in self.parts if isinstance(part, bytes))]

    def rebuild(self, reader: PieceReader, chained: Sequence[bytes]) -> bytes:
        reader.many(self.refs)
        messages: list[bytes] = []
        for part in self.parts:
            messages += [reader.body(part)] if isinstance(part, bytes) else chained[part[0] : part[1]]
        return Envelope(reader.body(self.head), self.gaps, reader.body(self.tail)).around(messages)


class Manifest(Struct, frozen=True, array_like=True):
    id: str
    engine: int
    reason: str
    history: Chain
    received: Body
    received_chain: Chain | None  # when a session added stored messages to those received
    sent: Body | None  # None: what was received, unless it is erased
    planned_sha256: bytes  # differs from what was sent only in shadow mode
    policy: bytes
    extras: bytes = NOTHING
    previous: bytes = NOTHING
    state: bytes = NOTHING
    also: tuple[bytes, ...] = ()  # other pieces that state rows point at
    quotes: tuple[bytes, ...] = ()  # keys of the profile entries that the plan saw
    erased: bool = False  # it quoted something that has since been erased
    fresh: int = 0  # how many of the messages no earlier request had brought; 0 where that was not recorded

    def add_to(self, bundle: Bundle) -> bytes:
        return bundle.add(msgpack.encode(self), dict.fromkeys(self._refs()))

    def _refs(self) -> Iterator[bytes]:
        for chain in filter(None, (self.history, self.received_chain)):
            yield from (chain.run, *chain.rest)
        for body in filter(None, (self.received, self.sent)):
            yield from body.refs
        yield from (self.policy, self.extras, self.previous, self.state, *self.also)


def read_manifest(reader: PieceReader, digest: bytes) -> Manifest:
    return msgpack.decode(reader.body(digest), type=Manifest)


def add_body(
    bundle: Bundle, envelope: Envelope, parts: Sequence[bytes | tuple[int, int]], sha256: bytes, instructions: int = 0
) -> Body:
    """`parts` are the body's messages, each given itself or as a range of the chain; instructions first."""
    packed: list[bytes | tuple[int, int]] = []
    for part in parts:
        if isinstance(part, bytes):
            packed.append((bundle.add_recurring if len(packed) < instructions else bundle.add)(part))
        elif packed and isinstance(packed[-1], tuple) and packed[-1][1] == part[0]:
            packed[-1] = (packed[-1][0], part[1])
        else:
            packed.append(part)
    return Body(
        bundle.add_recurring(envelope.head), envelope.gaps, bundle.add_recurring(envelope.tail), tuple(packed), sha256
    )
