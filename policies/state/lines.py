"""A line of a memory or a note."""

from typing import Literal

from msgspec import Struct

Layer = Literal[
    "state", "rule", "fact", "profile", "summary", "goal", "done", "open", "detail", "calls", "files", "scene", "recall"
]


class Line(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """One quotation in a memory or a note, with its provenance."""

    layer: str  # a `Layer`, unless an older engine wrote it
    text: str
    speaker: str
    turn: int = 0  # 0 when it comes from outside this conversation
    message: int = -1  # position in the history
    start: int = 0  # offset in that message's text
    state: str = ""
    score: int = 0
    reason: str = ""
    remark: str = ""  # shown to the model beside the speaker, and never parsed
    source: str = ""  # names what it quotes from outside the history, so that erasure can find it
    changed: bool = False  # a later statement overrides it
    last_turn: int = 0  # of a summary: the last turn that it covers
