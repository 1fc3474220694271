"""Everything that was looked up for one request before it is planned."""

from dataclasses import dataclass
from typing import Literal

from policies.history import History
from policies.state import Extras
from storage.sessions import Session
from storage.states import Found, Keyer, Scope


@dataclass(slots=True)
class Position:
    """Where this process left a conversation. It saves reading the database when the next request follows on."""

    end: int
    epoch: int
    found: Found
    summarised: bool = False  # since the last fold
    next_node: bytes | None = None  # of the first request that went on from here, which keeps the label


@dataclass(slots=True)
class Situation:
    epoch: int
    kind: Literal["chat", "side"]
    scope: Scope  # for derived state; a side request has neither session nor user here
    received: History
    history: History  # with the messages that the session had stored
    found: Found
    extras: Extras
    state_key: Keyer
    leaf_key: Keyer
    session: Session | None = None
    summarised: bool = False
