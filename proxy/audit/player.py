"""Running traffic through a policy offline, and adding up what it would cost."""

from collections.abc import Hashable, Iterator

from policies.history import History
from policies.state import Extras, State
from policies.wire.request import ChatRequest
from policies.wire.values import dump
from proxy.audit.logged import Arguments
from proxy.audit.replay import Replayed, planned
from proxy.lru import Lru

_MOST_STATES = 200_000


class Player:
    """Carries state from one request to the next as the proxy does: each takes the deepest state on its own path."""

    def __init__(self) -> None:
        self._states = Lru(_MOST_STATES)

    def play(self, arguments: Arguments, extras: Extras, scope: Hashable = None) -> Replayed:
        """Raises `MessageTooLong`."""
        nodes, owner = arguments.history.nodes, (scope, arguments.policy.fingerprint)
        stored = (self._states.get((owner, node)) for node in reversed(nodes))
        played = planned(arguments, next(filter(None, stored), State()), extras)
        for node, state in zip(reversed(nodes), (played.plan.state, played.plan.shared), strict=False):
            if state:
                self._states.put((owner, node), state)
        return played


def cache_pieces(request: ChatRequest, history: History, state: State) -> Iterator[Hashable]:
    """A prompt as a provider's cache tells it from others."""
    yield history.root, request.model, dump(request.fields.get("tools")), *request.system
    added: dict[int, tuple[str, ...]] = {}
    for block in state.blocks:
        added[block.message] = (*added.get(block.message, ()), block.text)
    for at in state.positions(history):
        yield history.messages[at].digest, added.get(at)
