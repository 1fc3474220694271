"""The openai SDK, set up for ctxfold's own calls."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from openai import AsyncOpenAI


ANTHROPIC_VERSION = "2023-06-01"


def sdk_client(url: str, api_key: str | None, timeout_seconds: float) -> "AsyncOpenAI":
    """Without a key it sends a dummy, never the OPENAI_API_KEY that the SDK would pick up for some other server."""
    # Imported here because it takes half a second, and most deployments make no calls of their own.
    from openai import AsyncOpenAI

    return AsyncOpenAI(base_url=url, api_key=api_key or "none", timeout=timeout_seconds, max_retries=0)


def failure_of(error: Exception) -> tuple[int, str]:
    """A status and a cause for the log. An error's own text could quote the prompt or the key."""
    status: int = getattr(error, "status_code", 502)
    return status, f"{type(error).__name__}, status {status}" if hasattr(error, "status_code") else type(error).__name__
