"""Replies: a stream assembled into one completion, and what a completion says."""

from typing import Any, Literal, NamedTuple

import msgspec

from ctxfold.policies.formats.parts import objects_in
from ctxfold.policies.formats.sse import EventAssembler
from ctxfold.policies.formats.usage import Usage, usage_reader
from ctxfold.policies.text.json import count_in, dump, printable, read_object

_DONE = b"[DONE]"
_OPEN_CALLS = 256  # how far back a fragment's call is looked for

_FRAGMENTED = frozenset({"content", "refusal", "reasoning", "reasoning_content", "arguments", "input", "transcript"})


class _Fragments(list[str]):
    """Pieces of one string, joined once at the end."""


class _Call(NamedTuple):
    position: int | None
    fields: dict[str, Any]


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


class StreamAssembler(EventAssembler):
    def __init__(self) -> None:
        super().__init__()
        self._top: dict[str, Any] = {}
        self._choices: dict[int, dict[str, Any]] = {}
        self._calls: dict[int, list[_Call]] = {}

    def close(self) -> bool:
        is_done = super().close()
        finished = bool(self._choices) and all(choice.get("finish_reason") for choice in self._choices.values())
        return is_done or finished or "error" in self._top

    def completion(self) -> dict[str, Any]:
        choices = []
        for index, choice in sorted(self._choices.items()):
            message = {"role": "assistant", "content": None, **_joined(choice["message"])}
            if calls := self._calls.get(index):
                message["tool_calls"] = [
                    _joined(call.fields) for call in sorted(calls, key=lambda call: call.position or 0)
                ]
            choices.append({**choice, "message": message})
        return {**self._top, "object": "chat.completion", "choices": choices}

    def _take(self, events: list[bytes]) -> None:
        for data in events:
            if self._top and self._took_text(data):
                continue
            self._done |= data.strip() == _DONE
            event = read_object(data)
            choices = event.pop("choices", None)
            self._top.update({key: value for key, value in event.items() if value})
            for choice in objects_in(choices):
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
        index = count_in(part.get("index")) or 0
        choice = self._choices.setdefault(index, {"index": index, "message": {}, "finish_reason": None})
        choice["finish_reason"] = part.get("finish_reason") or choice["finish_reason"]
        if isinstance(delta := part.get("delta"), dict):
            for call in objects_in(delta.pop("tool_calls", None)):
                self._add_call(self._calls.setdefault(index, []), call)
            _merge(choice["message"], delta)

    def _add_call(self, calls: list[_Call], part: dict[str, Any]) -> None:
        """Gemini gives no index, or one for all its calls. So a new id opens a call, whatever its index."""
        index, call_id = count_in(part.pop("index", None)), part.get("id")
        candidates = (call for call in reversed(calls[-_OPEN_CALLS:]) if index is None or call.position == index)
        call = next((call for call in candidates if not call_id or call.fields.get("id", call_id) == call_id), None)
        if call is None or (index is None and call_id):
            calls.append(call := _Call(index, {}))
        _merge(call.fields, part)


def usage_of(completion: dict[str, Any]) -> Usage:
    first = usage_reader(completion, "prompt_tokens_details")
    return Usage(
        first("prompt_tokens"),
        first("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens"),
        first("cache_write_tokens", "cache_creation_input_tokens"),
        first("completion_tokens"),
    )


def reply_messages(completion: dict[str, Any]) -> list[bytes]:
    """The first choice, as a client would send it back."""
    match completion:
        case {"choices": [{"message": dict(message)}, *_]}:
            return [dump({**{k: v for k, v in message.items() if v is not None and v != []}, "role": "assistant"})]
    return []


def finished_text(completion: dict[str, Any]) -> tuple[str, bool]:
    match completion:
        case {"choices": [{"message": {"content": str(text)}} as choice, *_]}:
            return printable(text), choice.get("finish_reason") == "stop"
    return "", False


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
