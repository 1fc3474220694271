"""The note on the newest user message: what the application changed, and what is recalled for this turn."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from ctxfold.policies.caching import lazy
from ctxfold.policies.memory.excerpts import Shown, quote_passages, ranked
from ctxfold.policies.planning.budget import Limits
from ctxfold.policies.planning.business import shown_state
from ctxfold.policies.planning.draft import FRAME_TOKENS, Draft
from ctxfold.policies.ranking.gate import VISIBLE_MESSAGES, Gate
from ctxfold.policies.ranking.index import EXPOSITION, MESSAGE, START, VOICE, Floats, Index, index_of
from ctxfold.policies.ranking.question import read_question
from ctxfold.policies.ranking.recall import Search
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.lines import Layer, Line
from ctxfold.policies.state.state import Block, Fold, State
from ctxfold.policies.text.lexicon import lexicon
from ctxfold.policies.text.tokens import counter

_CACHE_READ = 0.1
# A recalled token is a cache write and hastens the next fold, so this share lets hunches spend half the savings.
_SAVINGS_SPENT = 0.2
_TURNS_PER_NOTE = 16


def recall_room(policy: Policy, limits: Limits) -> int:
    return min(policy.recall.max_tokens, int(policy.layers.recall * limits.working_memory))


@dataclass
class NoteBuilder:
    draft: Draft
    state: State  # without a note on the newest message

    @lazy
    def given(self) -> list[Line]:
        """Lines from outside the history that the prompt does not hold yet."""
        draft, extras = self.draft, self.draft.extras
        lines = [draft.business] if draft.business and draft.business != shown_state(self.state) else []
        if outside := [*extras.facts, *extras.restored, *extras.profile]:
            shown = {(line.source, line.start) for block in self.state.blocks for line in block.lines}
            lines += [line for line in outside if (line.source, line.start) not in shown]
        return lines

    @lazy
    def needed_tokens(self) -> int:
        """The room without which the note is not worth having, so that a fold has to make it."""
        count = counter(self.draft.history.encoding)
        given = sum(count(line.text) + 20 for line in self.given)
        recall = max(0, self._recall_tokens) * (3 if self._is_urgent else 2) // 4
        return given + recall + FRAME_TOKENS if given or recall else 0

    @property
    def room(self) -> int:
        return self.draft.allowed - self.draft.size(self.state)

    def noted_state(self) -> State:
        note = self._note(self.room)
        return replace(self.state, notes=(*self.state.notes, note)) if note else self.state

    def _note(self, room: int) -> Block | None:
        lines = list(self.given)
        tokens = min(self._recall_tokens, room - FRAME_TOKENS - sum(len(line.text) // 3 + 20 for line in lines))
        if tokens > 30 and self.state.fold:
            lines += self._recalled(self.state.fold, tokens)
        if not lines:
            return None
        note = self.draft.block("note", lines, room, self.draft.deepest.carrier)
        return note if note.lines else None

    @lazy
    def _gate(self) -> Gate | None:
        fold, history, policy = self.state.fold, self.draft.history, self.draft.policy
        if not fold or "retrieve" not in policy.strategies or not len(index := index_of(history, fold.kept)):
            return None
        newest = self.draft.deepest.carrier
        search = Search(
            index, read_question(history.messages[newest].text), policy.recall, self.draft.extras.similarities
        )
        return Gate(search, history.messages[max(fold.kept, newest - VISIBLE_MESSAGES) : newest])

    @lazy
    def _named_turn(self) -> int | None:
        gate = self._gate
        turn = lexicon().turn_named(gate.question.text) if gate and "speech" in gate.question.cues else None
        return turn if turn and turn < self.draft.history.turn and not self._returns else None

    @lazy
    def _returns(self) -> bool:
        """Whether the user's words, or the scene that the client names, go back to an earlier scene."""
        draft = self.draft
        is_named = draft.timeline[-1].scene and draft.timeline[-1].message == draft.deepest.carrier
        if is_named or draft.policy.scenes.archive:  # without archiving, the memory still holds that scene
            segment = draft.ledger(len(draft.history)).segments[-1]
            if segment.cause == "return" and segment.message == draft.deepest.carrier:
                return True
        return self._gate is not None and "return" in self._gate.question.cues

    @property
    def _is_urgent(self) -> bool:
        return self._gate is not None and bool(self._named_turn or self._returns or self._gate.is_urgent)

    @lazy
    def _recall_tokens(self) -> int:
        draft = self.draft
        if self._gate is None:
            return 0
        most = recall_room(draft.policy, draft.limits)
        if self._is_urgent:
            return most
        if self._lost_previous_exchange:
            return most // 2
        # A plain question may count on a full note every so often, even where folding has saved little.
        hunch = self._gate.hunch
        allowed = _SAVINGS_SPENT * self._saved_so_far + most * (1 + (hunch == 1) * draft.history.turn / _TURNS_PER_NOTE)
        return int(min(most * hunch, allowed - self.state.noted))

    @property
    def _saved_so_far(self) -> float:
        """Roughly what folding has saved over all turns, in input tokens, if the history grew evenly."""
        history = self.draft.history
        beyond = max(0, history.tokens() - self.draft.limits.working_memory)
        return _CACHE_READ * history.turn * beyond**2 / (2 * history.tokens())

    @property
    def _lost_previous_exchange(self) -> bool:
        """It was too large to keep, and "shorten that" is about it."""
        fold = self.state.fold
        return fold is not None and fold.kept == self.draft.deepest.carrier and fold.seen == fold.kept

    def _recalled(self, fold: Fold, tokens: int) -> list[Line]:
        assert self._gate
        search, history = self._gate.search, self.draft.history
        index = search.index
        scores, reason = search.scores(), "matches the newest message"
        if self.draft.policy.scenes.archive and not self._is_urgent and not self._gate.names_folded:
            scores = scores * (index.table[MESSAGE] >= self.draft.ledger(len(history)).segments[-1].message)
        if self._named_turn:
            start, end = history.opening_of(self._named_turn), history.opening_of(self._named_turn + 1)
            scores, reason = scores + _stretch(index, start, end), f"turn {self._named_turn} is asked for"
        elif self._returns and not ("return" in self._gate.question.cues and search.coverage > 0.1):
            scores, reason = (
                self._snapshots(index, vague="return" in self._gate.question.cues),
                "the user returns to this scene",
            )
        elif self._lost_previous_exchange:
            scores = scores + _stretch(index, history.opening_of(history.turn - 1), len(history))
        quoted = {line.text for block in self.state.blocks for line in block.lines}
        shown = Shown(quoted, fold.cut)
        layer: Layer = "scene" if self._returns else "recall"
        return quote_passages(
            index, ranked(index, scores), self.draft.quoter(len(history) - 1), tokens, shown, layer, reason
        )

    def _snapshots(self, index: Index, *, vague: bool) -> Floats:
        """The scene that is meant comes first. "Earlier" is vague, so the others follow, by how much they hold."""
        ledger = self.draft.ledger(len(self.draft.history))
        weight: dict[int, int] = {}
        for item in ledger.items:
            if item.number not in ledger.repeated:
                weight[item.scene] = max(weight.get(item.scene, 0), item.importance)
        meant = ledger.segments[-1].scene
        ranks = [
            2 if v.scene == meant else vague * (weight.get(v.scene, 0) / 100 + 0.3 / (1 + v.scene))
            for v in ledger.segments
        ]
        starts = np.array([segment.message for segment in ledger.segments])
        segment_of = (starts.searchsorted(index.table[MESSAGE], "right") - 1).clip(0)
        scores: Floats = _earliest_first(index, starts[segment_of]) * np.array(ranks)[segment_of]
        return scores


def _stretch(index: Index, start: int, end: int) -> Floats:
    """Puts the messages from `start` to `end` ahead of any match."""
    is_within = (index.table[MESSAGE] >= start) & (index.table[MESSAGE] < end)
    return np.where(is_within, 8 * _earliest_first(index, start), 0.0)


def _earliest_first(index: Index, start: ArrayLike) -> Floats:
    """Weights that favour the first messages from `start` on, the start of each, and talk over long replies."""
    table = index.table
    later = np.subtract(table[MESSAGE], start).clip(0) / 12 + table[START] / 1000 + (table[VOICE] == EXPOSITION) / 2
    weights: Floats = 1 / (1 + later)
    return weights
