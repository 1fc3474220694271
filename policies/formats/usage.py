"""The tokens that an upstream says it has billed."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ctxfold.policies.text.json import count_in


class Usage(NamedTuple):
    prompt_tokens: int | None = None  # the cached ones among them
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    completion_tokens: int | None = None


def usage_reader(reply: dict[str, Any], details_key: str = "") -> Callable[..., int | None]:
    """A function that gives the first of the named counts which the reply's usage, or its details, hold."""
    usage = reply["usage"] if isinstance(reply.get("usage"), dict) else {}
    flat = usage | usage[details_key] if isinstance(usage.get(details_key), dict) else usage
    return lambda *keys: next((tokens for key in keys if (tokens := count_in(flat.get(key))) is not None), None)
