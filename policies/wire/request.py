"""A request body, split into its messages and the bytes around them without reading the messages."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Raw

from policies.tokens import counter
from policies.wire.message import INSTRUCTION_ROLES, Message, read_message
from policies.wire.values import BadRequest, dump, parse, printable, too_deep

OWN_FIELD = "ctxfold"
REPLY_TOKENS = 3
MAX_MESSAGES = 200_000

_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")
_GAP = re.compile(rb"\s*,\s*")
_CACHED_BYTES = 256 * 1024
_MOST_OUTPUT_TOKENS = 100_000_000


class _Messages(msgspec.Struct):
    messages: list[Raw]


class _Role(msgspec.Struct):
    role: Any = None


_split = msgspec.json.Decoder(_Messages).decode
_read_role = msgspec.json.Decoder(_Role).decode


class Envelope(NamedTuple):
    """A body is `head`, its messages with a gap between each two, and `tail`."""

    head: bytes
    gaps: tuple[bytes, ...]  # one entry when they are all alike
    tail: bytes

    def around(self, messages: Sequence[bytes | Raw]) -> bytes:
        if len(self.gaps) == 1:
            return b"".join((self.head, self.gaps[0].join(messages), self.tail))
        spaced = [piece for pair in zip(messages, (*self.gaps, self.tail), strict=True) for piece in pair]
        return b"".join([self.head, *spaced])


@dataclass(slots=True)
class ChatRequest:
    body: bytes
    envelope: Envelope
    fields: dict[str, Any]  # all but the messages; shared between requests, so never changed
    system: list[bytes]  # the leading system and developer messages
    conversation: list[Raw]  # the rest
    fixed_is_long: bool  # instructions and tools are too large to be cached between requests
    _instructions: dict[str, list[Message]] = field(default_factory=dict)
    _fixed_tokens: dict[str, int] = field(default_factory=dict)

    @property
    def model(self) -> str:
        return printable(str(self.fields.get("model") or ""))

    @property
    def output_tokens(self) -> int:
        asked = self.fields.get("max_completion_tokens") or self.fields.get("max_tokens")
        return min(max(asked, 0), _MOST_OUTPUT_TOKENS) if isinstance(asked, int) else 0

    def offset(self, count: int) -> int:
        """Where in the body the first `count` messages of the conversation end; for none, where it starts."""
        head, gaps, tail = self.envelope
        others: Sequence[bytes | Raw] = self.conversation[count:] if count else self.system
        between = gaps[len(gaps) - len(others) :] if count else gaps[: len(others)]
        size = sum(map(len, others)) + (sum(map(len, between)) if len(gaps) > 1 else len(gaps[0]) * len(others))
        return len(self.body) - len(tail) - size if count else len(head) + size

    def instructions(self, encoding: str) -> list[Message]:
        if encoding not in self._instructions:
            self._instructions[encoding] = [_for_size(_instruction, raw)(raw, encoding) for raw in self.system]
        return self._instructions[encoding]

    def fixed_tokens(self, encoding: str) -> int:
        """What no fold can shrink: instructions, tools and the reply's schema."""
        if encoding not in self._fixed_tokens:
            around = self.envelope.head + self.envelope.tail
            tools = _for_size(_tool_tokens, around)(around, encoding)
            self._fixed_tokens[encoding] = REPLY_TOKENS + tools + sum(m.tokens for m in self.instructions(encoding))
        return self._fixed_tokens[encoding]

    def outgoing_envelope(self) -> Envelope:
        """The envelope for a changed list of messages, without ctxfold's own field."""
        head, gaps, tail = self.envelope
        if OWN_FIELD in self.fields:
            others = {key: value for key, value in self.fields.items() if key not in (OWN_FIELD, "messages")}
            head, tail = dump({**others, "messages": []})[:-2], b"]}"
        return Envelope(head, gaps[:1], tail)


