"""A conversation as a path in the hash tree."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from blake3 import blake3
from msgspec import Raw

from policies.tokens import counter
from policies.wire.message import Message, read_message


class Derived(Protocol):
    """Something immutable, worked out from the first `end` messages and extendable to more."""

    @property
    def end(self) -> int: ...


D = TypeVar("D", bound=Derived)


@dataclass(slots=True, eq=False)
class History:
    """The messages after the leading instructions. Only `memo` ever changes, and it never affects a result."""

    root: bytes
    encoding: str
    messages: list[Message] = field(default_factory=list)
    nodes: list[bytes] = field(default_factory=list)  # each message's hash together with its parent's
    turns: list[int] = field(default_factory=list)  # a turn opens with each user message; the first is 1
    totals: list[int] = field(default_factory=lambda: [0])  # tokens before each message, and after the last
    memo: dict[object, tuple[Any, ...]] = field(default_factory=dict)
    size: int = 0  # the bytes of the messages as they were sent

    def __len__(self) -> int:
        return len(self.messages)

    @property
    def turn(self) -> int:
        return self.turns[-1] if self.turns else 0

    def tokens(self, start: int = 0, end: int | None = None) -> int:
        return self.totals[len(self) if end is None else end] - self.totals[start]

    def opening_of(self, turn: int) -> int:
        """The position of the user message that opens `turn`."""
        return bisect_left(self.turns, turn)

    def shared_with(self, raws: Sequence[bytes | Raw]) -> int:
        """How many of its first messages are, to the byte, the first of `raws`."""
        pairs = enumerate(zip(self.messages, raws, strict=False))
        return next((at for at, (ours, raw) in pairs if ours.raw != bytes(raw)), min(len(self), len(raws)))

    def continued(self, shared: int, messages: Iterable[Message]) -> "History":
        """The first `shared` messages of this history, then `messages`."""
        memo = {key: tuple(d for d in kept if d.end <= shared) for key, kept in self.memo.copy().items()}
        kept, nodes, turns = self.messages[:shared], self.nodes[:shared], self.turns[:shared]
        totals = self.totals[: shared + 1]
        size = self.size - sum(len(message.raw) for message in self.messages[shared:])
        for message in messages:
            size += len(message.raw)
            kept.append(message)
            nodes.append(blake3((nodes[-1] if nodes else self.root) + message.digest).digest(16))
            turns.append((turns[-1] if turns else 0) + (message.role == "user"))
            totals.append(totals[-1] + message.tokens)
        return History(self.root, self.encoding, kept, nodes, turns, totals, memo, size)

    def reading(self, shared: int, raws: Sequence[bytes | Raw]) -> "History":
        """Like `continued`, from messages as they were sent."""
        count = counter(self.encoding)
        return self.continued(shared, (read_message(bytes(raw), count) for raw in raws))

    def recall_derived(self, key: object, end: int, empty: D) -> D:
        """The furthest result under `key` that does not go past `end`."""
        return max((d for d in self.memo.get(key, ()) if d.end <= end), key=lambda d: d.end, default=empty)

    def keep_derived(self, key: object, derived: Derived, slots: int = 1) -> None:
        self.memo[key] = (derived, *(d for d in self.memo.get(key, ()) if d.end != derived.end))[:slots]


def empty_history(tenant: str, encoding: str) -> History:
    return History(blake3(tenant.encode()).digest(16), encoding)
