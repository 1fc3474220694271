"""Reading the entries of an eval file, JSON or YAML, each with the lines that it stands on."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ctxfold.files import StrictLoader, yaml_problem
from ctxfold.policies.settings.schema import SettingsError, nearest

MAX_BYTES = 200 << 20
MAX_YAML_BYTES = 5 << 20  # its parser is a thousand times slower
PHRASE_KEYS = ("must_contain", "must_not_contain", "answer_contains", "answer_excludes")

_MOST_YAML_VALUES = 2_000_000  # aliases can make a small file stand for billions
_TEXT_KEYS = frozenset({"id", "tags", "model", *PHRASE_KEYS, "system", "user", "assistant", "content", "tool_call_id"})
_STRING, _NULL = "tag:yaml.org,2002:str", "tag:yaml.org,2002:null"
_BETWEEN = re.compile(r"[\s\ufeff,]*")


class Entry(NamedTuple):
    data: Any
    line: int
    lines: dict[str, int]  # of its keys and messages, where they have their own


class _Loader(StrictLoader):
    """Gives only what JSON has: a date stays as it was typed, and an escaped surrogate pair is one character."""


def _text(_: _Loader, node: yaml.ScalarNode) -> str:
    return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


_Loader.add_constructor("tag:yaml.org,2002:timestamp", _text)
_Loader.add_constructor(_STRING, _text)


def read_entries(path: Path) -> list[Entry]:
    text = _read_text(path)
    is_json = path.suffix.lower() not in (".yaml", ".yml") and text.lstrip().startswith(("{", "["))
    try:
        if is_json or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
            return list(_json_entries(text, path))
        if len(text) > MAX_YAML_BYTES:
            raise SettingsError(f"{path}: YAML is limited to {MAX_YAML_BYTES >> 20} MB; use JSON Lines")
        return list(_yaml_entries(text))
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise SettingsError(f"{path}, line {line}: YAML takes a control character only as an escape") from None
    except yaml.YAMLError as error:
        raise yaml_problem(path, error) from None
    except RecursionError:
        raise SettingsError(f"{path}: nested too deeply") from None


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise SettingsError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MB")
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SettingsError(f"{path}, line {line}: this is not UTF-8; save the file as UTF-8") from None


def _json_entries(text: str, path: Path) -> Iterator[Entry]:
    """Objects one after another, on a line each or not, or in one array."""
    decoder, at, counted, line = json.JSONDecoder(object_pairs_hook=_unique), 0, 0, 1
    text = text.rstrip()
    if text.lstrip().startswith("[") and text.endswith("]"):
        text, at = text[:-1], text.index("[") + 1
    while (gap := _BETWEEN.match(text, at)) and (at := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, at), at
        try:
            data, at = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            place = f"column {error.colno}" if error.lineno == line else f"line {error.lineno}"
            is_remark = text.startswith(("#", "//", "/*", "```"), error.pos)
            cause = "it has no comments or Markdown fences" if is_remark else error.msg
            raise SettingsError(f"{path}, line {line}: not valid JSON: {cause} ({place})") from None
        except ValueError as error:
            raise SettingsError(f"{path}, line {line}: {error}") from None
        yield Entry(data, line, {})


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for key, value in pairs:
        if key in data:
            raise ValueError(f"the key {key!r} is given twice")
        data[key] = value
    return data


def _yaml_entries(text: str) -> Iterator[Entry]:
    loader = _Loader("")
    for document in yaml.compose_all(text, _Loader):
        if _size(document, {}) > _MOST_YAML_VALUES:
            raise _problem(document, f"with its aliases it holds more than {_MOST_YAML_VALUES:,} values")
        for node in _case_nodes(document):
            lines = _prepare(node)
            yield Entry(loader.construct_object(node, deep=True), _line(node), lines)


def _case_nodes(document: yaml.Node) -> list[yaml.Node]:
    """A document is a list of cases, one case, or `cases` beside `shared`, which only holds anchors."""
    entries = _entries(document)
    if not any(key.value == "cases" for key, _ in entries):
        return [] if document.tag == _NULL else _flattened(document)
    for key, _ in entries:
        if key.value not in ("cases", "shared"):
            raise _problem(key, f"unknown key {key.value!r}; {nearest(key.value, ('cases', 'shared'))}")
    return [node for key, value in entries if key.value == "cases" for node in _flattened(value)]


def _prepare(case: yaml.Node) -> dict[str, int]:
    """Splices lists into `messages` and keeps texts as typed. Gives the line of each key and message."""
    lines = {}
    _keep_as_typed(case)
    for key, value in _entries(case):
        lines[key.value] = _line(key)
        if key.value == "messages" and isinstance(value, yaml.SequenceNode):
            value.value = _flattened(value)
            for position, message in enumerate(value.value):
                _keep_as_typed(message)
                lines[f"messages[{position}]"] = _line(message)
    return lines


def _keep_as_typed(mapping: yaml.Node) -> None:
    """YAML would read 18:00 as 1080, 0123 as 83 and "no" as false."""
    for key, value in _entries(mapping):
        for node in _flattened(value) if key.value in _TEXT_KEYS else ():
            if isinstance(node, yaml.ScalarNode) and node.tag != _NULL:
                node.tag = _STRING


def _entries(node: yaml.Node) -> list[tuple[yaml.Node, yaml.Node]]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return [(key, value) for key, value in pairs if isinstance(key, yaml.ScalarNode)]


def _flattened(node: yaml.Node) -> list[yaml.Node]:
    return [leaf for item in node.value for leaf in _flattened(item)] if isinstance(node, yaml.SequenceNode) else [node]


def _size(node: yaml.Node, known: dict[int, int]) -> int:
    if isinstance(node, yaml.ScalarNode):
        return 1 + len(node.value) // 100
    if id(node) not in known:
        children = (
            [child for pair in node.value for child in pair] if isinstance(node, yaml.MappingNode) else node.value
        )
        known[id(node)] = 1 + sum(_size(child, known) for child in children)
    return known[id(node)]


def _line(node: yaml.Node) -> int:
    return node.start_mark.line + 1


def _problem(node: yaml.Node, cause: str) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=cause, problem_mark=node.start_mark)
