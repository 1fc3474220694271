"""All that a user has said and been told, across their conversations."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.message import Message
from ctxfold.policies.conversation.passages import is_short
from ctxfold.policies.extraction.items import Item
from ctxfold.policies.extraction.ledger import Ledger, ledger_of
from ctxfold.policies.extraction.lifecycle import Scorer
from ctxfold.policies.extraction.statements import Statement
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.extras import Discard

SOURCE_PREFIX = "profile:"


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


@dataclass(frozen=True, slots=True)
class Profile:
    """The entries, oldest first, form one history, so that the ledger and the index work on them unchanged."""

    history: History
    entries: tuple[ProfileMessage, ...] = ()
    retracted: dict[bytes, tuple[Discard, ...]] = field(default_factory=dict)

    def extended(self, events: Sequence[ProfileMessage | Retraction]) -> "Profile":
        if not events:
            return self
        entries, retracted = [], dict(self.retracted)
        for event in events:
            if isinstance(event, Retraction):
                retracted[event.key] = (*retracted.get(event.key, ()), event.discard)
            else:
                entries.append(event)
                retracted.pop(event.key, None)  # the user has said it again
        history = self.history.reading(
            len(self.history), [self.history.format.text_message(entry.role, entry.text) for entry in entries]
        )
        return Profile(history, (*self.entries, *entries), retracted)

    def source(self, at: int) -> str:
        return SOURCE_PREFIX + self.entries[at].key.hex()

    def ledger(self, policy: Policy) -> Ledger:
        return ledger_of(self.history, len(self.history), policy)

    def expired(self, policy: Policy, now: float) -> int:
        """How many entries are too old to be used."""
        days = policy.profile.expire_days
        return bisect_left(self.entries, now - days * 86400, key=lambda entry: entry.at) if days else 0

    def facts(self, policy: Policy, now: float) -> list[Item]:
        """The lasting statements that still hold. One that corrects a lasting statement lasts too."""
        ledger, first = self.ledger(policy), self.expired(policy, now)
        lasting = {item.number for item in ledger.items if lasts(item.said, self.history.messages[item.message])}
        for change in ledger.changes:
            if change.old in lasting and is_short(self.history.messages[ledger.items[change.new].message]):
                lasting.add(change.new)
        scorer = Scorer(ledger, policy, self.history.turn, set())
        return [
            item
            for item in map(ledger.items.__getitem__, sorted(lasting))
            if item.message >= first and not ledger.is_replaced(item) and scorer.steps(item)[-1].state != "discarded"
        ]


def lasts(statement: Statement, message: Message) -> bool:
    """Whether it is the user's own identity, preference, rule or decision. A long message may be a pasted page."""
    is_decision = "decision" in statement.cues and "question" not in statement.cues
    return is_short(message) and statement.own and (statement.lasting or is_decision)
