"""What a turn is told from the user's other conversations: lasting facts, and recalled passages."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from ctxfold.policies.caching import lazy
from ctxfold.policies.conversation.history import History
from ctxfold.policies.extraction.items import Item
from ctxfold.policies.memory.quoting import Quoter, day, joined
from ctxfold.policies.memory.selection import Selection, by_worth, passage_candidates
from ctxfold.policies.profile.profile import SOURCE_PREFIX, Profile
from ctxfold.policies.ranking.index import MESSAGE, Index, index_of, indexed_messages
from ctxfold.policies.ranking.model import fitted
from ctxfold.policies.ranking.names import relevance_by_message
from ctxfold.policies.ranking.query import query_of
from ctxfold.policies.ranking.search import VISIBLE_MESSAGES, Search
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.extras import Extras
from ctxfold.policies.state.lines import Line
from ctxfold.policies.state.render import ordered
from ctxfold.policies.state.state import State

_PRICE_FACTOR = 5  # unlike a fold, a profile saves nothing that would pay for a wrong guess
_LEAST_SEARCHED_TOKENS = 50  # a sentence is searched for once its chance would pay for so many
_FACTS_TOKENS = 1000
_IMPORTANT = 70  # a conversation opens with such facts whatever it is about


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
        """Sources of the profile lines in the prompt that have expired, or that a newer statement may override."""
        if not (quoted := self._quoted):
            return ()
        sources = {line.source for line in quoted}
        positions = {
            source: at
            for source in sources
            if (at := self.profile.positions.get(bytes.fromhex(source.removeprefix(SOURCE_PREFIX)), -1))
            >= self._first_usable
        }

        def is_outdated(line: Line) -> bool:
            newer = self._quoter.overriding(positions[line.source], line.text)
            return any(
                item.message not in self.own and self.profile.source(item.message) not in sources for item in newer
            )

        return tuple(sorted({line.source for line in quoted if line.source not in positions or is_outdated(line)}))

    @property
    def unread_tokens(self) -> int:
        """That have to be read or indexed before `lapsed` and `lines` can be given."""
        if not (self._has_others or self._quoted):
            return 0
        said = self.profile.history
        unindexed = said.tokens(indexed_messages(said, self._end), self._end)
        return max(unindexed, said.tokens(self.profile.read_entries(self.policy)))

    def lines(self, room: int) -> tuple[Line, ...]:
        """`room` is the most tokens that recalled passages may take."""
        if not (self._has_others and len(self._index)):
            return ()
        selection = Selection(self._quoter, _FACTS_TOKENS + room, lambda _: False)
        selection.add_each(map(self._fact_lines, self._chosen_facts()), _FACTS_TOKENS)
        if "retrieve" in self.policy.strategies:
            price = _PRICE_FACTOR * self.policy.recall.token_price
            needs = self._search.needs(price * _LEAST_SEARCHED_TOKENS)
            found = passage_candidates(self._index, needs, price, "may answer the newest message")
            fresh = (each for each in by_worth(found) if not self._is_shown(each.message, each.span))
            selection.add_each(selection.quotations("recall", fresh), room)
        return tuple(map(self._dated, joined(ordered(selection.lines), self.profile.history)))

    def _chosen_facts(self) -> list[Item]:
        """Standing rules first, then by relevance."""
        relevance, ledger = relevance_by_message(self._index, self._search.lexical), self._quoter.ledger
        asked = set(self._search.query.terms)
        successors = {c.new for c in ledger.changes if self.profile.source(ledger.items[c.old].message) in self.lapsed}

        def is_wanted(item: Item) -> bool:
            if _is_standing_rule(item) or item.number in successors or asked.intersection(item.said.terms):
                return True
            return self.history.turn == 1 and item.importance >= _IMPORTANT

        def rank(item: Item) -> tuple[bool, bool, float, int]:
            worth = round(relevance[item.message] + item.importance / 200, 6)
            return item.number not in ledger.changed, _is_standing_rule(item), worth, item.number

        others = (item for item in self._facts if item.message not in self.own and self._quoter.allows(item.said.text))
        wanted = [item for item in others if is_wanted(item) and not self._is_shown(item.message, item.span)]
        return sorted(wanted, key=rank, reverse=True)[: self.policy.profile.facts_per_turn]

    def _fact_lines(self, item: Item) -> list[Line]:
        quoted = self._quoter.quotation("fact", item.message, item.span, "a lasting fact", item.importance)
        return [replace(line, state="active") for line in quoted]

    def _dated(self, line: Line) -> Line:
        """Turn numbers mean nothing outside their conversation."""
        date, source = day(self.profile.entries[line.message].at), self.profile.source(line.message)
        return replace(line, layer="profile", turn=0, message=-1, date=date, source=source)

    def _is_shown(self, at: int, span: tuple[int, int]) -> bool:
        return any(
            line.start <= span[0] and span[1] <= line.end for line in self._shown.get(self.profile.source(at), ())
        )

    @lazy
    def _quoted(self) -> list[Line]:
        lines = (line for block in self.previous.blocks for line in block.lines)
        return [line for line in lines if line.source.startswith(SOURCE_PREFIX)]

    @lazy
    def _newest(self) -> int:
        return self.history.opening_of(self.history.turn)

    @lazy
    def _first_usable(self) -> int:
        return self.profile.expired(self.policy, self.extras.now)

    @lazy
    def _end(self) -> int:
        """Of the other conversations' entries. It stands still while only this one goes on, and so does the index."""
        return next((at + 1 for at in reversed(range(len(self.profile.entries))) if at not in self.own), 0)

    @property
    def _has_others(self) -> bool:
        """Whether another conversation has an entry that has not expired."""
        return self._end > self._first_usable

    @lazy
    def _facts(self) -> list[Item]:
        return self.profile.facts(self.policy, self.extras.now)

    @lazy
    def _quoter(self) -> Quoter:
        return Quoter(self.profile.history, self.profile.ledger(self.policy), discards=self.extras.discards)

    @lazy
    def _index(self) -> Index:
        return index_of(self.profile.history, self._end)

    @lazy
    def _search(self) -> Search:
        is_usable = np.arange(len(self.profile.entries)) >= self._first_usable
        is_usable[list(self.own)] = False
        usable = is_usable[self._index.table[MESSAGE]]
        visible = self.history.messages[max(0, self._newest - VISIBLE_MESSAGES) : self._newest]
        query = query_of(self.history, self._newest, fitted().refers_back)
        searched, trust = self.profile.history, self.policy.recall.trust
        return Search(searched, self._end, query, visible, fitted(), trust, None, usable, self.extras.embedder)

    @lazy
    def _shown(self) -> dict[str, list[Line]]:
        """A retry plans its note anew, so the newest message's own note does not count."""
        blocks = (block for block in self.previous.blocks if block.kind == "memory" or block.message != self._newest)
        shown = defaultdict(list)
        for line in (line for block in blocks for line in block.lines if line.source not in self.lapsed):
            shown[line.source].append(line)
        return shown


def _is_standing_rule(item: Item) -> bool:
    return item.pinned and item.said.kind == "rule"
