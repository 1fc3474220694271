"""Replies: a stream assembled into one completion, and what a completion or an error says."""

import re
from typing import Any, Literal, NamedTuple

import msgspec

from policies.wire.sse import EventReader
from policies.wire.values import BadRequest, dump, parse

DONE = b"[DONE]"
STREAM_END = re.compile(rb"(?:^|[\r\n])data: ?\[DONE\]\s*$")

_FRAGMENTED = frozenset({"content", "refusal", "reasoning", "reasoning_content", "arguments", "input", "transcript"})
_OVERFLOW = re.compile(
    r"context[_ ]length[_ ]exceeded|exceed_context_size|maximum context length|prompt is too long"
    r"|exceeds? the (?:available |model's )?context|input token count.{0,40}exceeds|exceeded model token limit",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r'maximum context length is (\d+)|"n_ctx": ?(\d+)|tokens (?:>|\\u003e) (\d+) maximum'
    r"|tokens allowed \(?(\d+)|limit of (\d+) tokens|token limit: (\d+)"
)
_PROMPT_SIZE = re.compile(
    r'"n_prompt_tokens": ?(\d+)|too long: (\d+) tokens|input token count \((\d+)|resulted in (\d+) tokens'
    r"|\b(\d+) (?:in (?:the|your) (?:messages|prompt)|input tokens|of text input)"
)


class Usage(NamedTuple):
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    completion_tokens: int | None = None


class Overflow(NamedTuple):
    window: int | None
    prompt_tokens: int | None


class _Fragments(list[str]):
    """Pieces of one string, joined once at the end."""


class _TextDelta(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    content: str
    role: Literal["assistant"] | None = None


class _TextChoice(msgspec.Struct, gc=False):
    delta: _TextDelta
    index: int = 0
    finish_reason: None = None


class _TextEvent(msgspec.Struct, gc=False):
    choices: tuple[_TextChoice]
    usage: None = None
    error: None = None


_read_text_event = msgspec.json.Decoder(_TextEvent).decode


class StreamAssembler:
    """Builds the completion that a stream would have been without streaming."""

    def __init__(self) -> None:
        self._reader = EventReader()
        self._top: dict[str, Any] = {}
        self._choices: dict[int, dict[str, Any]] = {}
        self._calls: dict[int, dict[int, dict[str, Any]]] = {}
        self._done = False

    def feed(self, chunk: bytes) -> None:
        self._take(self._reader.feed(chunk))

    def close(self) -> bool:
        """Whether the upstream said that it had finished, or why it could not."""
        self._take(self._reader.close())
        finished = bool(self._choices) and all(choice.get("finish_reason") for choice in self._choices.values())
        return self._done or finished or "error" in self._top

    def completion(self) -> dict[str, Any]:
        choices = []
        for index, choice in sorted(self._choices.items()):
            message = {"role": "assistant", "content": None, **_joined(choice["message"])}
            if calls := self._calls.get(index):
                message["tool_calls"] = [_joined(call) for _, call in sorted(calls.items())]
            choices.append({**choice, "message": message})
        return {**self._top, "object": "chat.completion", "choices": choices}

    def _take(self, events: list[bytes]) -> None:
        for data in events:
            if self._top and self._took_text(data):
                continue
            self._done |= data.strip() == DONE
            event = read_object(data)
            choices = event.pop("choices", None)
            self._top.update({key: value for key, value in event.items() if value})
            for choice in _objects(choices):
                self._add_choice(choice)

    def _took_text(self, data: bytes) -> bool:
        """Nearly every event only adds text to a choice that has begun, and this is five times quicker for those."""
        try:
            (choice,) = _read_text_event(data).choices
            fragments = self._choices[choice.index]["message"]["content"]
        except (ValueError, KeyError, RecursionError):
            return False
        if is_text := isinstance(fragments, _Fragments):
            fragments.append(choice.delta.content)
        return is_text

    def _add_choice(self, part: dict[str, Any]) -> None:
        index = _count(part.get("index")) or 0
        choice = self._choices.setdefault(index, {"index": index, "message": {}, "finish_reason": None})
        choice["finish_reason"] = part.get("finish_reason") or choice["finish_reason"]
        if isinstance(delta := part.get("delta"), dict):
            for call in _objects(delta.pop("tool_calls", None)):
                calls = self._calls.setdefault(index, {})
                position = _count(call.pop("index", None))
                if position is None:  # Gemini: an id opens the next call, and anything else continues the last
                    position = max(0, next(reversed(calls), -1) + bool(call.get("id")))
                _merge(calls.setdefault(position, {}), call)
            _merge(choice["message"], delta)


def read_object(data: bytes) -> dict[str, Any]:
    """The JSON object in `data`, or an empty one: the client gets the bytes whatever they are."""
    try:
        value = parse(data)
    except BadRequest:
        return {}
    return value if isinstance(value, dict) else {}


def usage_of(completion: dict[str, Any]) -> Usage:
    usage = completion.get("usage")
    if not isinstance(usage, dict):
        return Usage()
    details = usage.get("prompt_tokens_details")
    flat = {**usage, **details} if isinstance(details, dict) else usage

    def first(*keys: str) -> int | None:
        return next((tokens for key in keys if (tokens := _count(flat.get(key))) is not None), None)

    return Usage(
        first("prompt_tokens"),
        first("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens"),
        first("cache_write_tokens", "cache_creation_input_tokens"),
        first("completion_tokens"),
    )


def usage_at_end(stream_tail: bytes) -> Usage:
    """Usage comes in a stream's last events, so it can be read without assembling the rest."""
    events = EventReader().feed(stream_tail) if b'"prompt_tokens"' in stream_tail else []
    return next((usage for data in reversed(events) if (usage := usage_of(read_object(data))).prompt_tokens), Usage())


def message_of(completion: dict[str, Any]) -> bytes | None:
    """The first choice, as a client would send it back."""
    match completion:
        case {"choices": [{"message": dict(message)}, *_]}:
            return dump({**{k: v for k, v in message.items() if v is not None and v != []}, "role": "assistant"})
    return None


def overflow_in(status: int, body: bytes, prompt: bytes) -> Overflow | None:
    """What an error says about the model's window, if the prompt was too long for it."""
    text = body[:8000].decode(errors="replace")
    if status not in (400, 413, 422, 500) or not _OVERFLOW.search(text):
        return None
    window, size = _WINDOW.search(text), _PROMPT_SIZE.search(text)
    if window and window[0].encode() in prompt:  # some errors quote the request, whose text says nothing of the model
        return None
    return Overflow(*(found and _count(int(found[found.lastindex or 0][:11])) for found in (window, size)))


def error_body(message: str, kind: str, code: str | None) -> bytes:
    return dump({"error": {"message": message, "type": kind, "param": None, "code": code}})


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**31 else None


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _merge(whole: dict[str, Any], delta: dict[str, Any]) -> None:
    for key, value in delta.items():
        known = whole.get(key)
        if isinstance(value, str) and key in _FRAGMENTED:
            if not isinstance(known, _Fragments):
                known = whole[key] = _Fragments()
            known.append(value)
        elif isinstance(value, dict):
            if not isinstance(known, dict):
                known = whole[key] = {}
            _merge(known, value)
        elif isinstance(value, list) and type(known) is list:
            known.extend(value)
        elif value not in (None, ""):
            whole[key] = value


def _joined(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _joined(item) for key, item in value.items()}
    return "".join(value) if isinstance(value, _Fragments) else value
