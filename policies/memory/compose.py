"""Choosing the lines of the memory block."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from ctxfold.policies.caching import lazy
from ctxfold.policies.conversation.cuts import Cut
from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.instructions import instructions_in, is_only_instructions, without_instructions
from ctxfold.policies.extraction.items import Item
from ctxfold.policies.extraction.lifecycle import Scorer
from ctxfold.policies.memory.quoting import Quoter, start_of, start_of_reply
from ctxfold.policies.memory.selection import Candidate, Selection, by_worth, name_candidates, passage_candidates
from ctxfold.policies.memory.summaries import stale_value, usable
from ctxfold.policies.memory.work import Work
from ctxfold.policies.ranking.index import MESSAGE, index_of
from ctxfold.policies.ranking.later import later_features
from ctxfold.policies.ranking.model import Floats, fitted
from ctxfold.policies.ranking.names import codes_in, names_of, overlap_by_message
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.extras import ModelSummary
from ctxfold.policies.state.lines import Layer, Line
from ctxfold.policies.text.lexicon import lexicon

# What a miss costs, where a missed answer to a question costs 1. Recall may yet make up for the memory's.
_PASSAGE_WORTH = 0.015
_PENDING_WORTH = 0.7
_LEAST_WORK_TOKENS = 1000  # an agent cannot guess an id
_VALUES_PER_FIELD = 2
_CAPTION_CHARS = 100
_LEAST_OPENING_TOKENS = 60
_TYPED_TURNS = 300
_MOST_INSTRUCTIONS = 6


@dataclass
class MemoryBuilder:
    """Fills the layers in order of precedence."""

    selection: Selection
    scorer: Scorer
    cut: Cut
    working_memory: int
    unpinned: int = 0

    def compose(self, soft_room: int, profile: Sequence[Line], summaries: Sequence[ModelSummary]) -> None:
        """An agent's instructions, and pins, may use all the room. Everything else stays within `soft_room`."""
        selection, policy, before = self.selection, self.scorer.policy, self.selection.room
        work = Work(selection, self.cut, policy, self.working_memory)
        self._add_client_instructions()
        if work.folded:
            self._add_tasks()
            work.add_instructions()
            work.add_plan()
        items = self._items()
        pins = _without_old_values([item for item in items if item.pinned], policy)
        self._add_items(pins, self._share(policy.layers.pinned), misses=32)
        least = max(soft_room // 2, _LEAST_WORK_TOKENS * bool(work.folded))
        selection.room = min(selection.room, max(soft_room - (before - selection.room), least))
        self._add_summaries(summaries)
        if work.folded:
            work.add_steps()
        self._add_all_typed()
        # A mere liking is left to the estimate.
        preferences = [
            item for item in items if item.said.kind == "rule" and item.importance > policy.memory.keep_above
        ]
        spare = self._add_items(preferences, self._share(policy.layers.preferences))
        selection.add_each(([line] for line in profile if self._quoter.allows(line.text)), spare)
        self._add_opening_and_open(items, self._share(policy.layers.summary))
        if not (work.folded and self._history.turn < 3):  # one task and its steps hold no talk to choose from
            likely = self._likely(items, has_steps=bool(work.folded))
            selection.add_each(selection.quotations("fact", likely), self._share(policy.layers.facts))
        self.unpinned = sum(not selection.holds(item.message, item.span) for item in pins)

    @property
    def _quoter(self) -> Quoter:
        return self.selection.quoter

    @property
    def _history(self) -> History:
        return self._quoter.history

    def _share(self, share: float) -> int:
        return int(share * self.working_memory)

    def _items(self) -> list[Item]:
        """The folded items that are live, best first. Those that may have been replaced come last."""
        ledger, lowest = self._quoter.ledger, self.scorer.policy.memory.drop_below
        scored = [
            (
                not any(change.kind == "replaced" for change in ledger.changed.get(item.number, ())),
                score,
                item.importance,
                item.number,
            )
            for item in ledger.items
            if not self.cut.keeps(item.message) and (score := self.scorer.score(item)) >= lowest
        ]
        return [
            item
            for *_, number in sorted(scored, reverse=True)
            if (item := ledger.items[number]).number not in self._set_aside
        ]

    @lazy
    def _set_aside(self) -> set[int]:
        """Items that are over for another reason than a low score: replaced, repeated, expired, or of another scene."""
        ledger = self._quoter.ledger
        doubtful = (
            item
            for item in ledger.items
            if item.number in ledger.changed
            or item.number in ledger.repeated
            or item.said.kind == "temporary"
            or self.scorer.policy.scenes.archive
        )
        last_steps = ((item.number, self.scorer.steps(item)[-1]) for item in doubtful)
        return {
            number
            for number, last in last_steps
            if last.state in ("archived", "discarded") and last.event != "scored low"
        }

    def _add_items(self, items: Iterable[Item], limit: int, misses: int = 8) -> int:
        def lines(item: Item) -> list[Line]:
            last = self.scorer.steps(item)[-1]
            layer: Layer = "rule" if item.said.kind == "rule" else "fact"
            quoted = self._quoter.quotation(layer, item.message, item.span, last.event, self.scorer.score(item))
            return [replace(line, state=last.state) if line.message == item.message else line for line in quoted]

        fresh = (item for item in items if not self.selection.holds(item.message, item.span))
        return self.selection.add_each(map(lines, fresh), limit, misses)

    @lazy
    def _typed(self) -> list[int]:
        """The user's folded messages."""
        messages = ((at, self._history.messages[at]) for at in self._history.read_between(0, self.cut.kept))
        return [
            at
            for at, message in messages
            if message.role == "user"
            and not self.cut.keeps(at)
            and (message.attachments or not is_only_instructions(message.text))
        ]

    def _add_client_instructions(self) -> None:
        """The latest on each subject. The longest come first, since they are the files, and the rest are reminders."""
        messages, limit = self._history.messages, self.selection.room * 3 // 4
        spoken = range(self._history.opening_of(self._history.turn) + 1)
        latest = {block.subject: (at, block) for at in spoken for block in instructions_in(messages[at])}
        folded = sorted(((at, block) for at, block in latest.values() if not self.cut.keeps(at)), reverse=True)
        longest = sorted(folded, key=lambda each: each[1].start - each[1].end)[:_MOST_INSTRUCTIONS]
        for at, (start, end, _) in dict.fromkeys([*longest, *folded[:_MOST_INSTRUCTIONS]]):
            for chars in (end - start, min(end - start, 2 * limit)):
                line = self._quoter.line("loaded", at, (start, start + chars), "instructions from the client")
                if self._quoter.allows_line(line) and (cost := self.selection.add([line], limit)) is not None:
                    limit -= cost
                    break

    def _add_tasks(self) -> None:
        """The user's messages, newest first and whole while they fit. No request comes without how it ended."""
        limit = self.selection.room * 9 // 10
        latest_alike = {self._history.messages[at].digest: at for at in self._typed[-_TYPED_TURNS:]}
        for at in sorted(latest_alike.values(), reverse=True):
            message, reason = self._history.messages[at], "typed by the user"
            low, high = without_instructions(message)
            first, last = start_of(message.text[low:high], limit)
            start = self._quoter.quotation("typed", at, (low + first, low + last), reason)
            for lines in (self._quoter.whole("typed", at, reason), start):
                if (cost := self.selection.add([*self._closing_reply(at), *lines], limit)) is not None:
                    limit -= cost
                    break

    def _closing_reply(self, at: int) -> list[Line]:
        last = self._history.opening_of(self._history.turns[at] + 1) - 1
        reply = self._history.messages[last]
        if reply.role != "assistant" or reply.calls or last == at + 1:
            return []
        line = self._quoter.line("typed", last, start_of_reply(reply.text), "closed the turn")
        return [line] if line.text and self._quoter.allows_line(line) else []

    def _add_all_typed(self) -> None:
        """Small messages are cheap and dense, so where they all fit, none is chosen over another."""
        limit = min(self.selection.room, self._share(self.scorer.policy.layers.facts))
        if sum(self._history.messages[at].tokens for at in self._typed) > limit:
            return
        over = {self._quoter.ledger.items[number].message for number in self._set_aside}
        typed = [
            line
            for at in reversed(self._typed)
            if at not in over
            for line in self._quoter.whole("typed", at, "typed by the user")
        ]
        self.selection.add(list({(line.message, line.start): line for line in typed}.values()), limit)

    def _add_opening_and_open(self, items: Sequence[Item], limit: int) -> None:
        limit = self._add_items([item for item in items if "unfinished" in item.said.cues], limit)
        at = self._history.opening_of(1)
        if not any(self._quoter.ledger.items[number].message == at for number in self._set_aside):
            self.selection.add(
                self._quoter.whole("typed", at, "the opening message"), max(limit, _LEAST_OPENING_TOKENS)
            )

    @lazy
    def _chances(self) -> Floats:
        """That each passage is needed later."""
        index, model = index_of(self._history, self.cut.kept), fitted()
        chances = np.zeros(len(index))
        chosen, features = later_features(self._history, index, self.scorer, model.lasting)
        if len(chosen):
            chances[chosen] = model.passage_later.chances(features)
        return chances

    def _likely(self, items: Sequence[Item], *, has_steps: bool) -> list[Candidate]:
        """What may be needed later. A message counts in full only while it has an active item."""
        history, settings = self._history, self.scorer.policy
        index, price = index_of(history, self.cut.kept), settings.recall.price / 1000
        needs = _PASSAGE_WORTH * self._chances
        active = [item.message for item in items if self.scorer.score(item) > settings.memory.keep_above]
        needs *= np.where(np.isin(index.table[MESSAGE], active), 1, _PENDING_WORTH)
        candidates = passage_candidates(index, needs, price, "may be needed later")
        attached = (at for at in self._typed if history.messages[at].attachments)
        candidates += [
            Candidate(1, 1, at, start_of(history.messages[at].text, _CAPTION_CHARS), "had an attachment")
            for at in attached
        ]
        if not has_steps:
            names, in_view = names_of(history, self.cut.kept), codes_in(history.messages[self.cut.kept : -1])
            relevance = overlap_by_message(names, in_view)
            candidates += name_candidates(history, self.cut.kept, fitted().name_later, relevance, in_view, price)
        items_over = [self._quoter.ledger.items[number] for number in self._set_aside]
        over = {item.message for item in items_over} - {item.message for item in items}
        first = self.scorer.ledger.segments[-1].message if settings.scenes.archive else 0
        return by_worth(
            each for each in candidates if each.message not in over and (each.message >= first or each.tokens == 1)
        )

    def _add_summaries(self, summaries: Sequence[ModelSummary]) -> None:
        """Those that still hold."""
        history, quoter = self._history, self._quoter
        scene_start = quoter.ledger.segments[-1].message if self.scorer.policy.scenes.archive else 0
        for summary in reversed(usable(summaries, self.cut.kept)):
            if summary.start < scene_start or stale_value(summary, quoter.ledger) or not quoter.allows(summary.text):
                continue
            turn, last_turn = history.turns[summary.start], history.turns[summary.end - 1]
            line = Line(
                "summary",
                summary.text,
                "assistant",
                turn,
                summary.start,
                reason="by the summariser",
                last_turn=last_turn,
            )
            if self.selection.add([line], self.selection.room) is not None:
                facts = (
                    quoter.quotation("fact", fact.message, (fact.start, fact.end), fact.reason)
                    for fact in summary.facts
                )
                self.selection.add_each(facts, self.selection.room)


def _without_old_values(pins: list[Item], policy: Policy) -> list[Item]:
    """A field that usually has one value keeps its first and its last few, since any of them may be the true one."""
    holders = defaultdict(list)
    for item in sorted(pins, key=lambda item: item.number):
        for value in item.said.fields:
            holders[value.kind].append(item.number)
    single = lexicon().single_fields - policy.memory.fields.keys()
    kept = {
        n
        for kind, numbers in holders.items()
        for n in (numbers[:1] + numbers[-_VALUES_PER_FIELD:] if kind in single else numbers)
    }
    return [item for item in pins if item.number in kept or item.said.kind == "rule" or not item.said.fields]
