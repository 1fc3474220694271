"""Messages that point at a stretch of the conversation instead of naming what is in it."""

import numpy as np
from numpy.typing import ArrayLike

from ctxfold.policies.planning.draft import Draft
from ctxfold.policies.ranking.index import MESSAGE, START, Index
from ctxfold.policies.ranking.model import Floats
from ctxfold.policies.ranking.search import Search
from ctxfold.policies.state.state import Fold
from ctxfold.policies.text.lexicon import has_cue, lexicon, without_cue
from ctxfold.policies.text.terms import terms

# Needs that put a stretch ahead of any match, and behind a good one.
_SURE, _LIKELY = 4.0, 0.01


def referred_to(draft: Draft, fold: Fold, search: Search) -> tuple[Floats, str] | None:
    """The need for each passage, and the reason."""
    history, index, text = draft.history, search.index, search.query.text
    turn = lexicon(text).turn_named(text)
    if turn and turn < history.turn and has_cue("speech", text):
        start, end = history.opening_of(turn), history.opening_of(turn + 1)
        return _SURE * _stretch(index, start, end), f"turn {turn} is asked for"
    is_vague = has_cue("return", text) and not search.index.match(terms(without_cue("pointer", text))).holders.any()
    is_named = draft.timeline[-1].scene and draft.timeline[-1].message == draft.deepest.carrier
    if is_vague or is_named or draft.policy.scenes.archive:
        segment = draft.ledger(len(history)).segments[-1]
        if is_vague or (segment.cause == "return" and segment.message == draft.deepest.carrier):
            return _LIKELY * _scenes(draft, index, is_vague=is_vague), "the user returns to this scene"
    if fold.kept == draft.deepest.carrier == fold.seen:  # "shorten that" is about it
        start = history.opening_of(history.turn - 1)
        return _LIKELY * _stretch(index, start, len(history)) ** 4, "the previous exchange was too large to keep"
    return None


def _scenes(draft: Draft, index: Index, *, is_vague: bool) -> Floats:
    """The scene that is meant comes first. "Earlier" is vague, so the others follow, by how much they hold."""
    ledger = draft.ledger(len(draft.history))
    weight: dict[int, int] = {}
    for item in ledger.items:
        if item.number not in ledger.repeated:
            weight[item.scene] = max(weight.get(item.scene, 0), item.importance)
    meant = ledger.segments[-1].scene
    ranks = [
        2 if s.scene == meant else is_vague * (weight.get(s.scene, 0) / 100 + 0.3 / (1 + s.scene))
        for s in ledger.segments
    ]
    starts = np.array([segment.message for segment in ledger.segments])
    segment_of = (starts.searchsorted(index.table[MESSAGE], "right") - 1).clip(0)
    scores: Floats = _earliest_first(index, starts[segment_of]) * np.array(ranks)[segment_of]
    return scores


def _stretch(index: Index, start: int, end: int) -> Floats:
    is_within = (index.table[MESSAGE] >= start) & (index.table[MESSAGE] < end)
    return np.where(is_within, _earliest_first(index, start), 0.0)


def _earliest_first(index: Index, start: ArrayLike) -> Floats:
    """Weights that favour the first messages from `start` on, the start of each, and talk over long replies."""
    table = index.table
    later = np.subtract(table[MESSAGE], start).clip(0) / 12 + table[START] / 1000 + ~index.is_talk / 2
    weights: Floats = 1 / (1 + later)
    return weights
