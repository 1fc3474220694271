"""What the engine carries from one request to the next, and what it is told besides the history."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, msgpack

from policies.cuts import Cut
from policies.history import History
from policies.lazy import lazy
from policies.render import render

Layer = Literal[
    "state", "rule", "fact", "profile", "summary", "goal", "done", "open", "detail", "calls", "files", "scene", "recall"
]


class Line(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """One quotation in a memory or a note, with its provenance."""

    layer: Layer
    text: str
    speaker: str
    turn: int = 0  # 0 when it comes from outside this conversation
    message: int = -1  # position in the history
    start: int = 0  # offset in that message's text
    state: str = ""
    score: int = 0
    reason: str = ""
    remark: str = ""  # shown to the model beside the speaker: a date, or what became of the statement
    source: str = ""  # names what it quotes from outside the history, so that erasure can find it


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

    @lazy
    def text(self) -> str:
        return render(self.kind, self.lines, self.through_turn)


class Fold(Shared, frozen=True):
    """The prompt is the first `anchor` messages, the carrier (`memory.message`), then everything from `kept`."""

    memory: Block
    kept: int
    seen: int  # messages in the history when it was made
    reason: str
    basis: str = ""  # the application's discards that it honours
    clips: tuple[tuple[int, int, int], ...] = ()  # message, characters left, tokens saved
    unpinned: int = 0  # pins that did not fit
    anchor: int = 0
    noted: int = 0  # tokens of all the notes before it

    @property
    def cut(self) -> Cut:
        return Cut(self.carrier, self.kept, self.anchor)

    @property
    def carrier(self) -> int:
        return self.memory.message


class Mark(Struct, frozen=True, array_like=True):
    """From this message on, the time, the scene named by the client or the business stage is different."""

    message: int
    at: float
    scene: str = ""
    stage: str = ""


class State(Struct, frozen=True):
    fold: Fold | None = None
    notes: tuple[Block, ...] = ()
    marks: tuple[Mark, ...] = ()

    @property
    def noted(self) -> int:
        """Tokens of all the notes that the conversation has had."""
        return (self.fold.noted if self.fold else 0) + sum(note.tokens for note in self.notes)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.fold.memory, *self.notes) if self.fold else self.notes

    def positions(self, history: History) -> Sequence[int]:
        """The messages that the prompt holds whole."""
        return self.fold.cut.positions(history) if self.fold else range(len(history))


class Business(Struct, frozen=True):
    text: str  # JSON
    turn: int | None = None  # when it was set; None for "with this request"
    stage: str = ""


class Discard(Struct, frozen=True):
    """A statement of the conversation that the application took back."""

    id: str
    text: str
    values: tuple[str, ...] = ()


class ModelSummary(Struct, frozen=True):
    start: int
    end: int
    text: str
    facts: tuple[Line, ...] = ()


class Extras(Struct, frozen=True, omit_defaults=True):
    """Every argument of a plan besides the request, the previous state and the policy. The log keeps it whole."""

    now: float = 0
    window: int | None = None
    calibration: float = 1.0
    ceiling: int | None = None  # after an overflow: stay under this, in ctxfold's own count
    scene: str = ""
    business: Business | None = None
    facts: tuple[Line, ...] = ()  # set by the application
    discards: tuple[Discard, ...] = ()
    restored: tuple[Line, ...] = ()  # a snapshot that the application restored
    profile: tuple[Line, ...] = ()  # from the user's other conversations
    lapsed: tuple[str, ...] = ()  # sources of profile lines that have expired
    summaries: tuple[ModelSummary, ...] = ()
    similarities: tuple[tuple[int, float], ...] | None = None  # by passage, from an embeddings endpoint
