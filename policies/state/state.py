"""What the engine carries from one request to the next."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Struct, msgpack

from ctxfold.policies.caching import lazy
from ctxfold.policies.conversation.cuts import Cut
from ctxfold.policies.conversation.history import History
from ctxfold.policies.state.lines import Line
from ctxfold.policies.state.render import texts_around

REMEMBERED_FOLDS = 500


class Shared(Struct, frozen=True, dict=True):
    """A part that many states hold, and that the log therefore keeps as a piece of its own."""

    @lazy
    def encoded(self) -> bytes:
        return msgpack.encode(self)


class Block(Shared, frozen=True):
    kind: Literal["memory", "note"]
    message: int  # the user message that it goes in front of
    lines: tuple[Line, ...]
    tokens: int
    through_turn: int = 0  # the last turn that a memory covers
    is_in_order: bool = False  # what happened after the carrier stands behind it; engine 1 put it all in front

    def holds(self, at: int, span: tuple[int, int]) -> bool:
        return any(line.start <= span[0] and span[1] <= line.end for line in self._spans.get(at, ()))

    @lazy
    def _spans(self) -> dict[int, list[Line]]:
        spans: dict[int, list[Line]] = {}
        for line in self.lines:
            if line.is_span:
                spans.setdefault(line.message, []).append(line)
        return spans

    @lazy
    def texts(self) -> tuple[str, str]:
        return texts_around(self.kind, self.lines, self.message, self.through_turn)


class Fold(Shared, frozen=True):
    """The prompt is the first `opening_kept` messages, the carrier (`memory.message`), then everything from `kept`."""

    memory: Block
    kept: int
    seen: int  # messages in the history when it was made
    reason: str
    discard_ids: str = msgspec.field(default="", name="basis")  # the application's discards that it honours
    clips: tuple[tuple[int, int, int], ...] = ()  # message, characters left, tokens saved
    unpinned: int = 0  # pins that did not fit
    opening_kept: int = msgspec.field(default=0, name="anchor")
    pinned: tuple[int, ...] = ()
    earlier: tuple[tuple[int, int], ...] = ()  # `kept` and `seen` of the latest folds before it

    @property
    def cut(self) -> Cut:
        return Cut(self.carrier, self.kept, self.opening_kept, self.pinned)

    @property
    def carrier(self) -> int:
        return self.memory.message


class TimelineEntry(Struct, frozen=True, array_like=True):
    """From this message on, the time, the scene named by the client or the business stage is different."""

    message: int
    at: float
    scene: str = ""
    stage: str = ""


class State(Struct, frozen=True):
    fold: Fold | None = None
    notes: tuple[Block, ...] = ()
    timeline: tuple[TimelineEntry, ...] = ()
    rebound_at: int = 0  # the messages before it were written under prompts that these blocks do not continue

    @property
    def changes_prompt(self) -> bool:
        return bool(self.fold or self.notes or self.rebound_at)

    @property
    def signed_from(self) -> int:
        """The first message whose reasoning is bound to this prompt's start, and may therefore be sent."""
        return max(self.rebound_at, self.fold.seen if self.fold else 0)

    def tokens(self, history: History) -> int:
        """Of the prompt, besides its instructions and tools."""
        added = sum(block.tokens for block in self.blocks)
        if self.fold is None:
            return added + history.tokens()
        return added + self.fold.cut.tokens(history) - sum(clip[2] for clip in self.fold.clips)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.fold.memory, *self.notes) if self.fold else self.notes

    def added_texts(self) -> dict[int, tuple[str, str]]:
        """What goes in front of each message that carries a block, and behind it."""
        added: dict[int, tuple[str, str]] = {}
        for block in self.blocks:
            front, behind = added.get(block.message, ("", ""))
            added[block.message] = front + block.texts[0], behind + block.texts[1]
        return added

    def positions(self, history: History) -> Sequence[int]:
        """The messages that the prompt holds whole."""
        return self.fold.cut.positions(history) if self.fold else range(len(history))
