"""The chance that the newest message needs each folded passage.

It is the chance that a sentence asks for something folded, times the chance that this passage is what it asks for.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctxfold.policies.caching import lazy
from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.message import Message
from ctxfold.policies.conversation.passages import shared_terms
from ctxfold.policies.ranking.index import (
    FIGURES,
    FIRST_PERSON,
    MESSAGE,
    SENDER,
    TOKENS,
    Index,
    Match,
    index_of,
    sender_code,
)
from ctxfold.policies.ranking.model import Features, Floats, Model, best_of, words_of
from ctxfold.policies.ranking.query import Query
from ctxfold.policies.ranking.vectors import vectors_of
from ctxfold.policies.text.embedding import LOADED, bundled, cosines
from ctxfold.policies.text.lexicon import has_cue

VISIBLE_MESSAGES = 6
LEAST_ASCII_SHARE = 0.3  # of a query, for the bundled embeddings to be used

_CANDIDATES = 120
_SEEDS = 8
_REACH_PASSAGES = 24
_TYPICAL_BEST_COSINE = 0.55  # of the bundled embeddings, which the weights were fitted on
_CLOSEST_HIT_RATE = 0.5
_MOST_LEADS = 2
_LEAD_SHARE = 0.25  # of the likeliest sentence's chance


class Row(NamedTuple):
    """One search: by one sentence, or by all in proportion to their chances."""

    chance: float
    sentences: Floats


@dataclass
class Search:
    history: History
    end: int  # of the messages that are searched
    query: Query
    visible: Sequence[Message]  # the last few that the model can see
    model: Model
    embeddings: float = 1  # how far to trust them
    similarities: Sequence[tuple[int, float]] | None = None  # from an endpoint, instead of the bundled embeddings
    usable: NDArray[np.bool_] | None = None  # which passages may match at all
    embedder: str = ""  # a loaded model, likewise instead of the bundled one

    @lazy
    def index(self) -> Index:
        return index_of(self.history, self.end)

    def needs(self, least: float) -> Floats:
        """For each passage. A sentence whose chance is under `least` is not searched for."""
        needs = np.zeros(len(self.index))
        for row in self.rows(least):
            chosen, features = self.passage_features(row)
            needs[chosen] = np.maximum(needs[chosen], row.chance * self.model.answers.chances(features))
            if self.embeddings and (self.similarities or self.embedder):
                # The weights were fitted on weak embeddings, and would not believe a match without a shared word.
                needs = np.maximum(needs, row.chance * _CLOSEST_HIT_RATE * self._closeness**4)
        return needs

    @lazy
    def chances(self) -> Floats:
        return self.model.asks.chances(self.sentence_features()) if self.query.sentences else np.zeros(0)

    @lazy
    def lexical(self) -> Floats:
        """How well each passage's words match the whole message, from 0 to 1."""
        return _scaled(self._only_usable(self._match.bm25(np.ones(len(self.query.terms)))))

    def rows(self, least: float) -> list[Row]:
        chances = self.chances
        if not len(chances) or (best := float(chances.max())) < least:
            return []
        leads = [at for at in np.argsort(-chances, kind="stable")[:_MOST_LEADS] if chances[at] >= _LEAD_SHARE * best]
        rows = [
            Row(float(chances[at]), np.eye(len(chances))[at])
            for at in leads
            if len(chances) == 1 or self.query.holds[at].any()
        ]
        return [*rows, Row(best, self._sentence_shares)] if len(chances) > 1 else rows

    @lazy
    def _sentence_shares(self) -> Floats:
        shares: Floats = np.sqrt(self.chances / max(float(self.chances.max()), 1e-9)).round(2)
        return shares

    @lazy
    def _term_shares(self) -> Floats:
        shares: Floats = (self.query.holds * self._sentence_shares[:, None]).max(0)
        return shares

    def sentence_features(self) -> Features:
        query, match = self.query, self._match
        odds, known = np.array([self.model.refers_back.score(s, self.index.speakers) for s in query.sentences]).T
        weights = query.holds * match.rarities
        totals, sizes = weights.sum(1).clip(1e-9), query.holds.sum(1)
        best = np.array([self._only_usable(match.held(row)).max() for row in query.holds])
        in_view = (weights @ self._visible_terms.T).max(1, initial=0) / totals
        return {
            "wording": odds / 4,
            "wording_of_best_sentence": odds.max() / 4,
            "known_words": known,
            "question_mark": [sentence.rstrip()[-1:] in "?？" for sentence in query.sentences],
            "terms": np.log1p(sizes),
            "sentences": math.log(len(sizes)),
            "folded_coverage": best / totals,
            "folded_rare_words": np.minimum(best / self.index.weight(1), 4),
            "visible_coverage": in_view,
            "usual_tokens": math.log(self.index.tokens_passed[-1] / self.index.end) / 2,
            "unseen_words": weights @ (match.holders == 0) / totals,
        }

    def passage_features(self, row: Row) -> tuple[NDArray[np.intp], Features]:
        """The passages that are worth scoring, and their features."""
        index, match, table = self.index, self._match, self.index.table
        shares = (self.query.holds * row.sentences[:, None]).max(0)
        words, held = _scaled(self._only_usable(match.bm25(shares))), self._only_usable(match.held(shares))
        trust, cosine = self._meaning(row)
        both = (words + trust * _scaled(cosine)) / (1 + trust)
        talk = _scaled(both * index.is_talk)
        after, before = self._credit(np.maximum(both, talk) * np.where(index.is_talk, 1, 0.7))
        by_message = np.zeros(index.end + 2)
        np.maximum.at(by_message, table[MESSAGE], both)
        is_chosen = np.zeros(len(index), bool)
        for scores in (both, talk, np.maximum(after, before)):
            is_chosen[best_of(scores, _CANDIDATES)] = True
        chosen = np.flatnonzero(is_chosen if self.usable is None else is_chosen & self.usable)
        at, text = table[MESSAGE][chosen], " ".join(compress(self.query.sentences, row.sentences > 0.5))
        named = [sender_code(word) for word in words_of(text) if word in index.speakers]
        total, passed = max(float(match.rarities @ shares), 1e-9), index.tokens_passed
        return chosen, {
            "words": words[chosen],
            "coverage": held[chosen] / total,
            "rare_words": np.minimum(held[chosen] / index.weight(1), 4),
            "best_coverage": held.max() / total,
            "best_rare_words": min(held.max() / index.weight(1), 4),
            "share_of_query": total / max(float(match.rarities @ self._term_shares), 1e-9),
            "cosine": trust * cosine[chosen],
            "best_cosine": trust * cosine.max(),
            "has_embedding": trust,
            "match": both[chosen],
            "match_among_talk": talk[chosen],
            "rank": _log_ranks(both[chosen]),
            "rank_among_talk": _log_ranks(talk[chosen]),
            "own_message": by_message[at],
            "message_before": by_message[at - 1],
            "message_after": by_message[at + 1],
            "follows_a_match": after[chosen],
            "leads_a_match": before[chosen],
            "near_the_best": 1 / (1 + np.abs(passed[chosen] - passed[int(both.round(6).argmax())]) / 200),
            "rarity": 2 * index.rarity[chosen],
            "usual_tokens": math.log(passed[-1] / index.end) / 2,
            "is_talk": index.is_talk[chosen],
            "first_person": table[FIRST_PERSON][chosen],
            "figures": table[FIGURES][chosen],
            "tokens": np.log(table[TOKENS][chosen]) / 2,
            "named_speaker": np.isin(table[SENDER][chosen], named) - 0.5 if named else 0,
            "asks_of_a_reply": has_cue("your_words", text),
            "passages": math.log(len(index)) / 4,
        }

    @lazy
    def _match(self) -> Match:
        return self.index.match(self.query.terms)

    @lazy
    def _visible_terms(self) -> Floats:
        """A row for each visible message, with 1 for each term of the query in it."""
        wanted = set(self.query.terms)
        held = [shared_terms(wanted, message) for message in self.visible]
        return np.array([[term in own for term in self.query.terms] for own in held], float).reshape(
            len(held), len(wanted)
        )

    def _only_usable(self, values: Floats) -> Floats:
        return values if self.usable is None else values * self.usable

    @lazy
    def _closeness(self) -> Floats:
        near = np.zeros(len(self.index))
        if self.similarities is None:
            embedder = LOADED[self.embedder]
            near = cosines(vectors_of(self.history, self.end, embedder), embedder.embed([self.query.text])[0])
            near = (near - np.median(near)).clip(0)  # many models call everything similar
        for passage, similarity in self.similarities or ():
            near[passage : passage + 1] = similarity
        return _scaled(self._only_usable(near))

    def _meaning(self, row: Row) -> tuple[float, Floats]:
        """How far the embeddings apply, and each passage's cosine. The bundled ones know only Latin script."""
        if self.embeddings and (self.similarities is not None or self.embedder):
            return self.embeddings, self._closeness * _TYPICAL_BEST_COSINE
        text = " ".join(compress(self.query.topics, row.sentences > _LEAD_SHARE))
        trust = round(self.embeddings * ascii_share(text), 1)
        if trust < LEAST_ASCII_SHARE * self.embeddings or not trust:
            return 0, np.zeros(len(self.index))
        near = cosines(vectors_of(self.history, self.end, bundled()), bundled().embed([text])[0])
        return trust, self._only_usable(np.maximum(near, 0))

    def _credit(self, scores: Floats) -> tuple[Floats, Floats]:
        """An answer often lies a few short messages from the words asked about, so the best matches light up theirs."""
        seeds = best_of(scores, _SEEDS)[:, None]
        passed, credits = self.index.tokens_passed, []
        for direction in (1, -1):
            near = (seeds + direction * np.arange(1, _REACH_PASSAGES + 1)).clip(0, len(scores) - 1)
            distance = np.abs(near - seeds) / 12 + np.abs(passed[near] - passed[seeds]) / 600
            credits.append(credit := np.zeros(len(scores)))
            np.maximum.at(credit, near.ravel(), (scores[seeds] ** 3 / (1 + distance**2)).ravel())
        return credits[0], credits[1]


def ascii_share(text: str) -> float:
    return len(text.encode("ascii", "ignore")) / max(1, len(text))


def _log_ranks(scores: Floats) -> Floats:
    rounded = scores.round(6)
    ranks: Floats = np.log(len(scores) - np.sort(rounded).searchsorted(rounded, "left")) / 2
    return ranks


def _scaled(values: Floats) -> Floats:
    return values / max(float(values.max()), 1e-9)
