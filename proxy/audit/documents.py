"""Logged records in the forms that people and other programs read."""

import hashlib
from typing import Any

import msgspec

from ctxfold.policies.text.json import read_object
from ctxfold.storage.records import Record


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
        "embedding_model": record.extras.embedder or "bundled",
        "policy_text": msgspec.json.decode(record.policy_text),
        "lines": [line.as_document() for block in record.state.blocks for line in block.lines],
    }
