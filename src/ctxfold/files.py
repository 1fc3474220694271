"""Reading the YAML files that people write."""

import os
import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml
from msgspec.structs import replace

from ctxfold.models import anchored, load_model
from ctxfold.policies.settings.policy import Policy, build_policy
from ctxfold.policies.settings.schema import SettingsError
from ctxfold.policies.text.tokens import counter

MAX_FILE_BYTES = 1 << 20
_MAX_VALUES = 100_000  # aliases can make a small file stand for billions
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^{}]*))?\}")

_HINTS = {
    r"'\t'": "indent with spaces, not tabs",
    "mapping values": "check the indentation, and that an ordinary space follows the colon, here and on the line above",
}


class StrictLoader(yaml.SafeLoader):
    """Refuses a key that is given twice, where YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, KeyError, AttributeError):  # PyYAML lets these out for 2027-13-45, !!bool x and the like
            problem = "the value is not the date or number that it looks like; put it in quotes"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None


def yaml_problem(path: Path, error: yaml.YAMLError) -> SettingsError:
    """Names the line but does not quote it, since it may hold a key."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        hint = next((f"; {hint}" for sign, hint in _HINTS.items() if sign in str(error.problem)), "")
        return SettingsError(f"{path}, line {error.problem_mark.line + 1}: {error.problem}{hint}")
    return SettingsError(f"{path}: {str(error).splitlines()[0]}; save the file as UTF-8")


def read_settings(path: Path) -> dict[str, Any]:
    """The file's mapping, with each ${VARIABLE} or ${VARIABLE:-default} filled in."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SettingsError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MB")
        data = yaml.load(path.read_bytes(), StrictLoader)
        if not data:  # a failed deployment leaves such a file, and the defaults would send prompts elsewhere
            raise SettingsError(f"{path}: holds no keys")
        if not isinstance(data, dict):
            raise SettingsError(f"{path}: expected keys and values, as in 'key: value'")
        filled: dict[str, Any] = _filled(data, f"{path}: ", [_MAX_VALUES])
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except yaml.YAMLError as error:
        raise yaml_problem(path, error) from None
    except RecursionError:
        raise SettingsError(f"{path}: nested too deeply") from None
    return filled


def read_policy(path: Path, name: str) -> Policy:
    return loaded_policy({"name": name, **read_settings(path)}, str(path), path.parent)


def loaded_policy(keys: dict[str, Any], source: str, folder: Path = Path()) -> Policy:
    """With its token encoding loaded, which may mean a download, and its embedding model if that is on disk."""
    policy = build_policy(keys, source)
    if policy.recall.model is not None:
        policy = replace(policy, recall=replace(policy.recall, model=(model := anchored(policy.recall.model, folder))))
        try:
            load_model(model)
        except SettingsError as error:
            raise SettingsError(f"{source}: {error}") from None
    try:
        counter(policy.budget.encoding)
    except (ValueError, OSError) as error:
        raise SettingsError(f"{source}: budget.encoding: {str(error).splitlines()[0]}") from None
    return policy


def _filled(value: object, place: str, allowance: list[int]) -> Any:
    allowance[0] -= 1
    if allowance[0] < 0:
        raise SettingsError(f"{place.partition(': ')[0]}: holds more than {_MAX_VALUES} values")
    if isinstance(value, dict):
        return {key: _filled(item, f"{place}{key}.", allowance) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, place, allowance) for item in value]

    def variable(found: re.Match[str]) -> str:
        text = os.environ.get(found[1], "").strip() or found[2]
        if text is None:
            raise SettingsError(f"{place.rstrip('.')}: the environment variable {found[1]} is not set")
        return text

    # ${VARIABLE:-} makes a key optional.
    return _VARIABLE.sub(variable, value) or None if value and isinstance(value, str) else value
