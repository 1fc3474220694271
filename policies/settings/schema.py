"""Turn parsed YAML or JSON into typed settings, with errors that say what to fix."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

T = TypeVar("T")

SECRET_PATTERN = r"^[!-~]+\Z"
NAME_PATTERN = r"^[\w.-]{1,64}\Z"

_WORDS = {
    f"`str` matching regex {SECRET_PATTERN!r}": "ASCII text without spaces",
    f"`str` matching regex {NAME_PATTERN!r}": "at most 64 letters, digits, dots, hyphens or underscores",
    "Object missing required field": "missing the key",
    "Expected": "expected",
    " | null": "",
    "`object`": "keys and values",
    "`array`": "a list",
    "`str`": "text",
    "`int`": "a whole number",
    "`float`": "a number",
    "`bool`": "true or false",
    "`null`": "nothing",
}


class SettingsError(ValueError):
    """A file or flag that a person has to correct."""


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Base of every section that people write by hand."""


def convert(data: object, kind: type[T], source: str) -> T:
    try:
        _check_spelling(data, inspect.type_info(kind), "")
        # Not strict: a ${VARIABLE} always gives a string, also where a number is due.
        return msgspec.convert(data, kind, strict=False)
    except SettingsError as error:
        raise SettingsError(f"{source}: {error}") from None
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        key = re.sub(r"^\.|`$", "", place)
        raise SettingsError(f"{source}: {key + ': ' if key else ''}{_plainly(problem)}") from None


def nearest(word: object, choices: Iterable[str]) -> str:
    """A hint naming the valid spelling closest to `word`."""
    options = list(choices)
    close = difflib.get_close_matches(unicodedata.normalize("NFKC", str(word)).lower(), options, n=1, cutoff=0.5)
    return f"did you mean {close[0]!r}?" if close else f"expected one of: {', '.join(options)}"


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`base` with `changes` on top: mappings merge, everything else is replaced."""
    result = dict(base)
    for key, value in changes.items():
        # A section whose lines are all commented out reads as null.
        both_mappings = isinstance(value, dict | None) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value or {}) if both_mappings else value
    return result


def _plainly(problem: str) -> str:
    for jargon, words in _WORDS.items():
        problem = problem.replace(jargon, words)
    return problem


def _check_spelling(data: object, kind: inspect.Type, path: str) -> None:
    if isinstance(kind, inspect.UnionType) and data is not None:
        for member in kind.types:
            _check_spelling(data, member, path)
    elif isinstance(kind, inspect.StructType) and isinstance(data, dict):
        fields = {field.encode_name: field.type for field in kind.fields}
        for key, value in data.items():
            place = f"{path}.{key}".lstrip(".")
            if key not in fields:
                raise SettingsError(f"unknown key {place!r}; {nearest(key, fields)}")
            _check_spelling(value, fields[key], place)
    elif isinstance(kind, inspect.DictType) and isinstance(data, dict):
        for key, value in data.items():
            _check_spelling(value, kind.value_type, f"{path}.{key}")
    elif isinstance(kind, inspect.CollectionType) and isinstance(data, list):
        for position, value in enumerate(data):
            _check_spelling(value, kind.item_type, f"{path}[{position}]")
    elif isinstance(kind, inspect.LiteralType) and data not in kind.values:
        raise SettingsError(f"{path}: bad value {data!r}; {nearest(data, map(str, kind.values))}")
