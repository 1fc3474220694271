"""Labelled rows for each network, made by the engine's own feature code."""

import random
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.speakers import sender_of
from ctxfold.policies.extraction.ledger import ledger_of
from ctxfold.policies.extraction.lifecycle import Scorer
from ctxfold.policies.ranking.index import Index, index_of
from ctxfold.policies.ranking.later import later_features
from ctxfold.policies.ranking.model import Features, Model, words_of
from ctxfold.policies.ranking.names import codes_in, names_of, overlap_by_message, relevance_by_message
from ctxfold.policies.ranking.query import query_of, read_query
from ctxfold.policies.ranking.search import VISIBLE_MESSAGES, Search
from ctxfold.policies.settings.policy import preset
from fitting.cases import Case, filled, framed, half_of, in_script_of, with_asides, written
from fitting.learning import Rows

_FOLD_POINTS = 3
_TURNS_AFTER_FOLD = 10
_FRAMINGS = 5
_WRITTEN_QUERIES = 6
_HORIZON_MESSAGES = 24
# In another language the wording is unknown, and the rest has to do.
_FOREIGN_SHARE = 0.15


class Asked(NamedTuple):
    """A message, how much was folded when it was sent, and what it needs of that."""

    text: str
    question: str  # the part of `text` that asks; empty where nothing does
    folded: int
    at: int
    needs: list[str]
    weight: float = 1
    is_written: bool = False  # from the very words of its answer, so it overrates shared words


def messages_asked(case: Case, history: History, rng: random.Random) -> list[Asked]:
    """The case's questions in several frames, its recorded turns, and written ones of both kinds."""
    half, asked = half_of(case.id), []
    for probe in case.probes:
        for _ in range(_FRAMINGS if probe.ask else 0):
            weight = min(1, 8 / len(case.probes))
            asked.append(Asked(framed(probe.ask, rng), probe.ask, probe.at - 2, probe.at, probe.needs, weight))
    openings = [at for at, message in enumerate(history.messages) if message.opens_turn]
    # Chats of short messages have the most turns for what folding saves, so a wrong recall costs them most.
    points = _FOLD_POINTS * (8 if history.tokens() < 40 * len(history) else 1)
    for first in rng.sample(range(8, len(openings)), min(points, max(0, len(openings) - 8))):
        folded = openings[first - 1]
        for at in openings[first : first + _TURNS_AFTER_FOLD]:
            text = history.messages[at].text
            asked.append(Asked(framed(text, rng) if rng.random() < 0.2 else text, "", folded, at, []))
        talk = [m for m in history.messages[:folded] if 20 < len(m.text) < 500 and not m.is_result and not m.calls]
        for source in rng.sample(talk, min(len(talk), _WRITTEN_QUERIES)):
            refers, name = rng.random() < 0.3, sender_of(source)
            templates = in_script_of(source.text, written("refers_back" if refers else "stands_alone", half))
            template = rng.choice([line for line in templates if name or "{name}" not in line])
            text = filled(template, source.text.removeprefix(name), name, rng)
            needs = [source.text] * refers
            asked.append(
                Asked(framed(text, rng), text * refers, folded, openings[first], needs, 0.5 if refers else 1, True)
            )
    return sorted(asked, key=lambda each: each.folded)


def search_for(asked: Asked, history: History, model: Model, rng: random.Random) -> Search:
    visible = history.messages[max(asked.folded, asked.at - VISIBLE_MESSAGES) : asked.at]
    query = read_query(asked.text, model.refers_back)
    return Search(history, asked.folded, query, visible, model, embeddings=rng.random() > _FOREIGN_SHARE)


def add_sentences(rows: Rows, asked: Asked, search: Search, rng: random.Random) -> None:
    if not search.query.sentences or not len(search.index):
        return
    if rng.random() < _FOREIGN_SHARE:
        search.model = replace(search.model, refers_back=replace(search.model.refers_back, vocabulary=[]))
    question = set(words_of(asked.question)) - {"?"}
    overlaps = [
        len(question & set(words := words_of(s))) / max(1, min(len(question), len(words)))
        for s in search.query.sentences
    ]
    rows.add(search.sentence_features(), np.array(overlaps) > 0.8, asked.weight)


def add_passages(rows: Rows, asked: Asked, search: Search, history: History) -> None:
    for row in search.rows(0):
        chosen, features = search.passage_features(row)
        labels = _holding(history, search.index, chosen, asked.needs)
        # Where several passages would do, each is needed less.
        weights = np.where(labels, min(1, len(asked.needs) / max(1, sum(labels))), 1)
        rows.add(features, labels, weights * asked.weight * (0.3 if asked.is_written else 1))


def add_later_passages(rows: Rows, case: Case, model: Model, rng: random.Random) -> None:
    stretch, planted = with_asides(case, half_of(case.id), rng)
    history, policy = stretch.history(), preset("default")
    index, scorer = (
        index_of(history, len(history)),
        Scorer(ledger_of(history, len(history), policy), policy, history.turn, set()),
    )
    is_foreign = rng.random() < _FOREIGN_SHARE
    chosen, features = later_features(
        history, index, scorer, replace(model.lasting, vocabulary=[]) if is_foreign else model.lasting
    )
    if is_foreign:
        features["score"] = np.minimum(features["score"], 1.1)
    asked_later = _holding(
        history, index, chosen, [need for probe in case.probes for need in probe.needs if len(need) > 30]
    )
    rows.add(features, np.array(_holding(history, index, chosen, planted)) | asked_later)


def add_names(now: Rows, later: Rows, case: Case, history: History, model: Model, rng: random.Random) -> None:
    """A recorded turn's probes say which names its reply took from far back."""
    needs = defaultdict(list)
    for probe in case.probes:
        needs[probe.at] += probe.needs if probe.ask is None else []
    replies = [at for at, message in enumerate(history.messages) if message.role == "assistant" and at > 12]
    is_labelled = any(needs.values())
    for at in replies if is_labelled else sorted(rng.sample(replies, min(len(replies), 6))):
        folded = at - (at % 8) - 3
        names, shown = names_of(history, folded), codes_in(history.messages[folded:at])
        if history.messages[at - 1].opens_turn:
            search = Search(history, folded, query_of(history, at - 1, model.refers_back), [], model)
            _add_names(
                now, history, names.candidates(relevance_by_message(search.index, search.lexical), shown), needs[at]
            )
        if at % 8 < 2 or not is_labelled:
            coming = [need for soon in range(at, at + _HORIZON_MESSAGES) for need in needs.get(soon, ())]
            _add_names(later, history, names.candidates(overlap_by_message(names, shown), shown), coming)


def _add_names(rows: Rows, history: History, candidates: tuple[NDArray[np.int64], Features], needs: list[str]) -> None:
    mentions, features = candidates
    if mentions.size:
        texts = [history.messages[at].quotable[start:end] for at, start, end in mentions[1:4].T.tolist()]
        rows.add(features, [text in needs for text in texts])


def _holding(history: History, index: Index, chosen: NDArray[np.intp], needs: Sequence[str]) -> list[bool]:
    texts = (history.messages[at].quotable[start:end] for at, start, end, _ in index.spans(chosen.tolist()))
    return [any(need in text or (len(text) > 40 and text in need) for need in needs) for text in texts]
