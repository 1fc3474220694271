"""One message of content blocks. A user's message that holds tool results is read as a tool's."""

from collections.abc import Iterator
from typing import Any

from ctxfold.policies.conversation.instructions import is_only_instructions
from ctxfold.policies.conversation.message import (
    COMPACTION,
    INSTRUCTION_ROLES,
    MESSAGE_TOKENS,
    Message,
    Rewrite,
    ToolResult,
    speech_of,
)
from ctxfold.policies.formats import parts
from ctxfold.policies.formats.parts import objects_in, parts_of, type_of
from ctxfold.policies.text.json import BadRequest, dump, parse, printable
from ctxfold.policies.text.tokens import Counter

_THINKING = ("thinking", "redacted_thinking")
# Results up to this length only acknowledge or refuse a call, so the words after them are what the message is for.
_BRIEF_RESULT_CHARS = 400


def read_message(raw: bytes, count: Counter) -> Message:
    data = parse(raw)
    if not isinstance(data, dict) or not isinstance(data.get("role"), str):
        raise BadRequest("Each entry of 'messages' must be an object with a 'role'.")
    role, blocks = printable(data["role"]), parts_of(data.get("content"))
    results, thinking, uses = (_of_type(blocks, *kinds) for kinds in (["tool_result"], _THINKING, ["tool_use"]))
    own = [block for block in blocks if type_of(block) not in ("tool_result", "tool_use", *_THINKING)]
    content = [*(part for result in results for part in parts_of(result.get("content"))), *own]
    answers, words = tuple(map(_answer, results)), parts.text_in(own)
    text = "\n".join([*(answer for _, answer in answers), *filter(None, [words])])
    calls = tuple(parts.tool_call(use.get("id", ""), use.get("name", ""), use.get("input", {})) for use in uses)
    tokens = parts.said_tokens(text, calls, count) + parts.tokens_besides_text(content, count)
    is_result = bool(results) and not _is_turn(words, answers)
    others = [part for part in content if not parts.is_text(part)]
    return Message(
        raw=raw,
        role="tool" if is_result else role,
        text=text if is_result else speech_of(words) if role == "assistant" else words,
        calls=calls,
        results=tuple(_spans(answers)) if is_result else (),
        opens_turn=role == "user" and not is_result,
        # Without the thinking, which clients take out of earlier turns.
        digest=parts.digest_of(["messages", role, words, calls, answers, others]),
        tokens=MESSAGE_TOKENS * max(1, len(results)) + tokens + parts.reasoning_tokens(thinking, count),
        signed=bool(thinking),
        attachments=parts.attachments_in(content),
        marker=parts.marker_in(data),
        imitates_block=role not in INSTRUCTION_ROLES and parts.imitates_block(data, text),
        answers=() if is_result else answers,
        pins=tuple(_pins(others)),
        unpins=tuple(f"call {block['tool_use_id']}" for block in objects_in(own) if "tool_use_id" in block),
    )


def rewrite_message(raw: bytes, rewrite: Rewrite) -> bytes:
    data = parts.cleaned(parse(raw), rewrite)
    blocks = parts_of(data.get("content"))
    results = _of_type(blocks, "tool_result")
    rest = [block for block in blocks if type_of(block) != "tool_result"]
    if not results:
        if rewrite.strip_thinking:  # the API takes no empty message
            data["content"] = [block for block in blocks if type_of(block) not in _THINKING] or "…"
        data["content"] = parts.rewritten_content(data.get("content"), rewrite)
    elif _is_turn(parts.text_in(rest), tuple(map(_answer, results))):
        data["content"] = [
            *([] if rewrite.drop_answers else results),
            *parts_of(parts.rewritten_content(rest, rewrite)),
        ]
    else:
        _rewrite_results(results, rewrite)
    return dump(data)


def _rewrite_results(results: list[dict[str, Any]], rewrite: Rewrite) -> None:
    """Text after the results can make the model end its turn, so what is added goes inside the last one."""
    if rewrite.clip_chars:
        whole = [(result, "content") for result in results if isinstance(result.get("content"), str)]
        inner = (part for result in results for part in objects_in(result.get("content")) if parts.is_text(part))
        parts.clip_texts([*whole, *((part, "text") for part in inner)], rewrite.clip_chars)
    last = results[-1]
    if rewrite.prefix or rewrite.suffix:
        last["content"] = parts.rewritten_content(last.get("content"), Rewrite(rewrite.prefix, suffix=rewrite.suffix))
    if rewrite.marker:
        last.update(parse(rewrite.marker))


def _of_type(blocks: list[Any], *kinds: str) -> list[dict[str, Any]]:
    return [block for block in blocks if type_of(block) in kinds]


def _answer(result: dict[str, Any]) -> tuple[str, str]:
    return printable(str(result.get("tool_use_id", ""))), parts.text_in(parts_of(result.get("content")))


def _is_turn(words: str, answers: tuple[tuple[str, str], ...]) -> bool:
    is_brief = sum(len(answer) for _, answer in answers) <= _BRIEF_RESULT_CHARS
    return is_brief and bool(words.strip()) and not is_only_instructions(words)


def _spans(answers: tuple[tuple[str, str], ...]) -> Iterator[ToolResult]:
    start = 0
    for call_id, text in answers:
        yield ToolResult(call_id, start, start + len(text))
        start += len(text) + 1


def _pins(blocks: list[Any]) -> Iterator[str]:
    for block in blocks:
        match block:
            case {"type": "compaction"}:
                yield COMPACTION
            case {"type": "tool_reference", "tool_name": name}:
                yield f"tool {name}"
            case {"type": "tool_search_tool_result", "content": {"tool_references": list(references)}}:
                yield from _pins(references)
            case {"type": "mcp_tool_listing", "mcp_server_name": name}:
                yield f"tools of {name}"
            case {"type": "tool_addition" | "tool_removal"}:
                yield parts.digest_of(block).hex()
            case {"type": "server_tool_use" | "mcp_tool_use", "id": call_id}:  # its result may come steps later
                yield f"call {call_id}"
