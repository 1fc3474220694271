"""OpenAI's Responses API."""

import re

from msgspec import Raw

from ctxfold.policies.formats.envelope import grouped, listed_body, split_body
from ctxfold.policies.formats.format import Format, heading_of
from ctxfold.policies.formats.request import Request
from ctxfold.policies.formats.responses import items, reply
from ctxfold.policies.formats.sse import EventAssembler
from ctxfold.policies.text.json import BadRequest, TooLarge, dump, parse


class Responses(Format):
    name = "responses"
    path = "/responses"
    count_path = "/responses/input_tokens"
    compaction_path = "/responses/compact"
    messages_key = "input"
    instructions_key = "instructions"
    schema_keys = ("tools", "text")
    output_limit_keys = ("max_output_tokens",)
    output_event = re.compile(rb'"response\.output_')
    last_event = re.compile(rb'"response\.(?:completed|incomplete|failed)"')

    read_message = staticmethod(items.read_message)
    rewrite_message = staticmethod(items.rewrite_message)
    entries = staticmethod(items.items_of)
    reply_messages = staticmethod(reply.reply_messages)
    usage = staticmethod(reply.usage_of)

    def read_request(self, body: bytes) -> Request:
        try:
            listed, (envelope, raws) = body, split_body(body, self.messages_key, least=0)
        except TooLarge:
            raise
        except BadRequest:
            listed = listed_body(body, self.messages_key)
            envelope, raws = split_body(listed, self.messages_key, least=0)
        headings = list(map(heading_of, raws))
        starts = items.message_starts(headings)
        request = self._request(body, *grouped(envelope, raws, starts))
        request.entry_starts, fields = starts, request.fields
        refers = any(each.type == "item_reference" or not (each.type or each.role) for each in headings)
        request.is_increment = refers or bool(fields.get("previous_response_id") or fields.get("conversation"))
        request.is_compaction = bool(headings) and headings[-1].type == "compaction_trigger"
        request.is_respelled = listed is not body
        return request

    def error_event(self, message: str, status: int, code: str) -> bytes:
        # The API's own is flat, but its SDKs raise only on an `error` object.
        nested = parse(self.error_body(message, status, code))
        return b"event: error\ndata: %s\n\n" % dump({**nested["error"], **nested, "type": "error"})

    def stream_assembler(self) -> EventAssembler:
        return reply.StreamAssembler()

    def _is_instruction(self, raw: bytes | Raw) -> bool:
        """Codex opens with AGENTS.md and its environment as messages from the user."""
        return items.is_instruction(bytes(raw))
