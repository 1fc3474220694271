"""What a wire format provides, and the request that it reads a body into."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from msgspec import Raw

from ctxfold.policies.conversation.message import Message, MessageFormat
from ctxfold.policies.formats.envelope import Envelope, split_body
from ctxfold.policies.text.json import dump, parse, printable, read_object
from ctxfold.policies.text.tokens import counter

OWN_FIELD = "ctxfold"
REPLY_TOKENS = 3

_CACHED_BYTES = 256 * 1024
_MOST_OUTPUT_TOKENS = 100_000_000


class Usage(NamedTuple):
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    completion_tokens: int | None = None


class StreamReader(Protocol):
    """Builds the reply that a stream would have been without streaming."""

    def feed(self, chunk: bytes) -> None: ...

    def close(self) -> bool:
        """Whether the upstream said that it had finished, or why it could not."""

    def completion(self) -> dict[str, Any]: ...


class Format(MessageFormat, Protocol):
    """An API's requests and replies. A reply is given as its parsed body."""

    path: str  # under the API's base URL
    messages_key: str

    def is_instruction(self, raw: Raw) -> bool: ...

    def schemas(self, fields: dict[str, Any]) -> list[Any]:
        """The fields besides the messages that take up room in a prompt."""

    def output_limit(self, fields: dict[str, Any]) -> object: ...

    def without_streaming(self, fields: dict[str, Any]) -> dict[str, Any]: ...

    def readable(self, raw: bytes) -> tuple[str, str]:
        """A message's role and text, for people."""

    def reply_messages(self, reply: dict[str, Any], /) -> list[bytes]:
        """What a client would add to its history."""

    def finished_text(self, reply: dict[str, Any], /) -> tuple[str, bool]:
        """The text of a reply, and whether the model finished it."""

    def usage(self, reply: dict[str, Any], /) -> Usage: ...

    def holds_error(self, reply: dict[str, Any], /) -> bool: ...

    def error_body(self, message: str, kind: str, code: str | None) -> bytes: ...

    def error_event(self, body: bytes) -> bytes: ...

    def stream_reader(self) -> StreamReader: ...

    def ends_stream(self, tail: bytes, /) -> bool: ...

    def usage_at_end(self, tail: bytes, /) -> Usage: ...

    def read_request(self, body: bytes) -> "Request":
        """Raises `BadRequest`."""
        envelope, raws = split_body(body, self.messages_key)
        around = envelope.head + envelope.tail
        leading = next((at for at, raw in enumerate(raws) if not self.is_instruction(raw)), len(raws))
        fields = _for_size(_fields, around)(around)
        return Request(self, body, envelope, fields, list(map(bytes, raws[:leading])), raws[leading:])

    def request_of(self, messages: Sequence[bytes], fields: Mapping[str, Any]) -> "Request":
        head = dump({**fields, self.messages_key: []})[:-2]
        return self.read_request(b"%s%s]}" % (head, b",".join(messages)))

    def reply_text(self, body: bytes) -> str:
        """For people: what the model said, or else the body as it is."""
        texts = [self.readable(raw)[1] for raw in self.reply_messages(read_object(body))]
        return "\n".join(texts) if texts else body.decode(errors="replace")


@dataclass(slots=True)
class Request:
    """A body whose messages have been found but not yet read."""

    format: Format
    body: bytes
    envelope: Envelope
    fields: dict[str, Any]  # all but the messages; shared between requests, so never changed
    system: list[bytes]  # the leading system and developer messages
    conversation: list[Raw]  # the rest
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
        return self.format.schemas(self.fields)

    @property
    def output_tokens(self) -> int:
        asked = self.format.output_limit(self.fields)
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
            self._instructions[encoding] = [
                _for_size(_instruction, raw)(self.format, raw, encoding) for raw in self.system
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
            head, tail = dump({**others, listed: []})[:-2], b"]}"
        return Envelope(head, gaps[:1], tail)


def _for_size(cached: Any, data: bytes) -> Any:
    """Instructions and tools repeat on every request, so they are cached, unless they would fill the memory."""
    return cached if len(data) <= _CACHED_BYTES else cached.__wrapped__


@lru_cache(maxsize=32)
def _fields(around: bytes) -> Any:
    return parse(around)


@lru_cache(maxsize=32)
def _tool_tokens(format: Format, around: bytes, encoding: str) -> int:
    schemas = format.schemas(_for_size(_fields, around)(around))
    return sum(counter(encoding)(dump(schema).decode()) for schema in schemas)


@lru_cache(maxsize=32)
def _instruction(format: Format, raw: bytes, encoding: str) -> Message:
    return format.read_message(raw, counter(encoding))
