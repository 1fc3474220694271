"""Operational log lines. They never hold prompt text or credentials."""

import sys
import traceback
from typing import Any

import msgspec
import structlog


def configure_logging(*, quiet: bool = False) -> None:
    """Readable lines on a terminal, JSON lines anywhere else."""
    renderer: Any = structlog.processors.JSONRenderer(lambda event, **_: msgspec.json.encode(event).decode())
    if sys.stderr.isatty():
        renderer = structlog.dev.ConsoleRenderer(repr_native_str=True)  # repr keeps a client's ids inert
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), renderer],
        wrapper_class=structlog.make_filtering_bound_logger("warning" if quiet else "info"),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )


def where(error: BaseException) -> str:
    """An unexpected error's type and place. Its message could quote a prompt."""
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    places = " < ".join(f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in reversed(frames))
    return f"{type(error).__name__} at {places}"
