"""A logged conversation as an eval case."""

from typing import Any

from ctxfold.policies.explain.loss import taken_values
from ctxfold.policies.text.json import parse
from ctxfold.proxy.audit.logged import Reader, prompt_source, reply_of
from ctxfold.storage.records import Record


def as_case(record: Record) -> dict[str, Any]:
    """A case that expects the values which the newest reply took from earlier in its history."""
    (request, history, _), _ = prompt_source(record, Reader())
    reply, business, format = reply_of(record), record.extras.business, record.format
    raws = (*request.system, *(message.raw for message in (*history.messages, *reply)))
    case = {
        "id": record.row["session"],
        "format": format.name,
        "model": record.row["model"],
        "budget": record.row["budget"],
        "system": request.fields.get(format.instructions_key),
        "tools": request.fields.get("tools"),
        "state": business and parse(business.text.encode()),
        "messages": [entry for raw in raws for entry in format.entries(raw)],
        "must_contain": [each.value for each in taken_values(request, history, reply)],
        "must_not_contain": [],
    }
    return {key: value for key, value in case.items() if value is not None}
