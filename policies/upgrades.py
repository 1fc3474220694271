"""Reading what older engines stored. Each change of `ENGINE_VERSION` adds the step from the version before it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ctxfold.policies.state.lines import Line
from ctxfold.policies.state.render import HEADINGS


class Upgrade(NamedTuple):
    policy: Callable[[dict[str, Any]], dict[str, Any]]
    line: Callable[[Line], Line]  # for a line that may enter a new prompt; the log's own are shown as they were sent
    headings: Mapping[str, str]  # as the older version wrote them


# By the version that each starts from.
UPGRADES: dict[int, Upgrade] = {}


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
