"""Anthropic's Messages API."""

import re

from ctxfold.policies.formats.format import Format
from ctxfold.policies.formats.messages import blocks, reply
from ctxfold.policies.formats.parts import type_of
from ctxfold.policies.formats.request import Request
from ctxfold.policies.formats.sse import EventAssembler
from ctxfold.policies.text.json import dump

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


class Messages(Format):
    name = "messages"
    path = "/messages"
    count_path = "/messages/count_tokens"
    instructions_key = "system"
    schema_keys = ("tools", "output_format")
    output_limit_keys = ("max_tokens",)
    output_event = re.compile(rb'"content_block_')
    last_event = re.compile(rb'"message_stop"')

    read_message = staticmethod(blocks.read_message)
    rewrite_message = staticmethod(blocks.rewrite_message)
    reply_messages = staticmethod(reply.reply_messages)
    usage = staticmethod(reply.usage_of)

    def read_request(self, body: bytes) -> Request:
        request = super().read_request(body)
        request.is_increment = type_of(request.fields.get("thread")) == "continue"
        request.is_compaction = bool(request.fields.get("compaction"))
        return request

    def error_body(self, message: str, status: int, code: str) -> bytes:
        kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
        lead = "prompt is too long. " if code == "context_length_exceeded" else ""  # clients compact on these words
        return dump({"type": "error", "error": {"type": kind, "message": lead + message, "code": code}})

    def error_event(self, message: str, status: int, code: str) -> bytes:
        return b"event: error\ndata: %s\n\n" % self.error_body(message, status, code)

    def stream_assembler(self) -> EventAssembler:
        return reply.StreamAssembler()
