"""OpenAI's chat completions."""

from typing import Any

from ctxfold.policies.formats.chat import message, reply
from ctxfold.policies.formats.request import Format, StreamReader


class ChatCompletions(Format):
    name = "chat"
    path = "/chat/completions"
    messages_key = "messages"

    is_instruction = staticmethod(message.is_instruction)
    read_message = staticmethod(message.read_message)
    rewrite_message = staticmethod(message.rewrite_message)
    text_message = staticmethod(message.text_message)
    readable = staticmethod(message.readable)
    reply_messages = staticmethod(reply.reply_messages)
    finished_text = staticmethod(reply.finished_text)
    usage = staticmethod(reply.usage_of)
    error_body = staticmethod(reply.error_body)
    ends_stream = staticmethod(reply.ends_stream)
    usage_at_end = staticmethod(reply.usage_at_end)

    def schemas(self, fields: dict[str, Any]) -> list[Any]:
        return [fields[key] for key in ("tools", "functions", "response_format") if fields.get(key)]

    def output_limit(self, fields: dict[str, Any]) -> object:
        return fields.get("max_completion_tokens") or fields.get("max_tokens")

    def without_streaming(self, fields: dict[str, Any]) -> dict[str, Any]:
        if not fields.get("stream"):
            return fields
        return {name: value for name, value in fields.items() if name not in ("stream", "stream_options")}

    def holds_error(self, body: dict[str, Any], /) -> bool:
        return "error" in body

    def error_event(self, body: bytes) -> bytes:
        return b"data: %s\n\n" % body

    def stream_reader(self) -> StreamReader:
        return reply.StreamAssembler()
