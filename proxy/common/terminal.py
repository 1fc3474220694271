"""Printing. Logged text came from users and models, so it is made inert before it reaches a terminal."""

import json
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import accumulate, zip_longest
from unicodedata import category, east_asian_width

# Control characters, and those that break lines, or reorder or hide text.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FIGURE = re.compile(r"[-+]?[\d,.]+[%x]?")
_GAP = "  "
_NARROWEST_TEXT = 30
_PIPED_COLUMNS = 120


def inert(text: object) -> str:
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", str(text))


def say(text: object = "") -> None:
    print(inert(text), flush=True)  # a closed pipe shows now, while it can still end the command quietly


def print_json(value: object, *, indent: int | None = 2) -> None:
    say(json.dumps(value, ensure_ascii=False, indent=indent))  # the escapes that make it inert are valid JSON


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """One line a row. Columns of figures align right. On a terminal, the last column is shortened to fit."""
    table = [list(map(_cell, row)) for row in (columns, *rows)]
    widths = [max(map(_width, column)) for column in zip(*table, strict=True)]
    is_figures = [all(map(_FIGURE.fullmatch, filter(None, column[1:]))) for column in zip(*table, strict=True)]
    if sys.stdout.isatty():
        room = shutil.get_terminal_size().columns - sum(width + len(_GAP) for width in widths[:-1])
        widths[-1] = min(widths[-1], max(room, _NARROWEST_TEXT))
    table.insert(1, ["─" * width for width in widths])
    say("\n".join(_GAP.join(map(_fitted, row, widths, is_figures)).rstrip() for row in table))


def print_side_by_side(*columns: tuple[str, str]) -> None:
    """Each column is a heading and a text, which is wrapped."""
    total = shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPED_COLUMNS
    width = max(_NARROWEST_TEXT, total // len(columns) - 3)
    sides = [[_cell(heading), "─" * width, *_wrapped(inert(text), width)] for heading, text in columns]
    for row in zip_longest(*sides, fillvalue=""):
        say(" │ ".join(_fitted(cell, width, False) for cell in row).rstrip())


def shortened(text: str, width: int) -> str:
    """On one line of at most `width` columns."""
    return _fitted(_cell(text[: 8 * width]), width, False).rstrip()


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def moment(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp).strftime("%Y-%m-%d %H:%M:%S")


def explain_failure(error: Exception) -> int:
    """Prints a failure that the user can act on, and gives the exit status. Any other is a bug, and is raised."""
    from ctxfold.policies.settings.schema import SettingsError
    from ctxfold.storage.database import StorageError
    from ctxfold.storage.pieces import Damaged
    from ctxfold.storage.records import Ambiguous, NotFound

    if not isinstance(error, SettingsError | StorageError | NotFound | Ambiguous | Damaged | OSError):
        raise error
    prefix = "the record is damaged: " if isinstance(error, Damaged) else ""
    print(inert(f"ctxfold: {prefix}{error}"), file=sys.stderr)
    return 2 if isinstance(error, SettingsError) else 1


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], object]]:
    """A bar on standard error, if that is a terminal. Yields the function that advances it."""
    from tqdm import tqdm

    columns, rows = shutil.get_terminal_size()  # which, unlike tqdm, copes with a terminal that gives no size
    with tqdm(
        desc=label, total=total, unit="", ncols=columns - 1, nrows=rows, leave=False, disable=not sys.stderr.isatty()
    ) as bar:
        yield bar.update


def _cell(value: object) -> str:
    return "" if value is None else f"{value:,}" if type(value) is int else inert(" ".join(str(value).split()))


def _fitted(text: str, width: int, to_right: bool) -> str:
    spare = width - _width(text)
    if spare < 0:
        return _fitted(text[: _fitting_chars(text, width - 1)] + "…", width, False)
    return " " * spare + text if to_right else text + " " * spare


def _wrapped(text: str, width: int) -> Iterator[str]:
    """At spaces where there are any. `textwrap` would take a Chinese character for one column."""
    for line in text.expandtabs(4).split("\n"):
        while (end := _fitting_chars(line, width)) < len(line):
            end = line.rfind(" ", 0, end) + 1 or end
            yield line[:end]
            line = line[end:]
        yield line


def _fitting_chars(text: str, width: int) -> int:
    return sum(total <= width for total in accumulate(map(_character_width, text[: 4 * width])))


def _width(text: str) -> int:
    """In a terminal's columns."""
    return len(text) if text.isascii() else sum(map(_character_width, text))


def _character_width(character: str) -> int:
    return 0 if category(character) in ("Mn", "Me", "Cf") else 2 if east_asian_width(character) in "WF" else 1
