"""What folding and noting share while one request is planned."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ctxfold.policies.conversation.cuts import Cut
from ctxfold.policies.conversation.history import History
from ctxfold.policies.extraction.ledger import Ledger, ledger_of
from ctxfold.policies.memory.quoting import Quoter, joined
from ctxfold.policies.planning.budget import Limits
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.extras import Extras
from ctxfold.policies.state.lines import Line
from ctxfold.policies.state.render import ordered, texts_around
from ctxfold.policies.state.state import Block, State, TimelineEntry
from ctxfold.policies.text.tokens import counter

# The tags, the first line and a few headings.
FRAME_TOKENS = 50


@dataclass(slots=True)
class Draft:
    history: History
    policy: Policy
    extras: Extras
    limits: Limits
    timeline: tuple[TimelineEntry, ...]
    deepest: Cut
    allowed: int  # the size that this prompt may have
    business: Line | None

    @property
    def in_tool_loop(self) -> bool:
        return self.history.messages[-1].is_result or self.deepest.carrier < len(self.history) - 2

    def ledger(self, end: int) -> Ledger:
        return ledger_of(self.history, end, self.policy, self.timeline)

    def quoter(self, end: int) -> Quoter:
        return Quoter(self.history, self.ledger(end), self.timeline, self.extras.now, self.extras.discards)

    def size(self, state: State) -> int:
        tokens = self.limits.fixed + sum(block.tokens for block in state.blocks)
        if state.fold is None:
            return tokens + self.history.tokens()
        saved = sum(clip[2] for clip in state.fold.clips)
        return tokens + state.fold.cut.tokens(self.history) - saved

    def block(
        self, kind: Literal["memory", "note"], lines: Sequence[Line], room: int, at: int, through: int = 0
    ) -> Block:
        """`lines` come most important first. Their costs were estimates, so the last ones go if they overshoot.

        A line comes after those that it must not be read without, so it goes before they do.
        """
        count, kept = counter(self.history.encoding), list(lines)
        while True:
            final = tuple(joined(ordered(kept), self.history))
            tokens = sum(map(count, texts_around(kind, final, at, through)))
            over = tokens - room
            if over <= 0 or not _can_shrink(kept):
                return Block(kind, at, final, tokens, through, is_in_order=True)
            while over > 0 and _can_shrink(kept):
                over -= count(kept.pop().text) + 4


def _can_shrink(lines: Sequence[Line]) -> bool:
    """What the application set is never cut."""
    return bool(lines) and lines[-1].layer != "state"
