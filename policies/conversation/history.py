"""A conversation as a path in the hash tree."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress, count
from operator import ne
from typing import Self, TypeVar

from blake3 import blake3
from msgspec import Raw

from ctxfold.policies.caching import PrefixCache
from ctxfold.policies.conversation.commands import Wrapper, as_output, output_wrappers, wrapper_of, wrappers_after
from ctxfold.policies.conversation.horizon import READ_TOKENS, unread_of
from ctxfold.policies.conversation.message import Message, MessageFormat, Rewrite, read_abridged
from ctxfold.policies.text.scanning import abridged
from ctxfold.policies.text.tokens import counter


@dataclass(eq=False)
class History:
    """The messages after the leading instructions. Only `memo` ever changes, and it never affects a result."""

    root: bytes
    format: MessageFormat
    encoding: str
    messages: list[Message] = field(default_factory=list)
    nodes: list[bytes] = field(default_factory=list)  # each message's hash together with its parent's
    turns: list[int] = field(default_factory=list)  # of each message; the first turn is 1
    totals: list[int] = field(default_factory=lambda: [0])  # tokens before each message, and after the last
    memo: PrefixCache = field(default_factory=PrefixCache)
    wrappers: dict[str, Wrapper] = field(default_factory=dict)
    marked: list[int] = field(default_factory=list)  # the messages that have a cache marker or a pin
    unread: range = range(0)  # messages that are too far back to be remembered or recalled
    is_bounded: bool = True
    size: int = 0  # the bytes of the messages as they were sent

    @classmethod
    def empty(cls, tenant: str, format: MessageFormat, encoding: str) -> Self:
        return cls(blake3(tenant.encode()).digest(16), format, encoding)

    def __len__(self) -> int:
        return len(self.messages)

    @property
    def turn(self) -> int:
        return self.turns[-1] if self.turns else 0

    @property
    def weight(self) -> int:
        """Roughly the bytes that it holds once it is indexed."""
        return 8000 + 1500 * len(self) + 14 * min(self.tokens(), 2 * READ_TOKENS) + 2 * self.size

    def tokens(self, start: int = 0, end: int | None = None) -> int:
        return self.totals[len(self) if end is None else end] - self.totals[start]

    def opening_of(self, turn: int) -> int:
        """The position of the user message that opens `turn`."""
        return bisect_left(self.turns, turn)

    def read_between(self, start: int, end: int) -> Iterator[int]:
        """The positions of those messages that are not `unread`."""
        if not self.unread:
            return iter(range(start, end))
        return chain(range(start, min(end, self.unread.start)), range(max(start, self.unread.stop), end))

    def shared_with(self, raws: Sequence[bytes | Raw]) -> int:
        """How many of its first messages are, to the byte, the first of `raws`."""
        differs = map(ne, [message.raw for message in self.messages], map(bytes, raws))
        return next(compress(count(), differs), min(len(self), len(raws)))

    def continued(self, shared: int, messages: Iterable[Message]) -> Self:
        """The first `shared` messages of this history, then `messages`."""
        new = [message.as_sent or message for message in messages]
        wrappers = wrappers_after(self.wrappers, self.messages[:shared], new)
        marking = output_wrappers(wrappers)
        if marking != output_wrappers(self.wrappers):  # earlier messages now read differently
            shared, new = 0, [*(message.as_sent or message for message in self.messages[:shared]), *new]
        kept, nodes, turns = self.messages[:shared], self.nodes[:shared], self.turns[:shared]
        totals = self.totals[: shared + 1]
        size = self.size - sum(len(message.raw) for message in self.messages[shared:])
        marked = self.marked[: bisect_left(self.marked, shared)]
        for message in new:
            if message.marker or message.pins:
                marked.append(len(kept))
            if marking and kept and kept[-1].role == "assistant" and wrapper_of(message, kept[-1]) in marking:
                message = as_output(message)
            size += len(message.raw)
            kept.append(message)
            nodes.append(blake3((nodes[-1] if nodes else self.root) + message.digest).digest(16))
            turns.append((turns[-1] if turns else 0) + message.opens_turn)
            totals.append(totals[-1] + message.tokens)
        unread = unread_of(kept, totals[-1]) if self.is_bounded else range(0)
        memo = self.memo.up_to(shared if unread == self.unread else 0)
        return replace(
            self,
            messages=kept,
            nodes=nodes,
            turns=turns,
            totals=totals,
            memo=memo,
            wrappers=wrappers,
            marked=marked,
            unread=unread,
            size=size,
        )

    def reading(self, shared: int, raws: Iterable[bytes | Raw]) -> Self:
        """Like `continued`, from messages as they were sent."""
        return self.continued(shared, (self.read(bytes(raw)) for raw in raws))

    def read(self, raw: bytes) -> Message:
        return read_abridged(self.format, raw, counter(self.encoding))

    def rewritten(self, at: int, rewrite: Rewrite) -> bytes:
        message = self.messages[at]
        cached: tuple[Rewrite, bytes] | None = message.memo.get(Rewrite)
        if cached is None or cached[0] != rewrite:
            short = abridged(message.raw)
            cached = message.memo[Rewrite] = rewrite, short.restored(self.format.rewrite_message(short.raw, rewrite))
        return cached[1]

    def clipped(self, at: int, chars: int) -> Message:
        return self.read(self.rewritten(at, Rewrite(clip_chars=chars)))


H = TypeVar("H", bound=History)
