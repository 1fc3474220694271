"""The items of `input` as messages. All that the model made in one go is one message, so no cut can part it.

Such a message's bytes are those of its items, with the commas between them.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from ctxfold.policies.conversation.instructions import is_only_instructions
from ctxfold.policies.conversation.message import (
    COMPACTION,
    INSTRUCTION_ROLES,
    MESSAGE_TOKENS,
    Message,
    Rewrite,
    ToolCall,
    ToolResult,
    speech_of,
)
from ctxfold.policies.formats import parts
from ctxfold.policies.formats.format import Heading
from ctxfold.policies.formats.parts import objects_in, parts_of, type_of
from ctxfold.policies.text.json import BadRequest, dump, parse, printable
from ctxfold.policies.text.scanning import abridged
from ctxfold.policies.text.tokens import Counter

_MADE_BY_THE_MODEL = frozenset({"reasoning", "compaction", "program", "mcp_list_tools", "mcp_approval_request"})
_SETTINGS = frozenset({"additional_tools", "configuration_update"})
_ARGUMENT_KEYS = ("arguments", "input", "action", "actions", "operation", "code")
_CACHED_BYTES = 256 << 10


def message_starts(headings: Sequence[Heading]) -> list[int]:
    """An item of an unknown type goes with the model's items before it, and else stands alone."""
    starts, in_reply = [], False
    for at, heading in enumerate(headings):
        side = _side(heading.type, heading.role)
        if not in_reply or side == "client":
            starts.append(at)
        in_reply = side == "model" or (in_reply and side == "unknown")
    return starts


def items_of(raw: bytes) -> list[Any]:
    items: list[Any] = parse(b"[%s]" % raw)
    return items


def read_message(raw: bytes, count: Counter) -> Message:
    items = items_of(raw)
    if not all(isinstance(item, dict) for item in items):
        raise BadRequest("Each entry of 'input' must be an object.")
    role = _role(items[0])
    content = [part for item in items for part in _content(item)]
    text, calls = parts.text_in(content), tuple(_calls(items))
    reasoning = (parts.reasoning_tokens(item, count) for item in items if type_of(item) == "reasoning")
    tokens = parts.said_tokens(text, calls, count) + parts.tokens_besides_text(content, count) + sum(reasoning)
    results = (ToolResult(_answered_id(items[0]), 0, len(text)),) if role == "tool" else ()
    # Clients send the model's items back with more or fewer of their fields.
    others = [part for part in content if not parts.is_text(part)]
    return Message(
        raw=raw,
        role=role,
        text=speech_of(text) if role == "assistant" else text,
        calls=calls,
        results=results,
        opens_turn=role == "user",
        digest=parts.digest_of(["responses", role, text, calls, results, others]),
        tokens=MESSAGE_TOKENS + tokens,
        signed=False,  # OpenAI drops stale reasoning itself
        attachments=parts.attachments_in(content),
        marker=max(map(parts.marker_in, items)),
        imitates_block=role not in INSTRUCTION_ROLES and parts.imitates_block(items, text),
        pins=tuple(filter(None, map(_pin, items))),
        unpins=tuple(filter(None, map(_unpin, items))),
    )


def rewrite_message(raw: bytes, rewrite: Rewrite) -> bytes:
    items = [parts.cleaned(item, rewrite) for item in items_of(raw)]
    item, role = items[0], _role(items[0])
    if role == "user" or (role == "tool" and _takes_text(item)):
        key = "content" if role == "user" else "output"
        item[key] = parts.rewritten_content(item.get(key), rewrite, "input_text")
    elif role == "tool":
        if rewrite.clip_chars:
            parts.clip_texts(_streams(item.get("output")), rewrite.clip_chars)
        if added := (rewrite.prefix + rewrite.suffix).strip():
            items.append({"role": "user", "content": added})
    return b",".join(map(dump, items))


def is_instruction(raw: bytes) -> bool:
    return _is_instruction(raw) if len(raw) <= _CACHED_BYTES else _is_instruction.__wrapped__(abridged(raw).raw)


