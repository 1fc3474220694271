"""All that a user has said and been told, across their conversations."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import NamedTuple

from ctxfold.policies.conversation.align import are_alike
from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.instructions import without_instructions
from ctxfold.policies.conversation.message import Message
from ctxfold.policies.conversation.passages import is_short
from ctxfold.policies.extraction.items import Item
from ctxfold.policies.extraction.ledger import Ledger, ledger_of
from ctxfold.policies.extraction.lifecycle import Scorer
from ctxfold.policies.extraction.statements import Statement
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.extras import Discard
from ctxfold.policies.text.lexicon import has_cue, scan
from ctxfold.policies.text.split import sentences

SOURCE_PREFIX = "profile:"

_SET_APART = re.compile(r'\n|[:：]\s|["“「](?=[^"”」]{20})')


class ProfileMessage(NamedTuple):
    """One message of one of the user's conversations."""

    key: bytes
    session: str
    role: str
    text: str
    at: float


class Retraction(NamedTuple):
    """A fact was erased from the message with this key. Its conversation still holds it, and must leave it out."""

    key: bytes
    discard: Discard


class _Lasting(NamedTuple):
    end: int
    items: int
    numbers: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Profile:
    """The entries, oldest first, form one history, so that the ledger and the index work on them unchanged."""

    history: History
    entries: tuple[ProfileMessage, ...] = ()
    retracted: dict[bytes, tuple[Discard, ...]] = field(default_factory=dict)
    positions: dict[bytes, int] = field(default_factory=dict)  # by key
    sessions: dict[str, tuple[int, ...]] = field(default_factory=dict)  # the positions of each conversation

    def extended(self, events: Sequence[ProfileMessage | Retraction]) -> "Profile":
        if not events:
            return self
        entries, retracted = [], dict(self.retracted)
        for event in events:
            if isinstance(event, Retraction):
                retracted[event.key] = (*retracted.get(event.key, ()), event.discard)
            elif event.text:  # or else it has been edited since
                entries.append(event)
                retracted.pop(event.key, None)  # the user has said it again
        history = self.history.reading(
            len(self.history), [self.history.format.text_message(entry.role, entry.text) for entry in entries]
        )
        placed = list(enumerate(entries, len(self.entries)))
        sessions = dict(self.sessions)
        for session, run in groupby(placed, lambda each: each[1].session):
            sessions[session] = (*sessions.get(session, ()), *(at for at, _ in run))
        positions = self.positions | {entry.key: at for at, entry in placed}
        return Profile(history, (*self.entries, *entries), retracted, positions, sessions)

    def replies_to(self, on_path: Collection[int]) -> Iterator[int]:
        """As the upstream gave them. The client may have changed one, or asked for another."""
        for label in {self.entries[at].session for at in on_path}:
            for asked, reply in pairwise(self.sessions[label]):
                if asked in on_path and self.entries[reply].role == "assistant":
                    yield reply

    def edited(self, on_path: Collection[int], newest: Message, session: str | None) -> list[int]:
        """The entries that `newest` takes the place of. `on_path` are those of the messages before it.

        Without a session id, or at its start, another conversation may just have begun alike. So the words must agree.
        """
        parent = max(on_path, default=-1)
        label = session or (self.entries[parent].session if on_path else "")
        own = self.sessions.get(label, ())
        after = list(own[bisect_right(own, parent) :])
        if not after or (first := self.entries[after[0]]).role != "user" or first.text.endswith(newest.text[:1000]):
            return []
        return after if (session and on_path) or are_alike(first.text, newest.text) else []

    def source(self, at: int) -> str:
        return SOURCE_PREFIX + self.entries[at].key.hex()

    def ledger(self, policy: Policy) -> Ledger:
        return ledger_of(self.history, len(self.history), policy)

    def expired(self, policy: Policy, now: float) -> int:
        """How many entries are too old to be used."""
        days = policy.profile.expire_days
        return bisect_left(self.entries, now - days * 86400, key=lambda entry: entry.at) if days else 0

    def read_entries(self, policy: Policy) -> int:
        """How many entries `facts` has been through."""
        return self._lasting(policy).end

    def facts(self, policy: Policy, now: float) -> list[Item]:
        """The lasting statements that still hold. One that corrects a lasting statement lasts too."""
        ledger, first = self.ledger(policy), self.expired(policy, now)
        known = self._lasting(policy)
        fresh = (item for item in ledger.items[known.items :] if lasts(item.said, self.history.messages[item.message]))
        known = _Lasting(len(self.history), len(ledger.items), (*known.numbers, *(item.number for item in fresh)))
        self.history.memo.put((_Lasting, policy.fingerprint), known)
        lasting = set(known.numbers)
        for change in ledger.changes:
            new = ledger.items[change.new]
            if change.old in lasting and _is_own_words(new.said, self.history.messages[new.message]):
                lasting.add(change.new)
        scorer = Scorer(ledger, policy, self.history.turn, set())
        return [
            item
            for item in map(ledger.items.__getitem__, sorted(lasting))
            if item.message >= first and not ledger.is_replaced(item) and scorer.steps(item)[-1].state != "discarded"
        ]

    def _lasting(self, policy: Policy) -> _Lasting:
        return self.history.memo.furthest((_Lasting, policy.fingerprint), len(self.history), _Lasting(0, 0, ()))


def lasts(statement: Statement, message: Message) -> bool:
    """Whether it is the user's own identity, preference, rule or decision."""
    is_decision = "decision" in statement.cues and "question" not in statement.cues
    return statement.own and (statement.lasting or is_decision) and _is_own_words(statement, message)


def _is_own_words(statement: Statement, message: Message) -> bool:
    """A long message may be a pasted page. So may an order that stands apart from the message's question."""
    text = message.text[slice(*without_instructions(message))].strip()
    if not is_short(message) or has_cue("about_a_text", text):
        return False
    blocks = _SET_APART.split(text)
    is_about_self = "first_person" in statement.cues and statement.cues.isdisjoint({"standing", "rule", "directive"})
    return is_about_self or len(blocks) == 1 or not any(map(_is_only_asking, blocks))


def _is_only_asking(block: str) -> bool:
    said = [scan(block[start:end]).cues for start, end in sentences(block)]
    asks = any(cues & {"question", "request"} for cues in said)
    return asks and not any(cues & {"identity", "preference", "standing", "rule", "health"} for cues in said)
