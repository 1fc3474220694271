"""Lines that the application sets: business state and facts."""

import msgspec
from msgspec.structs import replace

from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.extras import Business, Extras
from ctxfold.policies.state.lines import Line
from ctxfold.policies.state.state import State

STATE_SOURCE = "state"


def state_line(extras: Extras, policy: Policy, previous: State, turn: int) -> Line | None:
    """The business state as it should be shown. It keeps its turn for as long as it stays the same."""
    shown = shown_state(previous)
    if extras.business is None and not policy.state.required and shown is None:
        return None
    business = extras.business or Business("{}", 0)
    values = msgspec.json.decode(business.text)
    unknown = {name: "unknown" for name in policy.state.required if values.get(name) is None}
    text = msgspec.json.encode({**values, **unknown}, order="sorted").decode()
    if shown and shown.text == text:
        return shown
    set_at = turn if business.turn is None else min(business.turn, turn)
    line = Line(
        "state", text, "application", set_at, reason="business state", source=STATE_SOURCE, replaces=bool(shown)
    )
    return replace(
        line, set_at="this turn" if business.turn is None else "after this turn" if set_at else "before turn 1"
    )


def shown_state(state: State) -> Line | None:
    lines = (line for block in reversed(state.blocks) for line in block.lines[:1] if line.source == STATE_SOURCE)
    return next(lines, None)
