"""A scene's snapshot: the statements that mattered in it."""

from typing import NamedTuple

from ctxfold.policies.conversation.history import History
from ctxfold.policies.extraction.ledger import Ledger
from ctxfold.policies.memory.quoting import Quoter, joined
from ctxfold.policies.state.lines import Line
from ctxfold.policies.state.render import ordered

_MOST_ITEMS = 12
_NAME_CHARS = 60


class SceneSnapshot(NamedTuple):
    number: int
    name: str  # the client's name for the scene, or the words that opened it
    first_turn: int
    last_turn: int
    lines: tuple[Line, ...]


def scene_snapshots(history: History, ledger: Ledger) -> list[SceneSnapshot]:
    """One for each scene that the conversation has left at some point."""
    last_turns = {
        segment.scene: following.turn - 1
        for segment, following in zip(ledger.segments, ledger.segments[1:], strict=False)
    }
    by_scene: dict[int, list[int]] = {scene: [] for scene in last_turns}
    for item in ledger.items:
        by_scene.get(item.scene, []).append(item.number)
    snapshots = []
    for scene, last_turn in last_turns.items():
        opening = ledger.segments[scene]
        name = opening.name or " ".join(history.messages[opening.message].text[:_NAME_CHARS].split())
        snapshots.append(SceneSnapshot(scene, name, opening.turn, last_turn, _lines(history, ledger, by_scene[scene])))
    return snapshots


def snapshot_lines(history: History, ledger: Ledger, scene: int) -> tuple[Line, ...]:
    return _lines(history, ledger, [item.number for item in ledger.items if item.scene == scene])


def _lines(history: History, ledger: Ledger, numbers: list[int]) -> tuple[Line, ...]:
    fresh = (number for number in numbers if number not in ledger.repeated)
    best = sorted(fresh, key=lambda number: -ledger.items[number].importance)[:_MOST_ITEMS]
    quoter = Quoter(history, ledger)
    items = map(ledger.items.__getitem__, best)
    quoted = [
        line for item in items for line in quoter.quotation("scene", item.message, item.span, "a restored snapshot")
    ]
    return tuple(joined(ordered(quoted), history))
