"""OpenAI's chat completions."""

import re

from ctxfold.policies.formats.chat import message, reply
from ctxfold.policies.formats.format import Format
from ctxfold.policies.formats.sse import EventAssembler


class ChatCompletions(Format):
    name = "chat"
    path = "/chat/completions"
    schema_keys = ("tools", "functions", "response_format")
    output_limit_keys = ("max_completion_tokens", "max_tokens")
    output_event = re.compile(rb'"choices"\s*:\s*\[\s*\{')
    last_event = re.compile(rb"[\r\n]data: ?\[DONE\]")

    read_message = staticmethod(message.read_message)
    rewrite_message = staticmethod(message.rewrite_message)
    reply_messages = staticmethod(reply.reply_messages)
    finished_text = staticmethod(reply.finished_text)
    usage = staticmethod(reply.usage_of)

    def error_event(self, message: str, status: int, code: str) -> bytes:
        return b"data: %s\n\n" % self.error_body(message, status, code)

    def stream_assembler(self) -> EventAssembler:
        return reply.StreamAssembler()
