"""A line of a memory or a note."""

from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

Layer = Literal[
    "state",
    "profile",
    "summary",
    "typed",
    "rule",
    "fact",
    "names",
    "loaded",
    "plan",
    "calls",
    "files",
    "scene",
    "recall",
]

# Stands for what is left out between two spans of one line.
GAP = " … "


class Line(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """One quotation, with its provenance. Its label holds only facts: who said it, when, and that it is a part."""

    layer: str  # a `Layer`, unless an older engine wrote it
    text: str
    speaker: str
    turn: int = 0  # 0 when it comes from outside this conversation
    message: int = -1  # position in the history
    start: int = 0  # offset in that message's quotable text
    state: str = ""
    score: int = 0
    reason: str = ""
    remark: str = ""  # the caption as engine 1 worded it
    source: str = ""  # names what it quotes from outside the history, so that erasure can find it
    is_excerpt: bool = False
    sender: str = ""
    date: str = ""
    attachments: tuple[str, ...] = ()
    subject: str = ""  # the file or tool that it came from
    is_edited: bool = False  # a file region with the agent's later edits applied
    last_turn: int = 0  # of a summary
    result: int = -1  # of a call: the message that holds its result
    set_at: Literal["", "this turn", "after this turn", "before turn 1"] = ""  # of business state
    replaces: bool = False  # of business state

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def is_span(self) -> bool:
        """Whether it is one stretch of a message of this conversation."""
        return self.message >= 0 and self.speaker != "call" and self.layer not in ("files", "names", "summary")

    @property
    def caption(self) -> str:
        """What the label says after the speaker."""
        facts = [
            self.remark,
            self.sender and f'from "{self.sender}"',
            self.date,
            self.subject,
            "with later edits applied" * self.is_edited,
            "excerpt" * self.is_excerpt,
            *(f"{self.attachments.count(kind)} {kind} not shown" for kind in dict.fromkeys(self.attachments)),
            f"turns {max(1, self.turn)}-{self.last_turn}" if self.last_turn else "",
            self.set_at and f"set {'with ' * (self.set_at == 'this turn')}{self.set_at}",
            "replacing any state above" * self.replaces,
        ]
        return ", ".join(filter(None, facts))

    def as_document(self) -> dict[str, Any]:
        return asdict(self) | {"remark": self.caption}
