"""The rows of the log. `tables.py` says what the columns mean."""

from collections.abc import Mapping
from typing import Any, TypedDict


class Started(TypedDict):
    """What is known of a request before it is sent."""

    id: str
    at: float
    kind: str
    format: str
    tenant: str
    session: str
    user: str | None
    model: str
    policy: str
    action: str
    attempt: int
    turn: int
    step: int
    tokens_in: int
    tokens_sent: int
    tokens_fixed: int
    reused_in: int
    reused_sent: int
    budget: int | None
    window: int | None
    plan_ms: float
    preview: str


class Ended(TypedDict):
    status: int | None
    error: str | None
    prompt_tokens: int | None
    cached_tokens: int | None
    cache_write_tokens: int | None
    completion_tokens: int | None
    first_token_ms: float | None
    total_ms: float | None


class NewRow(Started):
    leaf: bytes
    manifest: bytes


class OutcomeRow(Ended):
    request: str  # the id of the row that it completes
    reply: bytes | None


class Row(Started, Ended):
    """A logged request, as it is shown."""

    seq: int


def columns(row: Mapping[str, object], *names: str) -> dict[str, Any]:
    return {name: row[name] for name in names}
