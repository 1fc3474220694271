"""Replies: a stream assembled into one message, and what that says."""

from collections import defaultdict
from typing import Any

from ctxfold.policies.formats.parts import objects_in
from ctxfold.policies.formats.sse import EventAssembler
from ctxfold.policies.formats.usage import Usage, usage_reader
from ctxfold.policies.text.json import count_in, dump, read_object


class StreamAssembler(EventAssembler):
    def __init__(self) -> None:
        super().__init__()
        self._message: dict[str, Any] = {}
        self._usage: dict[str, Any] = {}
        self._blocks: dict[int, dict[str, Any]] = {}
        self._fragments: defaultdict[tuple[int, str], list[Any]] = defaultdict(list)  # by block and key

    def completion(self) -> dict[str, Any]:
        blocks = {at: dict(block) for at, block in self._blocks.items()}
        for (at, key), fragments in self._fragments.items():
            block = blocks.setdefault(at, {"type": "text"})
            if key == "citation":
                block["citations"] = fragments
            elif key == "partial_json":
                block["input"] = read_object("".join(fragments).encode(errors="backslashreplace"))
            else:
                block[key] = "".join([block[key] if isinstance(block.get(key), str) else "", *fragments])
        return {**self._message, "content": [block for _, block in sorted(blocks.items())], "usage": self._usage}

    def _take(self, events: list[bytes]) -> None:
        for event in map(read_object, events):
            at = count_in(event.get("index")) or 0
            match event:
                case {"type": "content_block_delta", "delta": dict(delta)}:
                    for key, value in delta.items():
                        if key == "citation" or (key != "type" and value and isinstance(value, str)):
                            self._fragments[at, key].append(value)
                case {"type": "content_block_start", "content_block": dict(block)}:
                    self._blocks[at] = block
                case {"type": "message_start", "message": dict(message)}:
                    self._update(message, message.get("usage"))
                case {"type": "message_delta", "delta": dict(delta)}:
                    self._update(delta, event.get("usage"))
                case {"type": "message_stop"}:
                    self._done = True
                case {"error": error} if error:
                    self._message["error"], self._done = error, True

    def _update(self, fields: dict[str, Any], usage: object) -> None:
        """The counts are totals so far, and a later event may leave some out."""
        self._message.update(fields)
        if isinstance(usage, dict):
            self._usage.update({key: value for key, value in usage.items() if value or key not in self._usage})


def reply_messages(message: dict[str, Any]) -> list[bytes]:
    content = objects_in(message.get("content"))
    return [dump({"role": "assistant", "content": content})] if content else []


def usage_of(message: dict[str, Any]) -> Usage:
    first = usage_reader(message)
    plain, read, written = map(first, ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"))
    total = None if plain is None else count_in(plain + (read or 0) + (written or 0))
    return Usage(total, read, written, first("output_tokens"))
