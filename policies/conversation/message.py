"""A message as the engine sees it, whatever format it came in."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from ctxfold.policies.text.json import unescaped, unpacked
from ctxfold.policies.text.scanning import MOST_READ_BYTES, abridged
from ctxfold.policies.text.tokens import Counter

INSTRUCTION_ROLES = ("system", "developer")
MESSAGE_TOKENS = 4
_BYTES_PER_TOKEN = 4
# The pin of a summary that the upstream reads in place of all before it.
COMPACTION = "compaction"

# Reasoning, and ctxfold's own blocks when a model echoes them, are never remembered.
_NOT_SPEECH = re.compile(r"<(think|thinking|ctxfold-memory|ctxfold-note)>.*?(?:</\1>|\Z)", re.DOTALL)
_ECHOED_LINE = re.compile(r"^\[turn \d+ (?:user|assistant|tool|call)\b.*$", re.MULTILINE)


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str

    @property
    def text(self) -> str:
        return f"{self.name}({unpacked(self.arguments).removeprefix('{').removesuffix('}')})"


class ToolResult(NamedTuple):
    """A span of its message's text."""

    call_id: str
    start: int
    end: int


class Rewrite(NamedTuple):
    """All that a plan can do to a message that it keeps."""

    prefix: str = ""
    strip_thinking: bool = False
    clip_chars: int = 0
    suffix: str = ""
    escape: bool = False  # what could pass for a memory or a note
    unmark: bool = False  # take out its cache markers
    marker: bytes = b""  # put this one at its end
    drop_answers: bool = False  # their calls have been folded


@dataclass(slots=True, eq=False)
class Message:
    raw: bytes
    role: str
    text: str
    calls: tuple[ToolCall, ...]
    results: tuple[ToolResult, ...]
    opens_turn: bool  # the user wrote it, and a prompt could start with it
    digest: bytes  # of the canonical form
    tokens: int
    signed: bool  # holds reasoning that is bound to the prompt before it
    name: str = ""  # of the person who wrote it, where the client says
    attachments: tuple[str, ...] = ()  # their kinds: image, audio, video or file
    marker: bytes = b""  # its last cache marker, as JSON
    imitates_block: bool = False
    answers: tuple[tuple[str, str], ...] = ()  # brief results, by call id, that came in front of a user's words
    pins: tuple[str, ...] = ()  # what it defines or leaves open; no fold drops the latest message with each
    unpins: tuple[str, ...] = ()
    as_sent: "Message | None" = None  # set where it is a command's output that came as a user's message
    memo: dict[object, Any] = field(default_factory=dict)  # results that depend on this message alone

    @property
    def is_result(self) -> bool:
        return bool(self.results)

    @property
    def speaker(self) -> str:
        """Its label in a quotation. A client can put anything in `role`, so only known ones are repeated."""
        return self.role if self.role in ("user", "assistant", *INSTRUCTION_ROLES) else "tool"

    @property
    def readable(self) -> str:
        """For people: with its calls, and a marker for each attachment."""
        calls = (f"{call.name}({call.arguments})" for call in self.calls)
        text = "\n".join(filter(None, [self.text, *(f"[{kind}]" for kind in self.attachments), *calls]))
        return unescaped(text) if self.calls or self.results else text

    @property
    def quotable(self) -> str:
        """The text that quotations are spans of: with its calls, and with JSON unpacked."""
        if not (self.calls or self.results):
            return self.text
        found: str | None = self.memo.get(ToolCall)
        if found is None:
            results = [unpacked(self.text[result.start : result.end]) for result in self.results]
            rest = self.text[self.results[-1].end + 1 :] if self.results else self.text
            found = self.memo[ToolCall] = "\n".join([*results, *filter(None, [rest]), *(c.text for c in self.calls)])
        return found


class MessageFormat(Protocol):
    """What the engine needs of a wire format."""

    @property
    def name(self) -> str: ...

    def read_message(self, raw: bytes, count: Counter) -> Message:
        """Raises `BadRequest`."""

    def rewrite_message(self, raw: bytes, rewrite: Rewrite) -> bytes: ...

    def text_message(self, role: str, text: str) -> bytes: ...


def speech_of(text: str) -> str:
    """What a reply says aloud."""
    if "<" in text:
        # Some templates open the reasoning themselves, so that only its end is in the reply.
        text = _NOT_SPEECH.sub("", text).rpartition("</think>")[2]
    return _ECHOED_LINE.sub("", text) if "[turn " in text else text


def clipped(text: str, chars: int) -> str:
    if not chars or len(text) <= chars:
        return text
    marker = f"\n[ctxfold: {len(text) - chars} characters cut here to fit the model's window]\n"
    return text[: chars // 2] + marker + text[len(text) - (chars - chars // 2) :]


def read_abridged(format: MessageFormat, raw: bytes, count: Counter) -> Message:
    """No model takes a text of many megabytes, and attachments are not read anyway, so most of such is skipped."""
    if len(raw) <= MOST_READ_BYTES:
        return format.read_message(raw, count)
    short = abridged(raw)
    message = format.read_message(short.raw, count)
    text = message.readable
    unread = sum(len(middle) for marker, middle in short.middles.items() if marker.decode() in text)
    return replace(message, raw=raw, tokens=message.tokens + unread // _BYTES_PER_TOKEN)
