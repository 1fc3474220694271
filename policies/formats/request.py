"""A request, whatever format it came in."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Protocol

from msgspec import Raw

from ctxfold.policies.conversation.message import Message, MessageFormat, read_abridged
from ctxfold.policies.formats.envelope import Envelope
from ctxfold.policies.formats.parts import objects_in, parts_of, text_in, type_of
from ctxfold.policies.text.json import dump, parse, printable
from ctxfold.policies.text.scanning import abridged
from ctxfold.policies.text.tokens import counter

OWN_FIELD = "ctxfold"
REPLY_TOKENS = 3

_CACHED_BYTES = 512 << 10
_HOSTED_TOOLS = ("web_", "file_search", "code_", "mcp", "image_generation", "advisor")
_MOST_OUTPUT_TOKENS = 100_000_000


class RequestFormat(MessageFormat, Protocol):
    """What a request needs of its format."""

    messages_key: str
    instructions_key: str  # of instructions that stand outside the messages
    schema_keys: tuple[str, ...]  # the other fields that take up room in a prompt
    output_limit_keys: tuple[str, ...]

    def entries(self, raw: bytes) -> list[Any]: ...


@dataclass(slots=True)
class Request:
    """A body whose messages have been found but not yet read."""

    format: RequestFormat
    body: bytes
    envelope: Envelope
    fields: dict[str, Any]  # all but the messages; shared between requests, so never changed
    system: list[bytes]  # the leading system and developer messages
    conversation: Sequence[bytes | Raw]  # the rest
    is_increment: bool = False  # the upstream holds the earlier messages
    is_compaction: bool = False  # it asks for a summary that will replace the history
    is_respelled: bool = False  # `envelope` and the messages mean what `body` does, but in other bytes
    entry_starts: Sequence[int] = ()  # where each message starts in the body's list, if some span several entries
    _instructions: dict[str, list[Message]] = field(default_factory=dict)
    _fixed_tokens: dict[str, int] = field(default_factory=dict)

    @property
    def model(self) -> str:
        return printable(str(self.fields.get("model") or ""))

    @property
    def fixed_is_long(self) -> bool:
        """Whether instructions and tools are too large to be cached between requests."""
        return len(self.envelope.head) + len(self.envelope.tail) + sum(map(len, self.system)) > _CACHED_BYTES

    @property
    def schemas(self) -> list[Any]:
        return _schemas(self.format, self.fields)

    @property
    def has_hosted_tools(self) -> bool:
        """Whether the upstream may add text of its own to the prompt, and bill it."""
        tools = objects_in(self.fields.get("tools"))
        return "mcp_servers" in self.fields or any(type_of(tool).startswith(_HOSTED_TOOLS) for tool in tools)

    @property
    def output_tokens(self) -> int:
        asked = next(filter(None, map(self.fields.get, self.format.output_limit_keys)), 0)
        return min(max(asked, 0), _MOST_OUTPUT_TOKENS) if isinstance(asked, int) else 0

    def offset(self, count: int) -> int:
        """Where in the body the first `count` messages of the conversation end; for none, where it starts."""
        head, gaps, tail = self.envelope
        others: Sequence[bytes | Raw] = self.conversation[count:] if count else self.system
        between = gaps[len(gaps) - len(others) :] if count else gaps[: len(others)]
        size = sum(map(len, others)) + (sum(map(len, between)) if len(gaps) > 1 else len(gaps[0]) * len(others))
        return len(self.body) - len(tail) - size if count else len(head) + size

    def instructions(self, encoding: str) -> list[Message]:
        """Those of a field of their own, if any, then those of `system`."""
        if encoding not in self._instructions:
            around = self.envelope.head + self.envelope.tail
            listed = (_for_size(_instruction, raw)(self.format, raw, encoding) for raw in self.system)
            self._instructions[encoding] = [
                *_for_size(_field_instructions, around)(self.format, around, encoding),
                *listed,
            ]
        return self._instructions[encoding]

    def fixed_tokens(self, encoding: str) -> int:
        """What no fold can shrink: instructions, tools and the reply's schema."""
        if encoding not in self._fixed_tokens:
            around = self.envelope.head + self.envelope.tail
            tools = _for_size(_tool_tokens, around)(self.format, around, encoding)
            self._fixed_tokens[encoding] = REPLY_TOKENS + tools + sum(m.tokens for m in self.instructions(encoding))
        return self._fixed_tokens[encoding]

    def outgoing_envelope(self) -> Envelope:
        """The envelope for a changed list of messages, without ctxfold's own field."""
        head, gaps, tail = self.envelope
        if OWN_FIELD in self.fields:
            listed = self.format.messages_key
            others = {key: value for key, value in self.fields.items() if key not in (OWN_FIELD, listed)}
            head, tail = abridged(head + tail).restored(dump({**others, listed: []})[:-2]), b"]}"
        return Envelope(head, gaps[:1], tail)


def fields_of(envelope: Envelope) -> dict[str, Any]:
    around = envelope.head + envelope.tail
    fields: dict[str, Any] = _for_size(_fields, around)(around)
    return fields


def _schemas(format: RequestFormat, fields: dict[str, Any]) -> list[Any]:
    return [fields[key] for key in format.schema_keys if fields.get(key)]


def _for_size(cached: Any, data: bytes) -> Any:
    """Instructions and tools repeat on every request, so they are cached, unless they would fill the memory."""
    return cached if len(data) <= _CACHED_BYTES else cached.__wrapped__


@lru_cache(maxsize=16)
def _fields(around: bytes) -> Any:
    return parse(abridged(around).raw)


@lru_cache(maxsize=16)
def _tool_tokens(format: RequestFormat, around: bytes, encoding: str) -> int:
    schemas = _schemas(format, _for_size(_fields, around)(around))
    return sum(_for_size(_schema_tokens, text)(text, encoding) for text in map(dump, schemas))


@lru_cache(maxsize=16)
def _schema_tokens(text: bytes, encoding: str) -> int:
    """Tools stay the same even where another field differs in each request."""
    return counter(encoding)(text.decode())


@lru_cache(maxsize=16)
def _instruction(format: RequestFormat, raw: bytes, encoding: str) -> Message:
    return read_abridged(format, raw, counter(encoding))


@lru_cache(maxsize=16)
def _field_instructions(format: RequestFormat, around: bytes, encoding: str) -> tuple[Message, ...]:
    given = _for_size(_fields, around)(around).get(format.instructions_key) if format.instructions_key else None
    if not (text := text_in(parts_of(given))):
        return ()
    raw = format.text_message("system", text)
    return (_for_size(_instruction, raw)(format, raw, encoding),)
