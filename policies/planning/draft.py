"""What folding and noting share while one request is planned."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ctxfold.policies.caching import lazy
from ctxfold.policies.conversation.cuts import Cut
from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.message import INSTRUCTION_ROLES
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


@dataclass
class Draft:
    history: History
    policy: Policy
    extras: Extras
    limits: Limits
    timeline: tuple[TimelineEntry, ...]
    deepest: Cut
    allowed: int  # the size that this prompt may have
    business: Line | None

    @lazy
    def in_tool_loop(self) -> bool:
        """A reply that the model is to continue is no loop."""
        carrier, kept = self.deepest[:2]
        since = [message for message in self.history.messages[kept + 1 :] if message.role not in INSTRUCTION_ROLES]
        return carrier < kept or len(since) > 1 or any(message.is_result for message in since)

    def ledger(self, end: int) -> Ledger:
        return ledger_of(self.history, end, self.policy, self.timeline)

    def quoter(self, end: int) -> Quoter:
        return Quoter(self.history, self.ledger(end), self.timeline, self.extras.now, self.extras.discards)

    def size(self, state: State) -> int:
        return self.limits.fixed + state.tokens(self.history)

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
