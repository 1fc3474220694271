"""Conversations as people have them: bare lists of messages, request bodies, and Claude Code's session files."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from ctxfold.policies.formats.parts import objects_in, parts_of, type_of
from ctxfold.proxy.audit.casefiles import Entry

_ANTHROPIC_BLOCKS = frozenset({"tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document"})
_RESPONSES_PARTS = frozenset({"input_text", "output_text", "input_image"})


def as_cases(entries: list[Entry]) -> list[Entry]:
    """A file of messages becomes one case, and so does each list of messages in a file."""
    objects = objects_in([entry.data for entry in entries])
    if any(each.get("type") in ("user", "assistant") and isinstance(each.get("message"), dict) for each in objects):
        return list(_claude_code_cases(entries))
    if objects and all("role" in each or "type" in each for each in objects) and len(objects) == len(entries):
        lines = {f"messages[{at}]": entry.line for at, entry in enumerate(entries)}
        return [Entry({"messages": objects}, entries[0].line, lines)]
    return [entry._replace(data={"messages": entry.data}) if objects_in(entry.data) else entry for entry in entries]


def as_case_keys(data: dict[str, Any], known: list[str]) -> dict[str, Any]:
    """A request's other fields are left out. A key that looks like a misspelt one of a case stays, to be refused."""
    renamed = {"input": "messages", "instructions": "system"}
    case = {
        renamed.get(key, key): value
        for key, value in data.items()
        if key in known or key in renamed or get_close_matches(str(key), known, 1, 0.8)
    }
    if isinstance(case.get("messages"), str) and "input" in data:
        case["messages"] = [{"role": "user", "content": case["messages"]}]
    return {"format": _format_of(data), **case}


def _format_of(data: dict[str, Any]) -> str:
    messages = objects_in(data.get("messages"))
    kinds = {type_of(part) for message in messages for part in objects_in(message.get("content"))}
    has_items = any("role" not in message and "type" in message for message in messages)
    if data.keys() & {"input", "instructions"} or has_items or kinds & _RESPONSES_PARTS:
        return "responses"
    is_chat = any(message.get("role") == "tool" or "tool_calls" in message for message in messages)
    return "messages" if "system" in data or (kinds & _ANTHROPIC_BLOCKS and not is_chat) else "chat"


def _claude_code_cases(entries: list[Entry]) -> Iterator[Entry]:
    """It writes each block on a line of its own. After a compaction the model saw only what follows."""
    has_main = any(isinstance(e.data, dict) and e.data.get("isSidechain") is False for e in entries)
    messages: list[dict[str, Any]] = []
    line, model = entries[0].line, ""
    for entry in [*entries, Entry({"subtype": "compact_boundary"}, 0, {})]:
        data = entry.data if isinstance(entry.data, dict) else {}
        message = data.get("message")
        if data.get("isSidechain") and has_main:
            continue
        if data.get("subtype") == "compact_boundary":
            if any(each["role"] == "user" for each in messages):
                yield Entry({"format": "messages", "model": model, "messages": messages}, line, {})
            messages, line = [], entry.line
        elif (
            data.get("type") in ("user", "assistant")
            and isinstance(message, dict)
            and message.get("model") != "<synthetic>"
        ):
            model = str(message.get("model") or model)
            if not messages or messages[-1]["role"] != data["type"]:
                messages.append({"role": data["type"], "content": []})
            messages[-1]["content"] += parts_of(message.get("content"))
