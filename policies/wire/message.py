"""One chat message: what it says, what it weighs, and the few ways in which ctxfold rewrites it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from blake3 import blake3

from policies.tokens import Counter
from policies.wire.values import BadRequest, dump, parse, printable

INSTRUCTION_ROLES = ("system", "developer")
MESSAGE_TOKENS = 4
# Attachments are priced by pixels, seconds or pages, which the body does not tell. Calibration corrects the guess.
ATTACHMENT_TOKENS = 800
LOW_DETAIL_IMAGE_TOKENS = 85

_CACHE_MARKERS = ("cache_control", "prompt_cache_breakpoint")
_THINKING_PARTS = ("thinking", "redacted_thinking")
# Reasoning, and ctxfold's own blocks when a model echoes them, are never remembered.
_NOT_SPEECH = re.compile(r"<(think|thinking|ctxfold-memory|ctxfold-note)>.*?(?:</\1>|\Z)", re.DOTALL)
_ECHOED_LINE = re.compile(r"^\[turn \d+ (?:user|assistant|tool)\b.*$", re.MULTILINE)

# A backslash or a surrogate pair, which stay; else a lone surrogate.
_ESCAPE = re.compile(r"\\(?:(\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|u[dD][89a-fA-F]\w\w)")


class Call(NamedTuple):
    id: str
    name: str
    arguments: str


class Rewrite(NamedTuple):
    prefix: str = ""
    strip_thinking: bool = False
    clip_chars: int = 0


@dataclass(slots=True, eq=False)
class Message:
    raw: bytes
    role: str
    text: str
    calls: tuple[Call, ...]
    answers: str  # the id of the call that a tool result belongs to
    digest: bytes  # of the canonical form
    tokens: int
    signed: bool  # holds Claude thinking, which is bound to the prompt before it
    memo: dict[object, Any] = field(default_factory=dict)  # results that depend on this message alone

    @property
    def is_result(self) -> bool:
        return self.role in ("tool", "function")

    @property
    def speaker(self) -> str:
        """Its label in a quotation. A client can put anything in `role`, so only known ones are repeated."""
        return self.role if self.role in ("user", "assistant", *INSTRUCTION_ROLES) else "tool"

    @property
    def text_and_arguments(self) -> str:
        return self.text + "".join(call.arguments for call in self.calls)

    def rewritten(self, rewrite: Rewrite) -> bytes:
        cached: tuple[Rewrite, bytes] | None = self.memo.get(Rewrite)
        if cached is None or cached[0] != rewrite:
            cached = self.memo[Rewrite] = rewrite, _rewritten(parse(self.raw), rewrite)
        return cached[1]


def read_message(raw: bytes, count: Counter) -> Message:
    data = parse(raw)
    if not isinstance(data, dict) or not isinstance(data.get("role"), str):
        raise BadRequest("Each entry of 'messages' must be an object with a 'role'.")
    role, parts = printable(data["role"]), _parts(data.get("content"))
    text = printable("\n".join(part["text"] for part in parts if _is_text(part)))
    calls = tuple(_calls(data))
    counted = "\n".join([text, *(call.name + call.arguments for call in calls)]) if calls else text
    tokens = MESSAGE_TOKENS + count(counted) + sum(_part_tokens(part, count) for part in parts if not _is_text(part))
    for extra in ("reasoning_content", "name"):
        if isinstance(data.get(extra), str):
            tokens += count(printable(data[extra]))
    return Message(
        raw=raw,
        role=role,
        text=_speech(text) if role == "assistant" else text,
        calls=calls,
        answers=printable(str(data.get("tool_call_id", ""))),
        digest=_digest(data, parts),
        tokens=tokens,
        signed=role == "assistant" and _without_thinking(data) != data,
    )


def said(role: str, text: str) -> bytes:
    return dump({"role": role, "content": text})


def _speech(text: str) -> str:
    if "<" in text:
        # Some templates open the reasoning themselves, so that only its end is in the reply.
        text = _NOT_SPEECH.sub("", text).rpartition("</think>")[2]
    return _ECHOED_LINE.sub("", text) if "[turn " in text else text


def _parts(content: object) -> list[Any]:
    if isinstance(content, list):
        return content
    if isinstance(content, dict):
        return [content]
    return [{"type": "text", "text": content}] if content else []


def _is_text(part: object) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def _part_tokens(part: object, count: Counter) -> int:
    match part:
        case {"image_url": {"detail": "low"}}:
            return LOW_DETAIL_IMAGE_TOKENS
        case {"type": "image_url" | "image" | "input_audio" | "file" | "video_url" | "audio_url" | "document"}:
            return ATTACHMENT_TOKENS
    return count(dump(part).decode())


def _calls(data: dict[str, Any]) -> Iterator[Call]:
    listed = data.get("tool_calls")
    for call in listed if isinstance(listed, list) else [{"function": data.get("function_call")}]:
        target = isinstance(call, dict) and (call.get("function") or call.get("custom"))
        if isinstance(target, dict):
            arguments = target.get("arguments", target.get("input", ""))
            text = arguments if isinstance(arguments, str) else dump(arguments).decode()
            # Arguments are JSON within JSON, and get parsed once more.
            text = _ESCAPE.sub(lambda found: found[0] if found[1] else "?", text)
            yield Call(*(printable(str(value)) for value in (call.get("id", ""), target.get("name", ""), text)))


def _digest(data: dict[str, Any], parts: list[Any]) -> bytes:
    canonical = _canonical({**data, "content": parts})
    try:
        return blake3(msgspec.json.encode(canonical, order="sorted")).digest(16)
    except UnicodeEncodeError:  # a lone surrogate
        return blake3(dump(canonical, sort_keys=True)).digest(16)


def _canonical(value: object) -> object:
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    if isinstance(value, dict):
        return {k: _canonical(v) for k, v in value.items() if v is not None and v != [] and k not in _CACHE_MARKERS}
    return value


def _without_thinking(data: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in data.items() if not (key == "thinking_blocks" and value)}
    if isinstance(content := data.get("content"), list) and content:
        kept["content"] = [p for p in content if not (isinstance(p, dict) and p.get("type") in _THINKING_PARTS)] or ""
    details = data.get("reasoning_details")
    if isinstance(details, list) and any(isinstance(d, dict) and "anthropic" in str(d.get("format")) for d in details):
        del kept["reasoning_details"]
    return kept


def _rewritten(data: dict[str, Any], rewrite: Rewrite) -> bytes:
    if rewrite.strip_thinking:
        data = _without_thinking(data)
    content = data.get("content")
    if isinstance(content, dict):  # lenient servers take one part without a list around it
        content = data["content"] = [content]
    if not isinstance(content, list):
        text = content if isinstance(content, str) else ""
        if rewrite.prefix or rewrite.clip_chars:
            data["content"] = rewrite.prefix + _clipped(text, rewrite.clip_chars)
        return dump(data)
    texts = [part for part in content if _is_text(part)]
    total = sum(len(part["text"]) for part in texts) or 1
    for part in texts if rewrite.clip_chars else ():
        part["text"] = _clipped(part["text"], max(1, rewrite.clip_chars * len(part["text"]) // total))
    if rewrite.prefix:
        content.insert(0, {"type": "text", "text": rewrite.prefix})
    return dump(data)


def _clipped(text: str, chars: int) -> str:
    if not chars or len(text) <= chars:
        return text
    marker = f"\n[ctxfold: {len(text) - chars} characters cut here to fit the model's window]\n"
    return text[: chars // 2] + marker + text[len(text) - (chars - chars // 2) :]