@lru_cache(maxsize=32)
def _is_instruction(raw: bytes) -> bool:
    item = items_of(raw)[0]
    if not isinstance(item, dict) or type_of(item) not in ("", "message", *_SETTINGS):
        return False
    content = _content(item)
    is_sent_as_user = _role(item) == "user" and all(map(parts.is_text, content))
    return _role(item) in INSTRUCTION_ROLES or (is_sent_as_user and is_only_instructions(parts.text_in(content)))


@lru_cache(maxsize=256)
def _side(kind: str | None, role: str | None) -> str:
    kind = kind or "message"
    if kind == "message":
        return "model" if role == "assistant" else "client"
    if kind in _MADE_BY_THE_MODEL or kind.endswith("_call"):
        return "model"
    return "client" if kind in _SETTINGS or kind.endswith(("_output", "_response", "_trigger")) else "unknown"


def _role(item: dict[str, Any]) -> str:
    """An item that is nobody's speech has the role of the developer, and no text."""
    kind = type_of(item)
    if kind in ("", "message") and isinstance(item.get("role"), str):
        return printable(item["role"])
    if _side(kind[:100], None) == "model":
        return "assistant"
    return "tool" if kind.endswith(("_output", "_response")) or "call_id" in item else "developer"


def _is_call(item: dict[str, Any]) -> bool:
    """Whether an output will follow it. A hosted tool's call holds its own."""
    kind = type_of(item)
    return kind == "mcp_approval_request" or ("call_id" in item and (kind.endswith("_call") or kind == "program"))


def _calls(items: list[dict[str, Any]]) -> Iterator[ToolCall]:
    for item in filter(_is_call, items):
        arguments = next((item[key] for key in _ARGUMENT_KEYS if key in item), "")
        name = item.get("name") or type_of(item).removesuffix("_call")
        yield parts.tool_call(item.get("call_id") or item.get("id", ""), name, arguments)


def _answered_id(item: dict[str, Any]) -> str:
    return printable(str(item.get("call_id") or item.get("approval_request_id") or item.get("id", "")))


def _content(item: dict[str, Any]) -> list[Any]:
    """An item that is neither speech, a call, an output nor reasoning is one opaque part."""
    if type_of(item) in ("", "message") and "role" in item:
        return parts_of(item.get("content"))
    if type_of(item) == "reasoning" or _is_call(item):
        return []
    if _role(item) == "tool" and "output" in item:
        streams = [{"text": holder[key]} for holder, key in _streams(item["output"]) if holder[key]]
        return streams or parts_of(item["output"])
    return [{key: value for key, value in item.items() if key not in ("status", "text")}]


def _streams(output: object) -> list[tuple[dict[str, Any], str]]:
    """Where the output of a `shell_call` has its texts."""
    return [
        (each, key) for each in objects_in(output) for key in ("stdout", "stderr") if isinstance(each.get(key), str)
    ]


def _takes_text(item: dict[str, Any]) -> bool:
    return type_of(item) in ("function_call_output", "custom_tool_call_output") or isinstance(item.get("output"), str)


def _pin(item: dict[str, Any]) -> str:
    kind = type_of(item)
    if kind == "compaction":
        return COMPACTION
    if kind == "mcp_list_tools":
        return f"tools of {item.get('server_label')}"
    if kind in _SETTINGS or kind == "tool_search_output":
        return parts.digest_of({key: value for key, value in item.items() if key not in ("id", "call_id")}).hex()
    # These may be answered steps later.
    is_open = _is_call(item) and (item.get("async") or kind in ("program", "mcp_approval_request"))
    return f"call {item.get('call_id') or item.get('id')}" if is_open else ""


def _unpin(item: dict[str, Any]) -> str:
    if approval := item.get("approval_request_id"):  # the approved call names its request once more
        return "" if item.get("approve") else f"call {approval}"
    return f"call {_answered_id(item)}" if _role(item) == "tool" else ""
