"""Whether a message is worth a recall. Every recalled token is a cache write, so most messages are not."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from policies.memory.recall import Search
from policies.text.lexicon import lexicon
from policies.wire.message import Message

SURE = 0.6
MARGIN = 0.1
LOW = 0.3
LONGQ = 14


@dataclass
class Gate:
    search: Search
    visible: Sequence[Message]  # the last few messages that the model can see

    @cached_property
    def cues(self) -> frozenset[str]:
        return lexicon().cues(self.search.text)

    @cached_property
    def is_urgent(self) -> bool:
        """Whether the message plainly asks for something that is out of sight."""
        search = self.search
        if not search.settings.gate:
            return True
        if len(search.terms) > LONGQ * 3:
            return False
        if self.cues & {"backreference", "return"}:
            return len(search.terms) <= LONGQ or self._advantage > 0
        return (
            "question" in self.cues
            and 1 < len(search.terms) <= LONGQ
            and self._advantage > MARGIN
            and search.coverage > SURE
        )

    @cached_property
    def hunch(self) -> float:
        """From 0 to 1: how likely it is that folded passages would help although nobody asked for them."""
        coverage = self.search.coverage
        return coverage if coverage >= LOW and self._advantage >= MARGIN else 0

    @cached_property
    def _advantage(self) -> float:
        return self.search.coverage - self.search.coverage_in(self.visible)
