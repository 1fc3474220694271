"""One chat message: what it says, what it weighs, and the few ways in which ctxfold rewrites it."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from blake3 import blake3
from msgspec import Raw

from ctxfold.policies.conversation.message import (
    INSTRUCTION_ROLES,
    MESSAGE_TOKENS,
    Message,
    Rewrite,
    ToolCall,
    ToolResult,
    clipped,
    speech_of,
)
from ctxfold.policies.text.json import BadRequest, dump, parse, printable
from ctxfold.policies.text.tokens import Counter

# Attachments are priced by pixels, seconds or pages, which the body does not tell. Calibration corrects the guess.
ATTACHMENT_TOKENS = 800
LOW_DETAIL_IMAGE_TOKENS = 85

_ATTACHMENTS = {
    **dict.fromkeys(("image_url", "image"), "image"),
    **dict.fromkeys(("input_audio", "audio_url"), "audio"),
    **dict.fromkeys(("file", "document"), "file"),
    "video_url": "video",
}
_CACHE_MARKERS = ("cache_control", "prompt_cache_breakpoint")
_THINKING_PARTS = ("thinking", "redacted_thinking")

# A backslash or a surrogate pair, which stay; else a lone surrogate.
_ESCAPE = re.compile(r"\\(?:(\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|u[dD][89a-fA-F]\w\w)")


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
    is_result = role in ("tool", "function")
    return Message(
        raw=raw,
        role=role,
        text=speech_of(text) if role == "assistant" else text,
        calls=calls,
        results=(ToolResult(printable(str(data.get("tool_call_id", ""))), 0, len(text)),) if is_result else (),
        opens_turn=role == "user",
        digest=_digest(data, parts),
        tokens=tokens,
        signed=role == "assistant" and _without_thinking(data) != data,
        name=printable(data["name"]) if isinstance(data.get("name"), str) and not is_result else "",
        attachments=tuple(filter(None, map(_attachment, parts))),
    )


def text_message(role: str, text: str) -> bytes:
    return dump({"role": role, "content": text})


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
    return ATTACHMENT_TOKENS if _attachment(part) else count(dump(part).decode())


def _attachment(part: object) -> str | None:
    match part:
        case {"type": str(kind)}:
            return _ATTACHMENTS.get(kind)
    return None


def _calls(data: dict[str, Any]) -> Iterator[ToolCall]:
    listed = data.get("tool_calls")
    for call in listed if isinstance(listed, list) else [{"function": data.get("function_call")}]:
        target = isinstance(call, dict) and (call.get("function") or call.get("custom"))
        if isinstance(target, dict):
            arguments = target.get("arguments", target.get("input", ""))
            text = arguments if isinstance(arguments, str) else dump(arguments).decode()
            # Arguments are JSON within JSON, and get parsed once more.
            text = _ESCAPE.sub(lambda found: found[0] if found[1] else "?", text)
            yield ToolCall(*(printable(str(value)) for value in (call.get("id", ""), target.get("name", ""), text)))


def _digest(data: dict[str, Any], parts: list[Any]) -> bytes:
    """Never change this: erasure remembers erased messages by keys that derive from it."""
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


def rewrite_message(raw: bytes, rewrite: Rewrite) -> bytes:
    data = parse(raw)
    if rewrite.strip_thinking:
        data = _without_thinking(data)
    content = data.get("content")
    if isinstance(content, dict):  # lenient servers take one part without a list around it
        content = data["content"] = [content]
    if not isinstance(content, list):
        text = content if isinstance(content, str) else ""
        if rewrite.prefix or rewrite.suffix or rewrite.clip_chars:
            data["content"] = rewrite.prefix + clipped(text, rewrite.clip_chars) + rewrite.suffix
        return dump(data)
    texts = [part for part in content if _is_text(part)]
    total = sum(len(part["text"]) for part in texts) or 1
    for part in texts if rewrite.clip_chars else ():
        part["text"] = clipped(part["text"], max(1, rewrite.clip_chars * len(part["text"]) // total))
    if rewrite.prefix:
        content.insert(0, {"type": "text", "text": rewrite.prefix})
    if rewrite.suffix:
        content.append({"type": "text", "text": rewrite.suffix})
    return dump(data)


def readable(raw: bytes) -> tuple[str, str]:
    """The role and the text, with a placeholder for each attachment and a line for each tool call."""
    message = parse(raw)
    parts, calls = _parts(message.get("content")), message.get("tool_calls")
    texts = [str(p.get("text", f"[{p.get('type')}]")) if isinstance(p, dict) else str(p) for p in parts]
    texts += [f"[call] {dump(call).decode()}" for call in (calls if isinstance(calls, list) else ())]
    return str(message.get("role")), "\n".join(texts)


class _Role(msgspec.Struct):
    role: Any = None


_read_role = msgspec.json.Decoder(_Role).decode


def is_instruction(raw: Raw) -> bool:
    try:
        return _read_role(raw).role in INSTRUCTION_ROLES
    except (msgspec.DecodeError, UnicodeDecodeError):
        message = parse(bytes(raw))
        return isinstance(message, dict) and message.get("role") in INSTRUCTION_ROLES
