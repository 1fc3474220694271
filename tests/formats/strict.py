"""A scripted model behind the Responses and Messages APIs. It refuses what they are documented to refuse."""

import hashlib
import json
from itertools import pairwise

from aiohttp import web

from tests.support.upstream import open_stream


class Invalid(Exception):
    pass


class StrictModel:
    """Makes the `calls` that it is given, one in each reply, and then says `text`."""

    def __init__(self):
        self.calls, self.text, self.refusals, self.replies = [], "Done.", [], 0
        self._followers = {}  # by the id of a reasoning item, the id of the item that it led to

    async def answer(self, request):
        body, is_messages = await request.json(), request.path.endswith("/messages")
        try:
            (check_messages if is_messages else self._check_items)(body)
        except Invalid as error:
            self.refusals.append(str(error))
            return web.json_response({"error": {"type": "invalid_request_error", "message": str(error)}}, status=400)
        self.replies += 1
        call = self.calls.pop(0) if self.calls and body.get("tools") else None
        reply = (self._message if is_messages else self._response)(body, call)
        if not body.get("stream"):
            return web.json_response(reply)
        stream = await open_stream(request)
        for number, event in enumerate((message_events if is_messages else response_events)(reply)):
            await stream.write(sse({**event, "sequence_number": number}))
        return stream

    def _message(self, body, call):
        thinking = {"type": "thinking", "thinking": "Let me see.", "signature": signature(body, body["messages"])}
        use = call and {"type": "tool_use", "id": f"toolu_{self.replies}", "name": call[0], "input": call[1]}
        return {
            "id": f"msg_{self.replies}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": [thinking, use or {"type": "text", "text": self.text}],
            "stop_reason": "tool_use" if call else "end_turn",
            "usage": {
                "input_tokens": 7,
                "cache_read_input_tokens": 20,
                "cache_creation_input_tokens": 3,
                "output_tokens": 5,
            },
        }

    def _response(self, body, call):
        number = self.replies
        reasoning = {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": "gAAAA"}
        content = [{"type": "output_text", "text": self.text, "annotations": []}]
        item = {"type": "message", "role": "assistant", "content": content, "id": f"msg_{number}"}
        if call:
            item = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_{number}"}
            item |= {"name": call[0], "arguments": json.dumps(call[1])}
        self._followers[reasoning["id"]] = item["id"]
        usage = {"input_tokens": 30, "input_tokens_details": {"cached_tokens": 20, "cache_write_tokens": 3}}
        return {
            "id": f"resp_{number}",
            "object": "response",
            "created_at": 1,
            "model": body["model"],
            "status": "completed",
            "output": [reasoning, {**item, "status": "completed"}],
            "usage": {
                **usage,
                "output_tokens": 5,
                "output_tokens_details": {"reasoning_tokens": 1},
                "total_tokens": 35,
            },
        }

    def _check_items(self, body):
        items = body.get("input", [])
        if isinstance(items, str) or body.get("previous_response_id"):
            return
        for before, item in pairwise([{}, *items, {}]):
            leads, follows = before.get("id") in self._followers, item.get("id") in self._followers.values()
            if (follows and self._followers.get(before.get("id")) != item["id"]) or (
                leads and item.get("role") == "user"
            ):
                raise Invalid("An item was provided without its reasoning item, or reasoning without its item.")
        calls, outputs = (
            [i["call_id"] for i in items if i.get("type", "").endswith(end) and "call_id" in i]
            for end in ("_call", "_output")
        )
        waiting = {item["call_id"] for item in items if item.get("async")} - set(outputs)
        if sorted(set(calls) - waiting) != sorted(outputs):
            raise Invalid("No tool output found for a call, or no call for an output.")


def blocks_of(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def markers_in(value):
    if isinstance(value, dict):
        inner = (marker for key, item in value.items() if key != "cache_control" for marker in markers_in(item))
        return [*inner, *filter(None, [value.get("cache_control")])]
    return [marker for item in value for marker in markers_in(item)] if isinstance(value, list) else []


def signature(body, messages):
    """Of all that comes before a block, except cache markers."""

    def bare(value):
        if isinstance(value, dict):
            return {key: bare(item) for key, item in value.items() if key != "cache_control" and item is not None}
        return list(map(bare, value)) if isinstance(value, list) else value

    prefix = [body.get("system"), body.get("tools"), [(m["role"], blocks_of(m)) for m in messages]]
    return hashlib.sha256(json.dumps(bare(json.loads(json.dumps(prefix))), sort_keys=True).encode()).hexdigest()


def check_messages(body):
    messages, markers = body["messages"], markers_in([body.get("tools"), body.get("system"), body["messages"]])
    lifetimes = [marker.get("ttl", "5m") for marker in markers]
    if len(markers) + ("cache_control" in body) > 4 or lifetimes != sorted(lifetimes):
        raise Invalid("At most 4 blocks may have cache_control, and the longer lifetime comes first.")
    if messages[0]["role"] != "user":
        raise Invalid("The first message must be the user's.")
    waiting = []
    for at, message in enumerate(messages):
        blocks = blocks_of(message)
        answered = [block.get("tool_use_id") for block in blocks if block["type"] == "tool_result"]
        if not blocks or answered != waiting or any(b["type"] != "tool_result" for b in blocks[: len(answered)]):
            raise Invalid(f"messages.{at}: each tool_use needs its tool_result at the start of the next message.")
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        neighbours = [other["role"] for other in messages[at - 1 : at + 2]]
        if message["role"] == "system" and neighbours not in (["user", "system"], ["user", "system", "assistant"]):
            raise Invalid(f"messages.{at}: a system message stands between a user's and the assistant's.")
        if any(b["type"] == "thinking" and b["signature"] != signature(body, messages[:at]) for b in blocks):
            raise Invalid(f"messages.{at}.content.0: Invalid `signature` in `thinking` block.")


def sse(event):
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


def message_events(message):
    usage = message["usage"]
    yield {
        "type": "message_start",
        "message": {**message, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}},
    }
    for index, block in enumerate(message["content"]):
        texts = {key: block[key] for key in ("text", "thinking", "signature") if key in block}
        empty = dict.fromkeys(texts, "") | ({"input": {}} if "input" in block else {})
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        deltas = [{"type": f"{key}_delta", key: text} for key, text in texts.items()]
        written = json.dumps(block["input"]) if "input" in block else ""
        deltas += [{"type": "input_json_delta", "partial_json": half} for half in (written[:5], written[5:]) if half]
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": message["stop_reason"]}
    yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": usage["output_tokens"]}}
    yield {"type": "message_stop"}


def response_events(response):
    yield {"type": "response.created", "response": {**response, "status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(response["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        empty = {key: kind() for key, kind in (("content", list), ("arguments", str)) if key in item}
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
        if "arguments" in item:
            yield {"type": "response.function_call_arguments.delta", **place, "delta": item["arguments"]}
        for part in item.get("content", ()):
            yield {"type": "response.content_part.added", **place, "content_index": 0, "part": {**part, "text": ""}}
            yield {
                "type": "response.output_text.delta",
                **place,
                "content_index": 0,
                "delta": part["text"],
                "logprobs": [],
            }
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": response}
