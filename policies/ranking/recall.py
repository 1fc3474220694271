"""Hybrid search: how well each folded passage answers the newest message."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ctxfold.policies.caching import lazy
from ctxfold.policies.conversation.message import Message
from ctxfold.policies.conversation.passages import passages
from ctxfold.policies.ranking.index import EXPOSITION, FIGURES, MESSAGE, TOKENS, VOICE, Floats, Index, Match
from ctxfold.policies.ranking.question import Question
from ctxfold.policies.settings.policy import Recall
from ctxfold.policies.text.embedding import cosines, embed
from ctxfold.policies.text.terms import CJK, terms

_EXPOSITION_WEIGHT = 0.6
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]+")
_RECURRING = 5
_SEEDS = 10
_REACH_PASSAGES = 16
_HALF_CREDIT_MESSAGES = 7
_TOKENS_PER_MESSAGE = 400  # a long message in between puts two others further apart


@dataclass
class Search:
    index: Index
    question: Question
    settings: Recall
    similarities: Sequence[tuple[int, float]] | None = None  # from an endpoint, instead of the bundled embeddings
    usable: NDArray[np.bool_] | None = None  # which passages may match at all

    @lazy
    def _match(self) -> Match:
        return self.index.match(self.question.terms)

    @property
    def _total_weight(self) -> float:
        return sum(self._match.weights.values()) or 1.0

    @lazy
    def _best_weight(self) -> float:
        return float(self._only_usable(self._match.held()).max())

    @property
    def coverage(self) -> float:
        """The share of the question's words, by rarity, that its best folded passage holds."""
        return self._best_weight / self._total_weight

    @property
    def rare_words(self) -> float:
        """What that passage shares with the question, counted in words that occur only once."""
        return self._best_weight / self.index.weight(1)

    @property
    def knows_a_name(self) -> bool:
        """Whether the question names someone or something that folded passages keep coming back to."""
        recurring = self.index.weight(_RECURRING)
        names = terms(" ".join(_NAME.findall(self.question.topic)))
        return any(self._match.weights.get(name, math.inf) <= recurring for name in names)

    @property
    def nearest(self) -> float:
        """The cosine of the closest folded passage by the bundled embeddings, as far as they apply."""
        return float(self._cosines.max()) * self._latin_share if self.settings.embeddings else 0.0

    def coverage_in(self, messages: Iterable[Message]) -> float:
        """Like `coverage`, for the best passage of `messages`."""
        weights, wanted = self._match.weights, set(self.question.terms)
        shared = (sorted(wanted.intersection(passage.terms)) for m in messages for passage in passages(m))
        return max((sum(map(weights.__getitem__, held)) for held in shared), default=0) / self._total_weight

    def scores(self) -> Floats:
        """From 0 to about 2 for each passage. Long replies count less, unless the question is about one."""
        scores = _scaled(self._only_usable(self._match.bm25()))
        weight = self.settings.embeddings * (self._latin_share if self.similarities is None else 1)
        if weight:
            scores = (1 - weight) * scores + weight * _scaled(self._closeness())
        voices, exposition = self.index.table[VOICE], 1.2 if "your_words" in self.question.cues else _EXPOSITION_WEIGHT
        scores = _scaled(scores * np.array([exposition, 1, self.settings.first_person])[voices])
        credit = self._neighbour_credit(scores) * np.where(voices == EXPOSITION, exposition**2, 1)
        return scores + self.settings.neighbours * self._only_usable(credit)

    def _only_usable(self, values: Floats) -> Floats:
        return values if self.usable is None else values * self.usable

    @property
    def _latin_share(self) -> float:
        """The bundled embeddings know English only."""
        return len(CJK.sub("", self.question.text)) / max(1, len(self.question.text))

    @lazy
    def _cosines(self) -> Floats:
        return self._only_usable(cosines(self.index.vectors, embed([self.question.topic])[0]).clip(0))

    def _closeness(self) -> Floats:
        if self.similarities is None:
            return self._cosines
        near = np.zeros(len(self.index))
        for passage, similarity in self.similarities:
            near[passage : passage + 1] = similarity
        return near

    def _neighbour_credit(self, scores: Floats) -> Floats:
        """An answer often lies a few short turns from the words asked about, so the best matches light up theirs.

        Answers tend to follow rather than lead, and to hold figures.
        """
        table = self.index.table
        seeds = np.argsort(-scores, kind="stable")[:_SEEDS, None]
        near = (seeds + np.arange(-_REACH_PASSAGES, _REACH_PASSAGES + 1)).clip(0, len(scores) - 1)
        passed, messages_on = np.cumsum(table[TOKENS]), table[MESSAGE][near] - table[MESSAGE][seeds]
        distance = np.abs(messages_on) + np.abs(passed[near] - passed[seeds]) / _TOKENS_PER_MESSAGE
        shares = scores[seeds] ** 2 / (1 + distance / _HALF_CREDIT_MESSAGES) * np.where(messages_on < 0, 0.85, 1)
        credit = np.zeros(len(scores))
        np.maximum.at(credit, near.ravel(), shares.ravel())
        return credit * np.where(table[FIGURES], 1.17, 0.83)


def _scaled(values: Floats) -> Floats:
    return values / max(float(values.max()), 1e-9)
