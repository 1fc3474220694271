"""Content parts, which all the formats spell much alike."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from blake3 import blake3

from ctxfold.policies.conversation.message import Rewrite, ToolCall, clipped
from ctxfold.policies.text.json import dump, parse, printable
from ctxfold.policies.text.tags import holds_tag, without_tags, without_tags_or_their_start
from ctxfold.policies.text.tokens import Counter

# Attachments are priced by pixels, seconds or pages, which the body does not tell.
ATTACHMENT_TOKENS = 800
LOW_DETAIL_IMAGE_TOKENS = 85

_ATTACHMENTS = {
    **dict.fromkeys(("image_url", "image", "input_image", "computer_screenshot", "image_generation_call"), "image"),
    **dict.fromkeys(("input_audio", "audio_url"), "audio"),
    **dict.fromkeys(("file", "document", "input_file"), "file"),
    **dict.fromkeys(("video_url", "input_video"), "video"),
}
_CACHE_MARKERS = ("cache_control", "prompt_cache_breakpoint")
_CIPHERTEXT = frozenset({"encrypted_content", "encrypted_stdout", "encrypted_index", "signature", "data"})
_CIPHERTEXT_OVERHEAD = 650  # bytes
# What the model itself wrote for a program to read, or under a signature.
_NEVER_ESCAPED = frozenset({"thinking", "signature", "encrypted_content", "arguments", "input", "reasoning_details"})
# A backslash or a surrogate pair, which stay; else a lone surrogate.
_ESCAPE = re.compile(r"\\(?:(\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|u[dD][89a-fA-F]\w\w)")


def parts_of(content: object) -> list[Any]:
    if isinstance(content, list):
        return content
    if isinstance(content, dict):  # lenient servers take one part without a list around it
        return [content]
    return [{"type": "text", "text": content}] if content else []


def objects_in(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def type_of(part: object) -> str:
    kind = part.get("type") if isinstance(part, dict) else None
    return kind if isinstance(kind, str) else ""


def is_text(part: object) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def text_in(parts: Iterable[Any]) -> str:
    return printable("\n".join(part["text"] for part in parts if is_text(part)))


def attachments_in(parts: Iterable[Any]) -> tuple[str, ...]:
    return tuple(kind for part in parts if (kind := _ATTACHMENTS.get(type_of(part))))


def tokens_besides_text(parts: Iterable[Any], count: Counter) -> int:
    return sum(_part_tokens(part, count) for part in parts if not is_text(part))


def reasoning_tokens(value: object, count: Counter) -> int:
    """Reasoning may come as text, as ciphertext, or as both."""
    return max(_text_and_ciphertext_tokens(value, count))


def tool_call(call_id: object, name: object, arguments: object) -> ToolCall:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    if "\\u" in text:  # arguments are JSON within JSON, and get parsed once more
        text = _ESCAPE.sub(lambda found: found[0] if found[1] else "?", text)
    return ToolCall(printable(str(call_id)), printable(str(name)), printable(text))


def said_tokens(text: str, calls: Iterable[ToolCall], count: Counter) -> int:
    return count("\n".join([without_tags(text), *(call.name + call.arguments for call in calls)]))


def digest_of(value: object) -> bytes:
    """Nulls, empty lists, the order of keys and cache markers make no difference."""
    return digest_of_canonical(_canonical(value))


def digest_of_canonical(canonical: object) -> bytes:
    try:
        return blake3(msgspec.json.encode(canonical, order="sorted")).digest(16)
    except UnicodeEncodeError:  # a lone surrogate
        return blake3(dump(canonical, sort_keys=True)).digest(16)


def marker_in(message: dict[str, Any]) -> bytes:
    """The last cache marker, with its key."""
    found = [{key: holder[key]} for holder in _marker_holders(message) for key in _CACHE_MARKERS if holder.get(key)]
    return dump(found[-1]) if found else b""


def imitates_block(value: object, text: str) -> bool:
    """`text` is that of all the parts together, since a tag may lie across two."""
    others = (each for _, each in _strings(value, skipped=_NEVER_ESCAPED) if each is not text)
    return holds_tag(text) or any(map(holds_tag, others))


def cleaned(message: dict[str, Any], rewrite: Rewrite) -> dict[str, Any]:
    """With the changes of `rewrite` that do not depend on where a format keeps its text."""
    for holder in _marker_holders(message) if rewrite.unmark else ():
        for key in _CACHE_MARKERS:
            holder.pop(key, None)
    changed: dict[str, Any] = _escaped(message) if rewrite.escape else message
    return changed


def rewritten_content(content: object, rewrite: Rewrite, text_type: str = "text") -> object:
    """A string stays a string, unless it is given a marker."""
    if not (rewrite.prefix or rewrite.suffix or rewrite.clip_chars or rewrite.marker):
        return content
    if not isinstance(content, list | dict):
        text = (
            rewrite.prefix + clipped(content if isinstance(content, str) else "", rewrite.clip_chars) + rewrite.suffix
        )
        return [{"type": text_type, "text": text, **parse(rewrite.marker)}] if rewrite.marker and text else text
    parts = parts_of(content)
    if rewrite.clip_chars:
        clip_texts([(part, "text") for part in parts if is_text(part)], rewrite.clip_chars)
    if rewrite.prefix:
        parts.insert(0, {"type": text_type, "text": rewrite.prefix})
    if rewrite.suffix:
        # A marker in front of the added text would leave it out of the cache.
        marked = parts[-1] if parts and isinstance(parts[-1], dict) else {}
        marker = {key: marked.pop(key) for key in _CACHE_MARKERS if key in marked}
        parts.append({"type": text_type, "text": rewrite.suffix, **marker})
    markable = [part for part in objects_in(parts) if part.get("text") != ""]
    if rewrite.marker and markable:
        markable[-1].update(parse(rewrite.marker))
    return parts


def clip_texts(places: list[tuple[dict[str, Any], str]], chars: int) -> None:
    """Shares `chars` out among the texts under these keys, by their lengths."""
    total = sum(len(holder[key]) for holder, key in places) or 1
    for holder, key in places:
        holder[key] = clipped(holder[key], max(1, chars * len(holder[key]) // total))


def _part_tokens(part: object, count: Counter) -> int:
    match part:
        case {"image_url": {"detail": "low"}} | {"type": "input_image", "detail": "low"}:
            return LOW_DETAIL_IMAGE_TOKENS
        case {"type": "document", "source": {"type": "text", "data": str(text)}}:
            return count(printable(text))
    if type_of(part) in _ATTACHMENTS:
        return ATTACHMENT_TOKENS
    raw = dump(part)
    is_encrypted = b'"encrypted_' in raw or b'"base64"' in raw
    return sum(_text_and_ciphertext_tokens(part, count)) if is_encrypted else count(raw.decode())


def _text_and_ciphertext_tokens(value: object, count: Counter) -> tuple[int, int]:
    texts, hidden = [], 0
    for key, text in _strings(value):
        if key in _CIPHERTEXT:
            hidden += max(0, len(text) * 3 // 4 - _CIPHERTEXT_OVERHEAD) // 4
        elif text and key not in ("type", "id", "status", "format"):
            texts.append(text)
    return count(printable("\n".join(texts))) if texts else 0, hidden


def _strings(value: object, key: str = "", skipped: frozenset[str] = frozenset()) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item, key, skipped)
    elif isinstance(value, dict):
        for name, item in value.items():
            if name not in skipped:
                yield from _strings(item, name, skipped)


def _escaped(value: object) -> Any:
    if isinstance(value, list):
        return list(map(_escaped, value))
    if isinstance(value, dict):
        return {key: item if key in _NEVER_ESCAPED else _escaped(item) for key, item in value.items()}
    return without_tags_or_their_start(value) if isinstance(value, str) else value


def _marker_holders(holder: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for key in ("content", "output", "tool_calls"):
        for inner in objects_in(holder.get(key)):
            yield from _marker_holders(inner)
    yield holder


def _canonical(value: object) -> object:
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    if isinstance(value, dict):
        return {k: _canonical(v) for k, v in value.items() if v is not None and v != [] and k not in _CACHE_MARKERS}
    return value
