"""A client of either format that keeps its own history."""

import json

import pytest

from tests.support.talk import small_talk

both_formats = pytest.mark.parametrize("format", ["responses", "messages"])

TASK = "Audit shelf K-4471, and never reorder anything."
TOOLS = {
    "responses": [{"type": "function", "name": "look_up", "parameters": {"type": "object"}}],
    "messages": [{"name": "look_up", "input_schema": {"type": "object"}}],
}


def record_of(number):
    return f"Record {number}: " + small_talk(1, seed=number)[1]["content"]


def lookups(count, first=0):
    return [("look_up", {"number": number}) for number in range(first, first + count)]


class Client:
    def __init__(self, proxy, format, **own_headers):
        self.proxy, self.format, self.own_headers, self.history = proxy, format, own_headers, []

    def body(self, history=None, **fields):
        history = self.history if history is None else history
        shared = {"model": "test-model", "tools": TOOLS[self.format], **fields}
        if self.format == "messages":
            return {"system": "You audit stock.", "max_tokens": 100, "messages": history, **shared}
        return {"instructions": "You audit stock.", "store": False, "input": history, **shared}

    async def post(self, history=None, path="", **fields):
        return await self.proxy.post(self.format, self.body(history, **fields), path, **self.own_headers)

    async def step(self):
        """Sends the history, and adds the reply with the result of any call. Gives whether there was one."""
        response = await self.post()
        assert response.status == 200, response.data
        if self.format == "messages":
            self.history.append({"role": "assistant", "content": response.data["content"]})
            for use in (block for block in response.data["content"] if block["type"] == "tool_use"):
                result = {"type": "tool_result", "tool_use_id": use["id"], "content": record_of(use["input"]["number"])}
                self.history.append({"role": "user", "content": [result]})
            return response.data["stop_reason"] == "tool_use"
        self.history += response.data["output"]
        if is_call := "call_id" in (call := self.history[-1]):
            output = record_of(json.loads(call["arguments"])["number"])
            self.history.append({"type": "function_call_output", "call_id": call["call_id"], "output": output})
        return is_call

    def add(self, content):
        self.history.append({"role": "user", "content": content})

    async def say(self, content):
        self.add(content)
        while await self.step():
            pass

    async def chat(self, exchanges, seed=0):
        for message in small_talk(exchanges, seed=seed)[1::2]:
            await self.say(message["content"])


def sent_text(upstream):
    return json.dumps(json.loads(upstream.last.body), ensure_ascii=False)
