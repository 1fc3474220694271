"""Whether a message is worth a recall. Every recalled token is a cache write, so most messages are not."""

from collections.abc import Sequence
from dataclasses import dataclass

from ctxfold.policies.caching import lazy
from ctxfold.policies.conversation.message import Message
from ctxfold.policies.ranking.question import Asking, Question
from ctxfold.policies.ranking.recall import Search

VISIBLE_MESSAGES = 4

_OF_US = frozenset({"own_affairs", "your_words"})
_BRIEF_TERMS = 14
_FOLLOW_UP_TERMS = 4
# Shares of the message's words, weighted by rarity, that one passage holds.
_LITTLE, _SOME, _MUCH, _MOST = 0.25, 0.3, 0.4, 0.6
_MARGIN = 0.1
_NEAR_COSINE = 0.45


@dataclass
class Gate:
    search: Search
    visible: Sequence[Message]  # the last `VISIBLE_MESSAGES` that the model can see

    @property
    def question(self) -> Question:
        return self.search.question

    @lazy
    def is_urgent(self) -> bool:
        """Whether the message plainly asks for something that is out of sight."""
        if not self.search.settings.gate:
            return True
        if self.question.cues & {"backreference", "return"}:
            return len(self.question.terms) <= 2 * _BRIEF_TERMS or self._folded_match_better
        return self._is_personal and self._is_bare and self._visible_coverage < _MOST

    @lazy
    def hunch(self) -> float:
        """From 0 to 1: how likely it is that folded passages would help although nobody asked for them."""
        search = self.search
        if len(self.question.terms) > _BRIEF_TERMS and not self._is_brief_question:
            return 0  # it brings its own context
        if self._is_brief_question and self._may_be_answered:
            return 1 if self.question.sentences == 1 else 0.75 if self._is_bare else 0.6
        return search.coverage / 4 if search.coverage >= _MUCH and search.rare_words > 1.5 and self.names_folded else 0

    @property
    def names_folded(self) -> bool:
        """Whether a good part of what the message names is found in one folded passage."""
        return self.search.coverage > _SOME and self._folded_match_better

    @property
    def _may_be_answered(self) -> bool:
        """By shared words, a known name or meaning. Reading the visible turns is slow, so it comes last."""
        search = self.search
        if self.names_folded and search.rare_words > 0.6 and self._visible_coverage < _MOST:
            return True
        if self._is_bare and search.knows_a_name and self._visible_coverage < _MUCH:
            return True
        may_be_near = self._is_bare or search.coverage > _LITTLE
        return may_be_near and search.nearest > _NEAR_COSINE and self._visible_coverage < _SOME

    @lazy
    def _questions(self) -> list[Asking]:
        return [sentence for sentence in self.question.asking if sentence.cues & {"question", "own_affairs"}]

    @property
    def _is_personal(self) -> bool:
        return any({"first_person", "past"} <= question.cues or question.cues & _OF_US for question in self._questions)

    @property
    def _is_bare(self) -> bool:
        """A question that brings no context of its own needs it from somewhere."""
        return sum(question.size for question in self._questions) * 3 >= 2 * len(self.question.terms)

    @property
    def _is_brief_question(self) -> bool:
        """Short, but not a mere "and what about that?"."""
        size = len(self.question.terms)
        if not self._questions or ("anaphora" in self.question.cues and size <= _FOLLOW_UP_TERMS):
            return False
        return size <= _BRIEF_TERMS * (2 if self.question.sentences == 1 or self._is_personal else 1)

    @lazy
    def _visible_coverage(self) -> float:
        return self.search.coverage_in(self.visible)

    @property
    def _folded_match_better(self) -> bool:
        return self.search.coverage > self._visible_coverage + _MARGIN
