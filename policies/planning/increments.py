"""Requests that only add to a history which the upstream holds."""

from msgspec.structs import replace

from ctxfold.policies.conversation.history import History
from ctxfold.policies.planning.business import state_line
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.extras import Extras
from ctxfold.policies.state.render import ordered, texts_around
from ctxfold.policies.state.state import Block, State
from ctxfold.policies.text.tokens import counter


def increment_state(history: History, policy: Policy, extras: Extras) -> State:
    """Nothing tells what the upstream's history holds, so each increment gets all that the application has set."""
    business = state_line(extras, policy, State(), 0)
    lines = [replace(business, set_at="", replaces=True)] if business else []
    lines += [*extras.facts, *extras.restored, *extras.profile]
    carriers = (at for at, message in enumerate(history.messages) if message.opens_turn or message.is_result)
    carrier = max(carriers, default=None)
    if carrier is None or not lines:
        return State()
    shown = ordered([replace(line, message=-1) for line in lines])
    tokens = sum(map(counter(history.encoding), texts_around("note", shown, carrier, 0)))
    return State(notes=(Block("note", carrier, shown, tokens, is_in_order=True),))
