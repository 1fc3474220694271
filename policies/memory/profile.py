"""A user's other conversations: their lasting facts, and recall over the rest."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from policies.history import History
from policies.memory.gate import Gate
from policies.memory.index import MESSAGE, index_of
from policies.memory.items import Item
from policies.memory.ledger import ledger_of
from policies.memory.lifecycle import Assessor
from policies.memory.quoting import Quoter, day, holds, is_discarded
from policies.memory.recall import Search, Shown, quote_passages, ranked
from policies.memory.statements import EXACT_KINDS
from policies.policy import Policy
from policies.state import Discard, Line, State
from policies.text.split import sentences
from policies.wire.message import said

SOURCE_PREFIX = "profile:"

_HUNCH_TOKENS = 300
_RELEVANT = 0.45  # of the best passage's score


class Remembered(NamedTuple):
    """One message of one of the user's conversations."""

    key: bytes
    session: str
    role: str
    text: str
    at: float


@dataclass(frozen=True, slots=True)
class Archive:
    """Everything a user has said and been told, oldest first, as one history for the ledger and the index."""

    history: History
    entries: tuple[Remembered, ...] = ()

    def extended(self, entries: Sequence[Remembered]) -> "Archive":
        raws = [said(entry.role, entry.text) for entry in entries]
        return Archive(self.history.reading(len(self.history), raws), (*self.entries, *entries)) if raws else self

    def source(self, at: int) -> str:
        return SOURCE_PREFIX + self.entries[at].key.hex()

    def expired(self, policy: Policy, now: float) -> int:
        """How many entries are too old to be used."""
        days = policy.profile.expire_days
        return bisect_left(self.entries, now - days * 86400, key=lambda entry: entry.at) if days else 0

    def facts(self, policy: Policy, now: float) -> list[Item]:
        """Identity, preferences, standing rules and decisions that still hold."""
        ledger = ledger_of(self.history, len(self.history), policy)
        assessor, first = Assessor(ledger, policy, self.history.turn, set()), self.expired(policy, now)
        lasting = (item for item in ledger.items if item.message >= first and _lasts(item, ledger.corrected(item)))
        return [
            item for item in lasting if assessor.steps(item)[-1].state != "discarded" and not ledger.is_replaced(item)
        ]


def profile_lines(
    archive: Archive, own: frozenset[int], history: History, previous: State, policy: Policy, now: float, room: int
) -> tuple[Line, ...]:
    """What the newest user message of `history` should be told. `own` are the entries of this same conversation."""
    first = archive.expired(policy, now)
    if len(own) >= len(archive.entries) or first == len(archive.entries):
        return ()
    newest = history.opening_of(history.turn)
    index = index_of(archive.history, len(archive.history))
    if not len(index):
        return ()
    usable = (index.table[MESSAGE] >= first) & ~np.isin(index.table[MESSAGE], list(own))
    search = Search(index, history.messages[newest].text, policy.recall, usable=usable)
    gate = Gate(search, history.messages[max(0, newest - 4) : newest])
    quoter = Quoter(archive.history, ledger_of(archive.history, len(archive.history), policy))
    # A retry plans its note anew, so the newest message's own note does not count as shown.
    earlier = [block for block in previous.blocks if block.kind == "memory" or block.message != newest]
    shown = {line.text for block in earlier for line in block.lines}
    scores = search.scores()

    relevance = np.zeros(len(archive.entries))
    np.maximum.at(relevance, index.table[MESSAGE], scores)
    asked = set(search.terms)
    candidates = []
    for item in archive.facts(policy, now):
        is_relevant = relevance[item.message] > _RELEVANT or asked.intersection(item.said.terms)
        if item.message not in own and item.said.text not in shown and (item.importance >= 70 or is_relevant):
            is_rule = item.pinned and item.said.kind == "rule"
            candidates.append((is_rule, round(relevance[item.message] + item.importance / 200, 6), item.number, item))
    # Past the opening turn, only a standing rule comes without being relevant.
    wanted = [
        c for c in sorted(candidates, reverse=True) if c[0] or history.turn == 1 or asked.intersection(c[3].said.terms)
    ]
    lines = [
        replace(quoter.item("profile", item, "a lasting fact", item.importance), state="active")
        for *_, item in wanted[: policy.profile.facts_per_turn]
    ]
    if "retrieve" in policy.strategies:
        tokens = room if gate.is_urgent else min(room, _HUNCH_TOKENS) if gate.hunch else 0
        # Lasting facts come only by the route above, which keeps to its limit and leaves out what was replaced.
        covered = {item.message for item in quoter.ledger.items if _is_whole_fact(item, archive)}
        hidden = Shown(
            shown, elsewhere=own | covered if not gate.is_urgent else own | {line.message for line in lines} & covered
        )
        lines += quote_passages(
            index, ranked(index, scores), quoter, tokens, hidden, "profile", "matches the newest message"
        )
    lines.sort(key=lambda line: (line.message, line.start))
    return tuple(_dated(line, archive) for line in lines)


def lapsed_sources(archive: Archive, previous: State, policy: Policy, now: float) -> tuple[str, ...]:
    """Profile lines in the prompt that have expired since they were added."""
    expired = {archive.source(at) for at in range(archive.expired(policy, now))}
    return tuple(sorted({line.source for block in previous.blocks for line in block.lines} & expired))


def discard_of(item: Item, replacement: str = "") -> Discard:
    """The item with the values that identify it, so that echoes of them go too, unless `replacement` keeps them."""
    said = item.said
    values = [
        value.text for value in (*said.fields, *(v for v in said.values if v.kind in EXACT_KINDS or len(v.text) > 3))
    ]
    return Discard(item.id, said.text, tuple(dict.fromkeys(value for value in values if not holds(replacement, value))))


def scrubbed(text: str, discard: Discard) -> str:
    """`text` without the sentences that state or echo `discard`."""
    for start, end in reversed(list(sentences(text))) if is_discarded(text, [discard]) else ():
        if is_discarded(text[start:end], [discard]):
            text = text[:start] + text[end:]
    return text.strip()


def _lasts(item: Item, corrects: Sequence[Item]) -> bool:
    return item.said.own and any(one.said.lasting or "decision" in one.said.cues for one in (item, *corrects))


def _is_whole_fact(item: Item, archive: Archive) -> bool:
    return item.said.lasting and len(item.said.text) + 20 > len(archive.entries[item.message].text)


def _dated(line: Line, archive: Archive) -> Line:
    """Turn numbers mean nothing outside their conversation."""
    remark = day(archive.entries[line.message].at) + (", changed later" if "turn " in line.remark else "")
    return replace(line, turn=0, message=-1, remark=remark, source=archive.source(line.message))
