"""The names in names.yaml, with those that a policy adds."""

import re
from fnmatch import translate
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, Literal

import yaml

from ctxfold.policies.settings.policy import Tools
from ctxfold.policies.text.json import printable

Listing = Literal[
    "instructions", "reports", "read_only", "printers", "interpreters", "launchers", "local_writers", "harmless"
]


@cache
def built_in() -> dict[str, Any]:
    names: dict[str, Any] = yaml.load((files(__package__) / "names.yaml").read_bytes(), yaml.CSafeLoader)
    return names


def is_listed(kind: Listing, name: str, tools: Tools | None = None) -> bool:
    """A tool of an MCP server goes by its last part too."""
    pattern = _pattern(kind, getattr(tools, kind, ()))
    return any(pattern.match(each[:200]) for each in (name, name.rpartition("__")[2]))


def argument(arguments: dict[str, Any], meaning: str) -> str | None:
    values = (arguments.get(name) for name in built_in()["arguments"][meaning])
    return next((printable(value) for value in values if isinstance(value, str)), None)


@lru_cache(maxsize=64)
def _pattern(kind: Listing, added: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, (*built_in()[kind], *added))), re.IGNORECASE)
