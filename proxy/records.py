"""Logged records in the forms that people and other programs read."""

import hashlib
from typing import Any

import msgspec

from policies.wire.reply import message_of, read_object
from policies.wire.values import dump, parse
from storage.records import Record


def as_document(record: Record) -> dict[str, Any]:
    """Both bodies are strings, so that encoding them as UTF-8 gives back the exact bytes."""
    reply = record.reply
    return {
        **record.row,
        "reason": record.manifest.reason,
        "erased": record.manifest.erased,
        "received": record.received.decode(),
        "received_sha256": hashlib.sha256(record.received).hexdigest(),
        "sent": record.sent and record.sent.decode(),
        "sent_sha256": record.sent and hashlib.sha256(record.sent).hexdigest(),
        "reply": reply and (read_object(reply) or reply.decode(errors="replace")),
        "policy_text": msgspec.json.decode(record.policy_text),
        "lines": [msgspec.structs.asdict(line) for block in record.state.blocks for line in block.lines],
    }


def reply_text(reply: bytes) -> str:
    """The first choice, or the body as it is if there is none."""
    message = message_of(read_object(reply))
    return readable(parse(message)) if message else reply.decode(errors="replace")


def readable(message: dict[str, Any]) -> str:
    """A message's text, with a placeholder for each attachment and a line for each tool call."""
    content = message.get("content")
    parts = content if isinstance(content, list) else [{"text": content}] if content else []
    texts = [str(p.get("text", f"[{p.get('type')}]")) if isinstance(p, dict) else str(p) for p in parts]
    calls = message.get("tool_calls")
    return "\n".join(texts + [f"[call] {dump(call).decode()}" for call in (calls if isinstance(calls, list) else ())])
