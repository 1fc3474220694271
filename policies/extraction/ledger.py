"""The ledger: every item of a conversation, with its corrections, reuse and scene. A function of the history."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from msgspec import structs

from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.speakers import sender_of
from ctxfold.policies.extraction.corrections import changes_by, keys_of, normal
from ctxfold.policies.extraction.items import Change, Item
from ctxfold.policies.extraction.scenes import Segment, next_segment
from ctxfold.policies.extraction.statements import EXACT_KINDS, Statement, statements
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.state import TimelineEntry
from ctxfold.policies.text.terms import terms

_DIGITS = re.compile(r"\d+")
_MOST_TOUCHING = 50
_ROUTINE_AFTER = 3


@dataclass(slots=True)
class Ledger:
    end: int = 0
    items: list[Item] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    changed: dict[int, tuple[Change, ...]] = field(default_factory=dict)  # by the item that is overridden
    made: dict[int, tuple[Change, ...]] = field(default_factory=dict)  # by the item that overrides
    uses: dict[int, tuple[int, ...]] = field(default_factory=dict)  # turns at which an item came up again
    repeated: dict[int, int] = field(default_factory=dict)  # an item, and the later one that says the same
    _latest: dict[str, int] = field(default_factory=dict)  # by field or key
    _by_value: dict[str, int] = field(default_factory=dict)
    _by_text: dict[str, int] = field(default_factory=dict)
    _touching: dict[tuple[str, int], tuple[Change, ...]] = field(default_factory=dict)  # by message and by term
    _templates: dict[str, int] = field(default_factory=dict)

    def onward(self, change: Change) -> list[int]:
        """The item that made `change` and, if that was overridden in turn, the last word on the matter."""
        last = change.new
        while following := [c for c in self.changed.get(last, ()) if change.kind == c.kind or c.kind != "amended"]:
            last = following[-1].new
        return list(dict.fromkeys([change.new, last]))

    def changes_near(self, at: int, text: str) -> list[Change]:
        """The changes that may bear on `text` from message `at`, oldest first."""
        if not self.changes:
            return []
        keys = [("message", at), ("message", at - 1), *(("term", term) for term in set(terms(text)))]
        return sorted({change for key in keys for change in self._touching.get(key, ())}, key=lambda c: (c.new, *c))

    def is_routine(self, item: Item) -> bool:
        """Sentences that differ only in their numbers are no news."""
        return self._templates.get(item.template, 0) > _ROUTINE_AFTER

    def is_replaced(self, item: Item) -> bool:
        """Whether surely nothing that made `item` a fact is left."""
        gone = [change.value for change in self.changed.get(item.number, ()) if change.is_sure]
        held = item.said.fields or item.said.values
        return bool(gone) and all(any(old in value.text for old in gone) for value in held)

    def extended(self, history: History, end: int, policy: Policy, names: dict[int, str]) -> "Ledger":
        copies = {name: getattr(self, name).copy() for name in self.__slots__ if name != "end"}
        ledger = replace(self, end=end, **copies)
        for at in history.read_between(self.end, end):
            said = statements(history, at, policy)
            if history.messages[at].opens_turn:
                name = names.get(at, ledger.segments[-1].name if ledger.segments else "")
                if segment := next_segment(history, at, said, ledger.segments, name, detect=policy.scenes.detect):
                    ledger.segments.append(segment)
            for statement in said:
                if statement.kind != "chatter":
                    ledger._add(statement, history, at, policy)
        return ledger

    def _add(self, said: Statement, history: History, at: int, policy: Policy) -> None:
        scene = self.segments[-1].scene if self.segments else 0
        speaker, turn = history.messages[at].role, history.turns[at]
        template = _DIGITS.sub("", said.text) if said.values else ""
        item = Item(
            len(self.items),
            said,
            speaker,
            sender_of(history.messages[at], said.start),
            at,
            turn,
            scene,
            said.importance,
            said.pinned,
            template,
        )
        twin = self._by_text.get(said.text)
        if twin is not None and (self.items[twin].speaker, self.items[twin].sender) == (speaker, item.sender):
            self.repeated[twin] = item.number
            self.uses[item.number] = (*self.uses.get(twin, ())[-3:], turn)
        elif template:
            self._templates[template] = self._templates.get(template, 0) + 1
        if said.own and policy.memory.corrections:
            item = self._override(item, changes_by(item, self.items, self.changed, self._latest, policy.memory))
        self.items.append(item)
        self._by_text[said.text] = item.number
        if said.own and "question" not in said.cues:
            self._latest.update((key, item.number) for key, _ in keys_of(item))
        for value in said.values:
            if value.kind in EXACT_KINDS or (len(value.text) > 2 and value.kind in ("amount", "number")):
                first = self._by_value.setdefault(normal(value.text), item.number)
                if self.items[first].turn != turn:
                    self.uses[first] = (*self.uses.get(first, ())[-3:], turn)

    def _override(self, item: Item, changes: Sequence[Change]) -> Item:
        """Record `changes`. The correcting item takes over the standing of what it corrects."""
        for change in changes:
            old = self.items[change.old]
            self.changes.append(change)
            self.changed[old.number] = (*self.changed.get(old.number, ()), change)
            self.made[item.number] = (*self.made.get(item.number, ()), change)
            for key in [("message", old.message), *(("term", term) for term in change.value_terms[-1:])]:
                self._touching[key] = (*self._touching.get(key, ())[-_MOST_TOUCHING:], change)
            pinned = item.pinned or (old.pinned and change.kind != "amended")
            item = structs.replace(item, importance=max(item.importance, old.importance), pinned=pinned)
        return item


def ledger_of(history: History, end: int, policy: Policy, timeline: Sequence[TimelineEntry] = ()) -> Ledger:
    names = {entry.message: entry.scene for entry in timeline if entry.scene and entry.message < end}
    key = (Ledger, policy.statement_settings, policy.memory.corrections, policy.scenes.detect)
    known = history.memo.furthest(key, end, _Memo(0, Ledger(), {}))
    if known.names != {at: name for at, name in names.items() if at < known.end}:
        known = _Memo(0, Ledger(), {})
    if known.end < end:
        known = _Memo(end, known.ledger.extended(history, end, policy, names), names)
    history.memo.put(key, known, slots=3)
    return known.ledger


@dataclass(frozen=True, slots=True)
class _Memo:
    end: int
    ledger: Ledger
    names: dict[int, str]  # the scene names that it was built with
