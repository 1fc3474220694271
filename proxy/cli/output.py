"""Printing. Logged text came from users and models, so it is made inert before it reaches a terminal."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

# Control characters, and those that reorder or hide text.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_WIDE_ENOUGH = 10_000


def inert(text: object) -> str:
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", str(text))


def console() -> Console:
    """In a pipe, nothing is wrapped or cut to a width."""
    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _WIDE_ENOUGH)


def say(text: object = "") -> None:
    print(inert(text))


def print_json(value: object, *, indent: int | None = 2) -> None:
    print(inert(json.dumps(value, ensure_ascii=False, indent=indent)))  # the escapes are valid JSON


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns of numbers align right. Only the last column is shortened to fit."""
    listed = list(rows)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for at, name in enumerate(columns):
        numeric = any(isinstance(row[at], int | float) for row in listed)
        table.add_column(name, justify="right" if numeric else "left", no_wrap=at < len(columns) - 1)
    for row in listed:
        table.add_row(
            *(Text("" if cell is None else f"{cell:,}" if type(cell) is int else inert(cell)) for cell in row)
        )
    shown = console()
    with shown.capture() as captured:
        shown.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def shortened(text: str, width: int) -> str:
    """On one line of at most `width` columns."""
    line = Text(inert(" ".join(text[: 8 * width].split())))
    line.truncate(width, overflow="ellipsis")
    return line.plain


def moment(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp).strftime("%Y-%m-%d %H:%M:%S")


def explain_failure(error: Exception) -> int:
    """Prints a failure that the user can act on, and gives the exit status. Any other is a bug, and is raised."""
    from policies.schema import SettingsError
    from storage.database import StorageError
    from storage.pieces import Damaged
    from storage.records import Ambiguous, NotFound

    if not isinstance(error, SettingsError | StorageError | NotFound | Ambiguous | Damaged):
        raise error
    prefix = "the record is damaged: " if isinstance(error, Damaged) else ""
    print(inert(f"ctxfold: {prefix}{error}"), file=sys.stderr)
    return 2 if isinstance(error, SettingsError) else 1


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """A bar on standard error, if that is a terminal. Yields the function that advances it."""
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(label, total=total)
        yield lambda steps: bar.advance(task, steps)
