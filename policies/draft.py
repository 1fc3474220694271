"""What folding and noting share while one request is planned."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from policies.budget import Limits
from policies.cuts import Cut
from policies.history import History
from policies.memory.ledger import Ledger, ledger_of
from policies.memory.quoting import Quoter
from policies.policy import Policy
from policies.render import ordered, render
from policies.state import Block, Extras, Line, Mark, State
from policies.tokens import counter

# The tags, the first line and a few headings.
FRAME_TOKENS = 50


@dataclass(slots=True)
class Draft:
    history: History
    policy: Policy
    extras: Extras
    limits: Limits
    marks: tuple[Mark, ...]
    deepest: Cut
    allowed: int  # the size that this prompt may have
    business: Line | None

    @property
    def in_tool_loop(self) -> bool:
        return self.history.messages[-1].is_result or self.deepest.carrier < len(self.history) - 2

    def ledger(self, end: int) -> Ledger:
        return ledger_of(self.history, end, self.policy, self.marks)

    def quoter(self, end: int) -> Quoter:
        return Quoter(self.history, self.ledger(end), self.marks, self.extras.now, self.extras.discards)

    def size(self, state: State) -> int:
        tokens = self.limits.fixed + sum(block.tokens for block in state.blocks)
        if state.fold is None:
            return tokens + self.history.tokens()
        saved = sum(clip[2] for clip in state.fold.clips)
        return tokens + state.fold.cut.tokens(self.history) - saved

    def block(
        self, kind: Literal["memory", "note"], lines: Sequence[Line], room: int, at: int, through: int = 0
    ) -> Block:
        """`lines` come most important first. Their costs were estimates, so the last ones go if they overshoot."""
        count, kept = counter(self.history.encoding), list(lines)
        while True:
            final = ordered(kept)
            tokens = count(render(kind, final, through))
            over = tokens - room
            if over <= 0 or not _can_shrink(kept):
                return Block(kind, at, final, tokens, through)
            while over > 0 and _can_shrink(kept):
                over -= count(kept.pop().text) + 4
            # A statement that points at its correction must not stay without it.
            while _can_shrink(kept) and "turn " in kept[-1].remark:
                kept.pop()


def _can_shrink(lines: Sequence[Line]) -> bool:
    """What the application set is never cut."""
    return bool(lines) and lines[-1].layer != "state"
