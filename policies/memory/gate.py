"""Whether a message is worth a recall. Every recalled token is a cache write, so most messages are not."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from policies.memory.recall import Search
from policies.memory.statements import Statement
from policies.wire.message import Message

_ASKS = frozenset({"question", "request", "own_affairs", "backreference", "return", "turn_reference"})
_OF_US = frozenset({"own_affairs", "your_words"})
_BRIEF_TERMS = 14
_FOLLOW_UP_TERMS = 4
# Shares of the message's words, weighted by rarity, that one passage holds.
_SOME, _MUCH, _MOST = 0.3, 0.4, 0.6
_MARGIN = 0.1
_NEAR_COSINE = 0.45


@dataclass
class Gate:
    search: Search
    said: Sequence[Statement]  # the newest message
    visible: Sequence[Message]  # the last few messages that the model can see

    @cached_property
    def cues(self) -> frozenset[str]:
        """Of the sentences that ask for something."""
        return frozenset().union(*(statement.cues for statement in self.said if statement.cues & _ASKS))

    @cached_property
    def is_urgent(self) -> bool:
        """Whether the message plainly asks for something that is out of sight."""
        if not self.search.settings.gate:
            return True
        if self.cues & {"backreference", "return"}:
            return len(self.search.terms) <= 2 * _BRIEF_TERMS or self._folded_match_better
        is_personal = any({"first_person", "past"} <= q.cues or q.cues & _OF_US for q in self._questions)
        return is_personal and self._is_bare and self._visible_coverage < _MOST

    @cached_property
    def hunch(self) -> float:
        """From 0 to 1: how likely it is that folded passages would help although nobody asked for them."""
        search = self.search
        if self._stands_alone:
            shares_words = self.names_folded and search.rare_words > 0.6
            if shares_words or (self._visible_coverage < _SOME and search.nearest > _NEAR_COSINE):
                return 1 if self._is_bare else 0.6
        return search.coverage / 4 if self.names_folded and search.coverage >= _MUCH and search.rare_words > 1.5 else 0

    @property
    def names_folded(self) -> bool:
        """Whether a good part of what the message names is found in one folded passage."""
        return self.search.coverage > _SOME and self._folded_match_better

    @cached_property
    def _questions(self) -> list[Statement]:
        return [statement for statement in self.said if statement.cues & {"question", "own_affairs"}]

    @property
    def _is_bare(self) -> bool:
        """A question that brings no context of its own needs it from somewhere."""
        return sum(len(question.terms) for question in self._questions) * 3 >= 2 * len(self.search.terms)

    @property
    def _stands_alone(self) -> bool:
        """A short question that is no follow-up to the visible turns."""
        size = len(self.search.terms)
        if not self._questions or ("anaphora" in self.cues and size <= _FOLLOW_UP_TERMS):
            return False
        is_one_sentence = len(self.said) == 1
        return size <= _BRIEF_TERMS * (2 if is_one_sentence else 1) and self._visible_coverage < _MOST

    @cached_property
    def _visible_coverage(self) -> float:
        return self.search.coverage_in(self.visible)

    @property
    def _folded_match_better(self) -> bool:
        return self.search.coverage > self._visible_coverage + _MARGIN
