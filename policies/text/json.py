"""JSON as clients and servers really send it."""

import json
import re
from collections.abc import Callable
from typing import Any

import msgspec

from ctxfold.policies.text.scanning import has_more_values

MAX_DEPTH = 128
# Parsed, a value takes up to fifty times its bytes. This many may be in one message, or around the messages.
MAX_VALUES = 200_000

_UNPACKED_CHARS = 1 << 20
_ESCAPES = re.compile(r"\\?((?:\\u(?!00[0-9])[0-9a-fA-F]{4})+)")


class BadRequest(ValueError):
    """A body that is not a chat request. The message names the cause."""


class TooLarge(BadRequest):
    pass


def parse(raw: bytes, most_values: int = MAX_VALUES) -> Any:
    if has_more_values(raw, most_values):
        raise TooLarge(f"A message, or the fields besides the messages, may hold at most {most_values:,} JSON values.")
    try:
        try:
            value = msgspec.json.decode(raw)
        except ValueError:
            # The standard parser is slower, but accepts the lone surrogates of clients that cut an emoji in two.
            value = json.loads(raw.decode("utf-8-sig"))
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        raise BadRequest(f"The body is not valid JSON: {error}") from None
    if raw.count(b"[") + raw.count(b"{") > MAX_DEPTH:
        _check_depth(value)
    return value


def dump(value: object, *, sort_keys: bool = False, default: Callable[[object], object] | None = None) -> bytes:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys, default=default)
    return text.encode(errors="backslashreplace")


def printable(text: str) -> str:
    """`text` without lone surrogates, which no tokenizer or database takes."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def too_deep() -> BadRequest:
    return BadRequest(f"The body nests deeper than the limit of {MAX_DEPTH} levels.")


def _check_depth(value: object) -> None:
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item.values() if isinstance(item, dict) else item for item in level if type(item) in (dict, list)]
        if not containers:
            return
        level = [child for container in containers for child in container]
    raise too_deep()


def read_object(data: bytes) -> dict[str, Any]:
    """The JSON object in `data`, or an empty one: the client gets the bytes whatever they are."""
    try:
        value = parse(data, 10 * MAX_VALUES)  # a reply may hold each token's probabilities
    except BadRequest:
        return {}
    return value if isinstance(value, dict) else {}


def count_in(value: object) -> int | None:
    """`value`, if it is a number that a count of tokens could be."""
    return value if type(value) is int and 0 <= value < 2**31 else None


def unpacked(text: str) -> str:
    """JSON without its quotes and escapes, JSON within its strings too. Any other text stays as it is."""
    if text.lstrip()[:1] not in ("{", "[", '"') or len(text) > _UNPACKED_CHARS:
        return text
    try:
        return printable(plain_text(parse(text.encode())))
    except (BadRequest, RecursionError):
        return text


def plain_text(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {plain_text(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(plain_text, value)) + "]"
    return unpacked(printable(value)) if isinstance(value, str) else json.dumps(value)


def unescaped(text: str) -> str:
    """With the characters beyond ASCII that JSON wrote as escapes. All else stays as it is."""
    return _ESCAPES.sub(lambda found: printable(json.loads(f'"{found[1]}"')), text) if "\\u" in text else text
