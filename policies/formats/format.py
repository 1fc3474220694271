"""What a wire format provides. The defaults are those that most of them share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw

from ctxfold.policies.conversation.message import INSTRUCTION_ROLES, Message, Rewrite, read_abridged
from ctxfold.policies.formats.envelope import Envelope, split_body
from ctxfold.policies.formats.request import Request, fields_of
from ctxfold.policies.formats.sse import EventAssembler
from ctxfold.policies.formats.usage import Usage
from ctxfold.policies.text.json import BadRequest, dump, parse, read_object
from ctxfold.policies.text.scanning import abridged
from ctxfold.policies.text.tokens import Counter

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Format(ABC):
    """An API's requests and replies. A reply is given as its parsed body."""

    name: str
    path: str  # this and the next two lie under the API's base URL
    count_path = ""
    compaction_path = ""
    messages_key = "messages"
    instructions_key = ""
    schema_keys: tuple[str, ...]
    output_limit_keys: tuple[str, ...]
    output_event: re.Pattern[bytes]  # in a stream, once the model has begun
    last_event: re.Pattern[bytes]

    @abstractmethod
    def read_message(self, raw: bytes, count: Counter) -> Message:
        """Raises `BadRequest`."""

    @abstractmethod
    def rewrite_message(self, raw: bytes, rewrite: Rewrite) -> bytes: ...

    @abstractmethod
    def reply_messages(self, reply: dict[str, Any], /) -> list[bytes]:
        """What a client would add to its history."""

    @abstractmethod
    def usage(self, reply: dict[str, Any], /) -> Usage: ...

    @abstractmethod
    def error_event(self, message: str, status: int, code: str) -> bytes: ...

    @abstractmethod
    def stream_assembler(self) -> EventAssembler: ...

    def error_body(self, message: str, status: int, code: str) -> bytes:
        kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
        return dump({"error": {"message": message, "type": kind, "param": None, "code": code}})

    def text_message(self, role: str, text: str) -> bytes:
        return dump({"role": role, "content": text})

    def entries(self, raw: bytes) -> list[Any]:
        """What one message is in the request's list, parsed."""
        return [parse(raw)]

    def read_request(self, body: bytes) -> Request:
        """Raises `BadRequest`."""
        return self._request(body, *split_body(body, self.messages_key))

    def request_of(self, entries: Sequence[bytes], fields: Mapping[str, Any]) -> Request:
        head = dump({**fields, self.messages_key: []})[:-2]
        return self.read_request(b"%s%s]}" % (head, b",".join(entries)))

    def readable(self, raw: bytes) -> tuple[str, str]:
        """A message's role and text, for people."""
        message = read_abridged(self, raw, len)
        return message.role, message.readable

    def reply_text(self, body: bytes) -> str:
        """For people: what the model said, or else the body as it is."""
        with suppress(BadRequest):
            if texts := [self.readable(raw)[1] for raw in self.reply_messages(read_object(body))]:
                return "\n".join(texts)
        return body.decode(errors="replace")

    def _request(self, body: bytes, envelope: Envelope, raws: Sequence[bytes | Raw]) -> Request:
        leading = next((at for at, raw in enumerate(raws) if not self._is_instruction(raw)), len(raws))
        return Request(self, body, envelope, fields_of(envelope), list(map(bytes, raws[:leading])), raws[leading:])

    def _is_instruction(self, raw: bytes | Raw) -> bool:
        return heading_of(raw).role in INSTRUCTION_ROLES


class Heading(msgspec.Struct, gc=False):
    type: str | None = None
    role: str | None = None


_read_heading = msgspec.json.Decoder(Heading).decode


def heading_of(raw: bytes | Raw) -> Heading:
    """What kind of entry it is, without reading the rest."""
    try:
        return _read_heading(raw)
    except (msgspec.DecodeError, UnicodeDecodeError):
        entry = parse(abridged(bytes(raw)).raw)
        values = (entry.get(key) if isinstance(entry, dict) else None for key in Heading.__struct_fields__)
        return Heading(*(value if isinstance(value, str) else None for value in values))
