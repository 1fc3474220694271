"""Reading what older engines stored. Each change of `ENGINE_VERSION` adds the step from the version before it."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from ctxfold.policies.state.lines import GAP, Line
from ctxfold.policies.state.render import HEADINGS


class Upgrade(NamedTuple):
    policy: Callable[[dict[str, Any]], dict[str, Any]]
    line: Callable[[Line], Line]  # for a line that may enter a new prompt; the log's own are shown as they were sent
    headings: Mapping[str, str]  # as the older version wrote them


def _without_verdicts(line: Line) -> Line:
    """Engine 1 blanked values that it took to be replaced, said so in the remark, and marked no excerpt."""
    date = re.match(r"\d{4}-\d\d-\d\d", line.remark)
    text = line.text.replace("[replaced]", GAP.strip())
    return replace(line, text=text, remark="", date=date[0] if date else "", is_excerpt=True)


# By the version that each starts from.
UPGRADES = {
    1: Upgrade(
        policy=dict,  # two keys went, and none changed
        line=_without_verdicts,
        headings={
            "state": "Application state; it outranks earlier turns",
            "rule": "The user's standing instructions and preferences",
            "profile": "From the user's other conversations",
            "summary": "Summary",
            "goal": "Summary: goal",
            "done": "Summary: done",
            "open": "Summary: open",
            "detail": "Summary: hard facts",
            "fact": "Facts, newest last",
            "calls": "Tool calls made",
            "files": "Files as last seen",
            "scene": "The earlier topic",
            "recall": "Recalled",
        },
    ),
    2: Upgrade(policy=dict, line=replace, headings=HEADINGS),
    3: Upgrade(policy=dict, line=replace, headings=HEADINGS),
}


def upgraded_policy(keys: dict[str, Any], engine: int) -> dict[str, Any]:
    for upgrade in _since(engine):
        keys = upgrade.policy(keys)
    return keys


def upgraded_lines(lines: tuple[Line, ...], engine: int) -> tuple[Line, ...]:
    for upgrade in _since(engine):
        lines = tuple(map(upgrade.line, lines))
    return lines


def heading(layer: str, engine: int) -> str:
    """The heading that `engine` wrote above the lines of `layer`."""
    return (UPGRADES[engine].headings if engine in UPGRADES else HEADINGS).get(layer, layer)


def _since(engine: int) -> list[Upgrade]:
    return [upgrade for version, upgrade in sorted(UPGRADES.items()) if version >= engine]
