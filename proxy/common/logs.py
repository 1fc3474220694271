"""Operational log lines. They never hold prompt text or credentials."""

import logging
import sys
import traceback
from contextlib import suppress
from typing import Any

import msgspec
import structlog


class _StandardError:
    """A full disk or a closed pipe costs log lines, never requests."""

    def info(self, line: str) -> None:
        with suppress(OSError):
            sys.stderr.write(f"{line}\n")

    warning = error = info


class _LibraryLines(logging.Handler):
    """Libraries quote what they failed on: aiohttp, for one, prints a malformed header with the key in it."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info and record.exc_info[1]
        cause = where(error) if error else f"{record.filename}:{record.lineno}"
        structlog.get_logger().warning("library_warning", library=record.name, cause=cause)


def configure_logging(*, quiet: bool = False) -> None:
    """Readable lines on a terminal, JSON lines anywhere else."""
    renderer: Any = structlog.processors.JSONRenderer(lambda event, **_: msgspec.json.encode(event).decode())
    if sys.stderr.isatty():
        renderer = structlog.dev.ConsoleRenderer(repr_native_str=True)  # repr keeps a client's ids inert
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), renderer],
        wrapper_class=structlog.make_filtering_bound_logger("warning" if quiet else "info"),
        logger_factory=lambda *_: _StandardError(),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_LibraryLines(logging.WARNING)])


def where(error: BaseException) -> str:
    """An unexpected error's type and place. Its message could quote a prompt."""
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    places = " < ".join(f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in reversed(frames))
    return f"{type(error).__name__} at {places}"


def log_embedding_model(model: str, cause: str = "") -> None:
    log = structlog.get_logger()
    (log.warning if cause else log.info)("embedding_model", model=model, cause=cause or None)
