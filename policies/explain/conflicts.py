"""Where the user's words are newer than the application's state, and disagree with it."""

from typing import Any

import msgspec
from msgspec import Struct

from ctxfold.policies.extraction.items import Item
from ctxfold.policies.extraction.ledger import Ledger
from ctxfold.policies.planning.business import shown_state
from ctxfold.policies.state.extras import Extras
from ctxfold.policies.state.state import State
from ctxfold.policies.text.lexicon import has_cue
from ctxfold.policies.text.matching import holds


class Conflict(Struct, frozen=True):
    state: str
    state_turn: int
    said: str
    turn: int
    message: int
    reason: str


def conflicts(ledger: Ledger, state: State, extras: Extras) -> list[Conflict]:
    shown = shown_state(state)
    if shown is None or extras.business is None:
        return []
    values = msgspec.json.decode(extras.business.text)
    # State that came with a request was set before the application could act on that request's message.
    first_turn = shown.turn + (extras.business.turn is not None)
    return [
        Conflict(shown.text, shown.turn, item.said.text, item.turn, item.message, reason)
        for item in ledger.items
        if item.turn >= first_turn and item.said.own and "question" not in item.said.cues
        if values and (reason := _disagreement(item, ledger, shown.text, values))
    ]


def _is_called_off(value: object, key: str = "") -> bool:
    """`"status": "cancelled"` and `"cancelled": true` say so. `"cancelled": false` does not."""
    if isinstance(value, dict):
        return any(_is_called_off(inner, name) for name, inner in value.items())
    words = value if isinstance(value, str) else key if value is True else ""
    return has_cue("called_off", words.replace("_", " "))


def _disagreement(item: Item, ledger: Ledger, text: str, values: dict[str, Any]) -> str:
    if "withdrawal" in item.said.cues and not _is_called_off(values):
        return "the user withdrew a request, and the state has not changed since"
    for change in ledger.changes:
        is_own = change.new == item.number and change.kind == "replaced"
        if is_own and holds(text, change.value) and not holds(text, change.replacement):
            return f"the user replaced {change.value} with {change.replacement}"
    for field in item.said.fields:
        held = values.get(field.kind)
        if isinstance(held, str | int | float) and not holds(item.said.text, str(held)) and not holds(text, field.text):
            return f"the user gave another {field.kind}"
    return ""
