"""Planning one request after another with state kept in memory, where the proxy keeps it in its database."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

from ctxfold.policies.caching import Lru
from ctxfold.policies.conversation.cache import HistoryCache
from ctxfold.policies.conversation.history import History
from ctxfold.policies.formats.request import Request
from ctxfold.policies.planning.arguments import Arguments
from ctxfold.policies.planning.plan import Plan, body_of, plan
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.extras import Extras
from ctxfold.policies.state.state import State

_CACHE_BYTES = 256 << 20
_STATE_BYTES = 256 << 20


@dataclass(frozen=True)
class Planned:
    """A plan with what it was made from."""

    arguments: Arguments
    previous: State
    extras: Extras
    plan: Plan

    @classmethod
    def of(cls, arguments: Arguments, previous: State, extras: Extras) -> Self:
        """Raises `MessageTooLong`."""
        request, history, policy = arguments
        return cls(arguments, previous, extras, plan(request, history, previous, policy, extras))

    @property
    def body(self) -> bytes:
        return body_of(self.arguments.request, self.arguments.history, self.plan)


class OfflinePlanner:
    def __init__(self) -> None:
        self._histories = HistoryCache[History](Lru(_CACHE_BYTES))
        self.states = Lru(_STATE_BYTES)

    def arguments(self, request: Request, policy: Policy) -> Arguments:
        empty = History.empty("", request.format, policy.budget.encoding)
        return Arguments(request, self._histories.read(empty, request.conversation), policy)

    def plan(self, arguments: Arguments, extras: Extras, scope: Hashable = None) -> Planned:
        """Conversations under different scopes share no state. Raises `MessageTooLong`."""
        history, owner = arguments.history, (scope, arguments.policy.fingerprint)
        stored = (self.states.get((owner, node)) for node in reversed(history.nodes))
        previous = next(filter(None, stored), State())
        planned = Planned.of(arguments, previous, extras)
        for node, state in planned.plan.states_to_store(history, previous):
            # Earlier blocks are shared with earlier states, so only the newest weighs.
            self.states.put((owner, node), state, 1000 + sum(16 * block.tokens for block in state.blocks[-1:]))
        return planned
