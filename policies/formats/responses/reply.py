"""Replies: a stream assembled into one response, and what a response says."""

from itertools import pairwise
from typing import Any

from ctxfold.policies.formats.format import heading_of
from ctxfold.policies.formats.parts import objects_in, type_of
from ctxfold.policies.formats.responses.items import message_starts
from ctxfold.policies.formats.sse import EventAssembler
from ctxfold.policies.formats.usage import Usage, usage_reader
from ctxfold.policies.text.json import count_in, dump, read_object

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class StreamAssembler(EventAssembler):
    def __init__(self) -> None:
        super().__init__()
        self._response: dict[str, Any] = {}
        self._items: dict[int, dict[str, Any]] = {}
        self._unfinished: dict[int, list[str]] = {}  # the text so far of each message that is not done

    def completion(self) -> dict[str, Any]:
        """Some servers leave the output out of their last event."""
        begun = {at: _message("".join(fragments)) for at, fragments in self._unfinished.items()}
        output = self._response.get("output") or [item for _, item in sorted((begun | self._items).items())]
        return {**self._response, "output": output}

    def _take(self, events: list[bytes]) -> None:
        for event in map(read_object, events):
            kind, at = type_of(event), count_in(event.get("output_index"))
            at = len(self._items) if at is None else at
            if kind == "response.output_text.delta" and isinstance(event.get("delta"), str):
                self._unfinished.setdefault(at, []).append(event["delta"])
            elif kind == "response.output_item.done" and isinstance(event.get("item"), dict):
                self._items[at] = event["item"]
                self._unfinished.pop(at, None)
            elif isinstance(event.get("response"), dict):
                self._response.update({key: value for key, value in event["response"].items() if value is not None})
                self._done |= kind in _LAST_EVENTS
            elif kind == "error" or event.get("error"):
                self._response["error"], self._done = event.get("error") or event, True


def reply_messages(response: dict[str, Any]) -> list[bytes]:
    raws = list(map(dump, objects_in(response.get("output"))))
    edges = [*message_starts(list(map(heading_of, raws))), len(raws)]
    return [b",".join(raws[start:end]) for start, end in pairwise(edges)]


def usage_of(response: dict[str, Any]) -> Usage:
    first = usage_reader(response, "input_tokens_details")
    return Usage(first("input_tokens"), first("cached_tokens"), first("cache_write_tokens"), first("output_tokens"))


def _message(text: str) -> dict[str, Any]:
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
