"""What a turn is told from the user's other conversations: lasting facts, and recalled passages."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from ctxfold.policies.caching import lazy
from ctxfold.policies.conversation.history import History
from ctxfold.policies.extraction.items import Item
from ctxfold.policies.memory.excerpts import Shown, quote_passages, ranked
from ctxfold.policies.memory.quoting import Quoter, day
from ctxfold.policies.profile.profile import SOURCE_PREFIX, Profile
from ctxfold.policies.ranking.gate import VISIBLE_MESSAGES, Gate
from ctxfold.policies.ranking.index import MESSAGE, Floats, Index, index_of
from ctxfold.policies.ranking.question import read_question
from ctxfold.policies.ranking.recall import Search
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.extras import Extras
from ctxfold.policies.state.lines import Line
from ctxfold.policies.state.state import State

_HUNCH_SHARE = 0.35  # unlike a fold, a profile saves nothing that would pay for a wrong guess
_IMPORTANT = 70  # a conversation opens with such facts whatever it is about
_RELEVANT = 0.45  # of the best passage's score


@dataclass
class ProfileSelection:
    """The profile, as it bears on the newest user message of `history`."""

    profile: Profile
    own: frozenset[int]  # the entries of this same conversation, which its own memory looks after
    history: History
    previous: State
    policy: Policy
    extras: Extras

    @lazy
    def lapsed(self) -> tuple[str, ...]:
        """Sources of the profile lines in the prompt that have since expired, or been replaced or withdrawn."""
        quoted = [
            line for block in self.previous.blocks for line in block.lines if line.source.startswith(SOURCE_PREFIX)
        ]
        if not quoted:
            return ()
        expired = set(map(self.profile.source, range(self._first_usable)))
        holding = {self._fact_line(item).text for item in self._facts}
        stale = (line for line in quoted if line.source in expired or (line.state and line.text not in holding))
        return tuple(sorted({line.source for line in stale}))

    def lines(self, room: int) -> tuple[Line, ...]:
        """`room` is the most tokens that recalled passages may take."""
        if self.own.issuperset(range(self._first_usable, len(self.profile.entries))) or not len(self._index):
            return ()
        lines = list(map(self._fact_line, self._chosen_facts()))
        if "retrieve" in self.policy.strategies:
            lines += self._passages(room, {line.message for line in lines})
        return tuple(map(self._dated, sorted(lines, key=lambda line: (line.message, line.start))))

    def _chosen_facts(self) -> list[Item]:
        """Standing rules first, then by relevance."""
        relevance = np.zeros(len(self.profile.entries))
        np.maximum.at(relevance, self._index.table[MESSAGE], self._scores)
        asked, ledger = set(self._search.question.terms), self._quoter.ledger
        successors = {c.new for c in ledger.changes if self.profile.source(ledger.items[c.old].message) in self.lapsed}

        def is_wanted(item: Item) -> bool:
            if _is_standing_rule(item) or item.number in successors or asked.intersection(item.said.terms):
                return True
            return self.history.turn == 1 and (item.importance >= _IMPORTANT or relevance[item.message] > _RELEVANT)

        def rank(item: Item) -> tuple[bool, float, int]:
            return _is_standing_rule(item), round(relevance[item.message] + item.importance / 200, 6), item.number

        others = (item for item in self._facts if item.message not in self.own and self._quoter.allows(item.said.text))
        wanted = [item for item in others if is_wanted(item) and self._fact_line(item).text not in self._shown]
        return sorted(wanted, key=rank, reverse=True)[: self.policy.profile.facts_per_turn]

    def _passages(self, room: int, with_facts: set[int]) -> list[Line]:
        visible = self.history.messages[max(0, self._newest - VISIBLE_MESSAGES) : self._newest]
        gate = Gate(self._search, visible)
        if not (gate.is_urgent or gate.hunch):
            return []
        only_facts = {item.message for item in self._quoter.ledger.items if self._is_whole_message(item)}
        scores = self._scores
        if not gate.is_urgent:  # a hunch is no reason to go past the limit on facts
            scores, room = (
                scores * ~np.isin(self._index.table[MESSAGE], list(only_facts)),
                int(room * gate.hunch * _HUNCH_SHARE),
            )
        shown = Shown(set(self._shown), elsewhere=self.own | (with_facts & only_facts))
        ranking = ranked(self._index, scores)
        return quote_passages(self._index, ranking, self._quoter, room, shown, "profile", "matches the newest message")

    def _is_whole_message(self, item: Item) -> bool:
        return item.said.lasting and len(item.said.text) + 20 > len(self.profile.entries[item.message].text)

    def _fact_line(self, item: Item) -> Line:
        return replace(self._quoter.item("profile", item, "a lasting fact", item.importance), state="active")

    def _dated(self, line: Line) -> Line:
        """Turn numbers mean nothing outside their conversation."""
        remark = day(self.profile.entries[line.message].at) + (", changed later" if line.changed else "")
        return replace(line, turn=0, message=-1, remark=remark, changed=False, source=self.profile.source(line.message))

    @lazy
    def _newest(self) -> int:
        return self.history.opening_of(self.history.turn)

    @lazy
    def _first_usable(self) -> int:
        return self.profile.expired(self.policy, self.extras.now)

    @lazy
    def _facts(self) -> list[Item]:
        return self.profile.facts(self.policy, self.extras.now)

    @lazy
    def _quoter(self) -> Quoter:
        return Quoter(self.profile.history, self.profile.ledger(self.policy), discards=self.extras.discards)

    @lazy
    def _index(self) -> Index:
        return index_of(self.profile.history, len(self.profile.history))

    @lazy
    def _search(self) -> Search:
        entry = self._index.table[MESSAGE]
        usable = (entry >= self._first_usable) & ~np.isin(entry, list(self.own))
        question = read_question(self.history.messages[self._newest].text)
        return Search(self._index, question, self.policy.recall, usable=usable)

    @lazy
    def _scores(self) -> Floats:
        return self._search.scores()

    @lazy
    def _shown(self) -> set[str]:
        """A retry plans its note anew, so the newest message's own note does not count."""
        blocks = (block for block in self.previous.blocks if block.kind == "memory" or block.message != self._newest)
        return {line.text for block in blocks for line in block.lines if line.source not in self.lapsed}


def _is_standing_rule(item: Item) -> bool:
    return item.pinned and item.said.kind == "rule"
