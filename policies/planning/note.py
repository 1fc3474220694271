"""The note on the newest user message: what the application changed, and what is recalled for this turn."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ctxfold.policies.agents.regions import stale_results
from ctxfold.policies.caching import lazy
from ctxfold.policies.memory.quoting import is_discarded
from ctxfold.policies.memory.selection import Candidate, Selection, by_worth, name_candidates, passage_candidates
from ctxfold.policies.planning.budget import Limits
from ctxfold.policies.planning.business import shown_state
from ctxfold.policies.planning.draft import FRAME_TOKENS, Draft
from ctxfold.policies.planning.references import referred_to
from ctxfold.policies.ranking.index import MESSAGE, Index, index_of
from ctxfold.policies.ranking.model import fitted
from ctxfold.policies.ranking.names import relevance_by_message
from ctxfold.policies.ranking.query import query_of
from ctxfold.policies.ranking.search import VISIBLE_MESSAGES, Search
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.lines import Line
from ctxfold.policies.state.state import Fold, State
from ctxfold.policies.text.tokens import counter

_LIKELY = 0.01
_SMALLEST_LINE_TOKENS = 15
# A sentence is searched for once its chance would pay for so many. Just below, one search in ten leads to a note.
_LEAST_SEARCHED_TOKENS = 4 * FRAME_TOKENS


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
    def is_cramped(self) -> bool:
        """Whether what the note has no room for is worth more than the fold that would make room."""
        if self.given and self._room_to_recall < 0:
            return True
        most, used, lost = recall_room(self.draft.policy, self.draft.limits), 0, 0.0
        for candidate in self._candidates:
            used += candidate.tokens
            lost += candidate.need * (self._room_to_recall < used <= most)
        return self.state.fold is not None and lost > self._price * (self.state.fold.memory.tokens + most)

    def noted_state(self) -> State:
        draft, lines = self.draft, list(self.given)
        room = min(recall_room(draft.policy, draft.limits), self._room_to_recall)
        restored = [line for line in lines if line.layer == "scene"]
        if restored or (self._candidates and room >= _SMALLEST_LINE_TOKENS):
            quoter = draft.quoter(len(draft.history) - 1)
            # Also what the prompt holds already: the note comes after it, and the newest word has to be read last.
            later = [item for line in restored for item in quoter.overriding(line.message, line.text)]
            lines += [
                quoted
                for item in later
                for quoted in quoter.quotation("scene", item.message, item.span, "is newer than the snapshot")
            ]
            selection = Selection(quoter, room, draft.deepest.keeps)
            selection.add_each(selection.quotations("recall", self._candidates), room)
            lines += selection.lines
        note = draft.block("note", lines, self._room, draft.deepest.carrier) if lines else None
        return replace(self.state, notes=(*self.state.notes, note)) if note and note.lines else self.state

    def why_not_recalled(self, at: int, is_meant: Callable[[str], bool]) -> str:
        """Of the passage of folded message `at` that `is_meant` picks."""
        draft, search = self.draft, self._search
        if "retrieve" not in draft.policy.strategies or search is None:
            return "the policy does not recall"
        if draft.in_tool_loop:
            return "only a user's message recalls, and this is a step of a tool loop"
        text, own = draft.history.messages[at].quotable, np.flatnonzero(search.index.table[MESSAGE] == at).tolist()
        spans = dict(zip(own, search.index.spans(own), strict=True))
        if is_discarded(text, draft.extras.discards):
            return "the application has discarded something that it says"
        if not own or (search.usable is not None and not search.usable[own[0]]):
            return "the file that it shows has changed since" if own else "it has no text to quote"
        passage = next((number for number, (_, start, end, _) in spans.items() if is_meant(text[start:end])), own[0])
        if any(each.message == at and each.span == tuple(spans[passage][1:3]) for each in self._candidates):
            return "it was worth recalling, but likelier passages filled the note"
        if (asks := search.chances.max(initial=0)) < _LIKELY:
            return f"the newest message does not look as if it asks for anything earlier ({asks:.1%})"
        need, tokens = search.needs(0)[passage], spans[passage][3]
        shares = "shares words" if search.lexical[passage] else "shares no word"
        price = self._price * (tokens + FRAME_TOKENS)
        return f"it {shares} with the newest message; its chance of being needed is {need:.2%}, where {price:.2%} pays"

    @property
    def _room(self) -> int:
        return self.draft.allowed - self.draft.size(self.state)

    @lazy
    def _room_to_recall(self) -> int:
        count = counter(self.draft.history.encoding)
        return self._room - FRAME_TOKENS - sum(count(line.text) + 20 for line in self.given)

    @property
    def _price(self) -> float:
        return self.draft.policy.recall.token_price

    @property
    def refers_back(self) -> bool:
        """Whether the newest message is likely to ask for something folded, found or not."""
        return self._search is not None and self._search.chances.max(initial=0) >= _LIKELY

    @lazy
    def _search(self) -> Search | None:
        draft, fold, history = self.draft, self.state.fold, self.draft.history
        if not fold or "retrieve" not in draft.policy.strategies or not len(index := index_of(history, fold.kept)):
            return None
        newest, model, trust = draft.deepest.carrier, fitted(), draft.policy.recall.trust
        visible = history.messages[max(fold.kept, newest - VISIBLE_MESSAGES) : newest]
        query = query_of(history, newest, model.refers_back)
        similarities, embedder = draft.extras.similarities, draft.extras.embedder
        return Search(history, fold.kept, query, visible, model, trust, similarities, self._usable(index), embedder)

    @lazy
    def _candidates(self) -> list[Candidate]:
        """The folded passages that are worth their tokens and that the prompt does not hold, best first."""
        draft, fold, search = self.draft, self.state.fold, self._search
        if not (fold and search):
            return []
        history, index = draft.history, search.index
        needs = search.needs(self._price * _LEAST_SEARCHED_TOKENS)
        if draft.policy.scenes.archive:  # another scene comes back only for a message that shares a word with it
            needs *= (search.lexical > 0) | (index.table[MESSAGE] >= draft.ledger(len(history)).segments[-1].message)
        candidates = passage_candidates(index, needs, self._price, "may answer the newest message")
        if referred := referred_to(draft, fold, search):
            candidates += passage_candidates(index, referred[0], self._price, referred[1])
        relevance = relevance_by_message(index, search.lexical)
        named = name_candidates(history, fold.kept, search.model.name_now, relevance, (), self._price)
        candidates += [each for each in named if not self._shows(each.name, fold)]
        cut, blocks = fold.cut, self.state.blocks
        fresh = by_worth(
            each
            for each in candidates
            if not cut.keeps(each.message) and not any(block.holds(each.message, each.span) for block in blocks)
        )
        # The note's tags and headings have their price too.
        return (
            fresh
            if self.given or sum(each.need - self._price * each.tokens for each in fresh) >= self._price * FRAME_TOKENS
            else []
        )

    def _shows(self, name: str, fold: Fold) -> bool:
        quoted = (text for block in self.state.blocks for text in block.texts)
        kept = (message.quotable for message in self.draft.history.messages[fold.kept :])
        return any(name in text for texts in (quoted, kept) for text in texts)

    def _usable(self, index: Index) -> NDArray[np.bool_] | None:
        """A file is not recalled as it was before it changed."""
        if not index.has_results:
            return None
        return ~np.isin(index.table[MESSAGE], stale_results(self.draft.history, self.draft.policy.tools))