def read_request(body: bytes) -> ChatRequest:
    raws, start, end = _locate(body)
    envelope = Envelope(body[:start], _gaps(body, raws, start, end), body[end:])
    around = envelope.head + envelope.tail
    leading = next((at for at, raw in enumerate(raws) if not _is_instruction(raw)), len(raws))
    system = list(map(bytes, raws[:leading]))
    is_long = len(around) + sum(map(len, system)) > _CACHED_BYTES
    return ChatRequest(body, envelope, _for_size(_fields, around)(around), system, raws[leading:], is_long)


def schemas_in(fields: dict[str, Any]) -> list[Any]:
    """The fields besides the messages that take up room in a prompt."""
    return [fields[key] for key in ("tools", "functions", "response_format") if fields.get(key)]


def _locate(body: bytes) -> tuple[list[Raw], int, int]:
    """The messages, and where in `body` they start and end."""
    readable = body
    try:
        try:
            raws = _split(body).messages
        except msgspec.DecodeError:
            # msgspec refuses a byte order mark and lone surrogates. Blank them in a copy of the same length.
            blanked = b"   " + body[3:] if body.startswith(codecs.BOM_UTF8) else body
            readable = _SURROGATE_ESCAPE.sub(rb"\\u00", blanked)
            raws = _split(readable).messages
    except RecursionError:
        raise too_deep() from None
    except msgspec.ValidationError as error:
        raise BadRequest(f"The body must be an object with a list of 'messages': {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadRequest(f"The body is not valid JSON: {error}") from None
    if not 0 < len(raws) <= MAX_MESSAGES:
        raise BadRequest(f"'messages' must hold between 1 and {MAX_MESSAGES} entries, not {len(raws)}.")
    base = _address(readable)
    start, end = _address(raws[0]) - base, _address(raws[-1]) - base + len(raws[-1])
    if readable is not body:
        raws = [Raw(memoryview(body)[(at := _address(raw) - base) : at + len(raw)]) for raw in raws]
    return raws, start, end


def _address(view: bytes | Raw) -> int:
    """A Raw is a view of the body, so the difference of their addresses is its offset."""
    address: int = np.frombuffer(view, np.uint8).__array_interface__["data"][0]
    return address


def _gaps(body: bytes, raws: list[Raw], start: int, end: int) -> tuple[bytes, ...]:
    gaps, at = [], start
    for raw in raws[:-1]:
        found = _GAP.match(body, at + len(raw))
        assert found  # the body is valid JSON
        gaps.append(found[0])
        at = found.end()
        if len(gaps) == 1 and _all_alike(body, raws, found[0], start, end):
            break
    return tuple(gaps) or (b",",)


def _all_alike(body: bytes, raws: list[Raw], gap: bytes, start: int, end: int) -> bool:
    if sum(map(len, raws)) + len(gap) * (len(raws) - 1) != end - start:
        return False
    return gap == b"," or body.startswith(gap.join(raws), start)


def _is_instruction(raw: Raw) -> bool:
    try:
        return _read_role(raw).role in INSTRUCTION_ROLES
    except (msgspec.DecodeError, UnicodeDecodeError):
        message = parse(bytes(raw))
        return isinstance(message, dict) and message.get("role") in INSTRUCTION_ROLES


def _for_size(cached: Any, data: bytes) -> Any:
    """Instructions and tools repeat on every request, so they are cached, unless they would fill the memory."""
    return cached if len(data) <= _CACHED_BYTES else cached.__wrapped__


@lru_cache(maxsize=32)
def _fields(around: bytes) -> Any:
    return parse(around)


@lru_cache(maxsize=32)
def _tool_tokens(around: bytes, encoding: str) -> int:
    schemas = schemas_in(_for_size(_fields, around)(around))
    return sum(counter(encoding)(dump(schema).decode()) for schema in schemas)


@lru_cache(maxsize=32)
def _instruction(raw: bytes, encoding: str) -> Message:
    return read_message(raw, counter(encoding))
