"""A logged conversation as an eval case."""

from typing import Any

from ctxfold.policies.text.json import parse
from ctxfold.proxy.audit.logged import Reader, prompt_source
from ctxfold.proxy.audit.traffic import facts_held, key_facts
from ctxfold.storage.records import Record


def as_case(record: Record) -> dict[str, Any]:
    """A case that expects the user's rules and key facts which this prompt held."""
    arguments, state = prompt_source(record, Reader())
    request, history, _ = arguments
    held = facts_held(key_facts(arguments), history, history, state)
    business = record.extras.business
    case = {
        "id": record.row["session"],
        "model": record.row["model"],
        "budget": record.row["budget"],
        "tools": request.fields.get("tools"),
        "state": business and parse(business.text.encode()),
        "messages": [parse(raw) for raw in (*request.system, *(message.raw for message in history.messages))],
        "must_contain": [item.said.text for item in held],
        "must_not_contain": [],
    }
    return {key: value for key, value in case.items() if value is not None}
