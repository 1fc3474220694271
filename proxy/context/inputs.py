"""Everything that was looked up for one request before it is planned."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.extras import Extras
from ctxfold.proxy.context.served import ServedHistory
from ctxfold.storage.sessions import Session
from ctxfold.storage.states import Found, Keyer, Scope


@dataclass(slots=True)
class Position:
    """Where this process left a conversation. It saves reading the database when the next request follows on."""

    end: int
    epoch: int
    state_key: Keyer
    found: Found
    summarised: bool = False  # since the last fold
    next_node: bytes | None = None  # of the first request that went on from here, which keeps the label


@dataclass(slots=True)
class PlanInputs:
    epoch: int
    kind: Literal["chat", "side"]
    scope: Scope  # for derived state; a side request has neither session nor user here
    received: ServedHistory
    history: ServedHistory  # with the messages that the session had stored
    found: Found
    extras: Extras
    state_key: Keyer
    leaf_key: Keyer
    session: Session | None = None
    summarised: bool = False
    may_edit: bool = True  # a history that branches off from an earlier one takes its place
    superseded: Sequence[bytes] = ()  # keys of the profile's entries that it does so for
    is_new_to_profile: bool = False  # the profile was read, and lacks the newest message

    @classmethod
    def of(cls, scope: Scope, policy: Policy, history: ServedHistory, extras: Extras, epoch: int) -> "PlanInputs":
        """Before anything stored is looked up."""
        # Without a session id, two people who open alike are told apart only by the state that they send inline.
        inline = extras.business.text.encode() if extras.business and not scope.session else b""
        keys = scope.keyer(policy.fingerprint + inline), scope.keyer(b"leaf")
        return cls(epoch, "chat", scope, history, history, Found(), extras, *keys)

    def keep_apart(self, purpose: bytes) -> None:
        self.state_key, self.leaf_key = self.state_key.within(purpose), self.leaf_key.within(purpose)

    def set_aside(self) -> None:
        """A side request shares nothing with the conversation whose ids it carries."""
        self.keep_apart(b"side")
        self.kind, self.scope, self.session = "side", Scope(self.scope.tenant, None, None), None
