"""What an explanation is made of."""

from typing import Literal

from msgspec import Struct

from ctxfold.policies.explain.conflicts import Conflict

Fate = Literal["kept", "pinned", "summarised", "recalled", "dropped"]


Place = Literal["message", "memory", "note", ""]


class Part(Struct, frozen=True):
    """A piece of the prompt. The parts' tokens add up to the prompt's."""

    position: int | None  # of the message that holds it, in the prompt; None for what lies outside `messages`
    layer: str  # that of a line, or: tools, instructions, frame, recent, newest
    tokens: int
    reason: str
    text: str = ""
    speaker: str = ""
    block: str = ""  # memory or note, for the lines and the frame of one
    turn: int | None = None
    message: int | None = None  # its source, as a position in the history
    start: int = 0
    state: str = ""
    score: int | None = None
    remark: str = ""
    source: str = ""  # for what comes from outside the history
    is_behind: bool = False  # a line that stands after its carrier's text


class MessageFate(Struct, frozen=True):
    message: int
    turn: int
    role: str
    tokens: int
    fate: Fate
    reason: str
    text: str
    left_at: int | None = None  # the turn of the fold that took it out of the prompt, where that is known


class Transition(Struct, frozen=True):
    turn: int
    event: str
    state: str


class Fact(Struct, frozen=True):
    """An item of the ledger, as of this request."""

    id: str
    text: str
    kind: str
    speaker: str
    turn: int
    message: int
    start: int
    scene: int
    scene_name: str
    stage: str
    score: int
    pinned: bool
    state: str
    history: list[Transition]
    place: Place  # where the prompt holds it
    changed_by: int | None = None  # the later message that it is never quoted without


class Snapshot(Struct, frozen=True):
    scene: int
    name: str
    first_turn: int
    last_turn: int
    lines: list[str]
    quoted: list[Part]  # the same, with their sources


class Explanation(Struct, frozen=True):
    parts: list[Part]
    messages: list[MessageFate]
    facts: list[Fact]
    snapshots: list[Snapshot]
    unpinned: list[Fact]  # pins that the memory had no room for
    conflicts: list[Conflict]
