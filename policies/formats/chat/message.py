"""One chat message: what it says, what it weighs, and the few ways in which ctxfold rewrites it."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec

from ctxfold.policies.conversation.message import (
    INSTRUCTION_ROLES,
    MESSAGE_TOKENS,
    Message,
    Rewrite,
    ToolCall,
    ToolResult,
    speech_of,
)
from ctxfold.policies.formats import parts
from ctxfold.policies.formats.parts import objects_in, parts_of, type_of
from ctxfold.policies.text.json import BadRequest, dump, parse, printable
from ctxfold.policies.text.tags import holds_tag
from ctxfold.policies.text.tokens import Counter

_THINKING_PARTS = ("thinking", "redacted_thinking")
# Gateways send the same reasoning under several of these.
_REASONING_KEYS = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks")


class _Plain(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """Most messages are no more than this, and read twice as fast for it."""

    role: Literal["user", "assistant"]
    content: Annotated[str, msgspec.Meta(min_length=1)]


_decode_plain = msgspec.json.Decoder(_Plain).decode


def read_message(raw: bytes, count: Counter) -> Message:
    try:
        plain = _decode_plain(raw)
    except ValueError:
        return read_any_message(raw, count)
    role, text = plain.role, plain.content
    return Message(
        raw=raw,
        role=role,
        text=speech_of(text) if role == "assistant" else text,
        calls=(),
        results=(),
        opens_turn=role == "user",
        digest=parts.digest_of_canonical({"role": role, "content": parts_of(text)}),
        tokens=MESSAGE_TOKENS + parts.said_tokens(text, (), count),
        signed=False,
        imitates_block=holds_tag(text),
    )


def read_any_message(raw: bytes, count: Counter) -> Message:
    data = parse(raw)
    if not isinstance(data, dict) or not isinstance(data.get("role"), str):
        raise BadRequest("Each entry of 'messages' must be an object with a 'role'.")
    role, content = printable(data["role"]), parts_of(data.get("content"))
    text, calls = parts.text_in(content), tuple(_calls(data))
    name = printable(data["name"]) if isinstance(data.get("name"), str) else ""
    reasoning = (parts.reasoning_tokens(data[key], count) for key in _REASONING_KEYS if key in data)
    tokens = parts.said_tokens(text, calls, count) + parts.tokens_besides_text(content, count)
    is_result = role in ("tool", "function")
    return Message(
        raw=raw,
        role=role,
        text=speech_of(text) if role == "assistant" else text,
        calls=calls,
        results=(ToolResult(printable(str(data.get("tool_call_id", ""))), 0, len(text)),) if is_result else (),
        opens_turn=role == "user",
        # Never change this: erasure remembers erased messages by keys that derive from it.
        digest=parts.digest_of({**data, "content": content}),
        tokens=MESSAGE_TOKENS + tokens + max(reasoning, default=0) + (count(name) if name else 0),
        signed=role == "assistant" and _without_thinking(data) != data,
        name="" if is_result else name,
        attachments=parts.attachments_in(content),
        marker=parts.marker_in(data),
        imitates_block=role not in INSTRUCTION_ROLES and parts.imitates_block(data, text),
    )


def rewrite_message(raw: bytes, rewrite: Rewrite) -> bytes:
    data = parts.cleaned(parse(raw), rewrite)
    if rewrite.strip_thinking:
        data = _without_thinking(data)
    if (content := parts.rewritten_content(data.get("content"), rewrite)) is not None:
        data["content"] = content
    return dump(data)


def _calls(data: dict[str, Any]) -> Iterator[ToolCall]:
    listed = data.get("tool_calls")
    for call in objects_in(listed) if isinstance(listed, list) else [{"function": data.get("function_call")}]:
        if isinstance(target := call.get("function") or call.get("custom"), dict):
            arguments = target.get("arguments", target.get("input", ""))
            yield parts.tool_call(call.get("id", ""), target.get("name", ""), arguments)


def _without_thinking(data: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in data.items() if not (key == "thinking_blocks" and value)}
    if isinstance(content := data.get("content"), list) and content:
        kept["content"] = [part for part in content if type_of(part) not in _THINKING_PARTS] or ""
    if any("anthropic" in str(detail.get("format")) for detail in objects_in(data.get("reasoning_details"))):
        del kept["reasoning_details"]
    return kept
