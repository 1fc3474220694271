"""Changes to files, as tools and patches state them."""

import re
from typing import Any, NamedTuple

from ctxfold.policies.agents.vocabulary import argument
from ctxfold.policies.text.json import printable

_FILE = re.compile(r"\*\*\* (Add|Update|Delete) File: (.+)|\*\*\* (Move) to: (.+)|(\+\+\+) (?:b/)?(\S+).*")
_SEARCH_AND_REPLACE = re.compile(r"^[<-]{7} SEARCH\n(.*?)\n={7}\n(.*?)\n?[>+]{7} REPLACE", re.DOTALL | re.MULTILINE)
_PATCH = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: |^--- .*\n\+\+\+ ", re.MULTILINE)


class Edit(NamedTuple):
    path: str
    old: str | None  # None replaces the whole file, and then an empty `new` deletes it
    new: str
    is_everywhere: bool = False


def edits_in_patch(text: str) -> list[Edit]:
    """Of `apply_patch`'s format or a unified diff. Each hunk is one edit, with its context."""
    if not _PATCH.search(text):
        return []
    edits: list[Edit] = []
    path = before = ""
    hunk: list[str] = []
    is_new = False
    rows = text.split("\n")
    for row, following in zip([*rows, "@@"], [*rows[1:], "", ""], strict=True):
        header, names_old_file = _FILE.fullmatch(row), row.startswith("--- ") and following.startswith("+++ ")
        if path and row[:1] in (" ", "+", "-", "") and not header and not names_old_file:
            hunk.append(row)
            continue
        old, new = ("\n".join(each[1:] for each in hunk if each[:1] != other).strip("\n") for other in "+-")
        if old != new:
            edits.append(Edit(path, None if is_new else old, new))
        hunk = []
        if names_old_file:
            before = (row[4:].split() or [""])[0].removeprefix("a/")
        elif header:
            action, named = filter(None, header.groups())
            gone = named if action == "Delete" else path if action == "Move" else before if named == "/dev/null" else ""
            if gone:
                edits.append(Edit(gone.strip(), None, ""))
            path, is_new = "" if named == "/dev/null" else named.strip(), action == "Add" or before == "/dev/null"
    return edits


def edits_in_arguments(arguments: dict[str, Any], path: str) -> list[Edit]:
    listed = arguments.get("edits")
    if isinstance(listed, list):
        return [
            e for one in listed if isinstance(one, dict) for e in edits_in_arguments(one, argument(one, "path") or path)
        ]
    old, new, content = (argument(arguments, meaning) for meaning in ("old", "new", "content"))
    if path and old:
        return [Edit(path, old, new or "", bool(arguments.get("replace_all") or arguments.get("replaceAll")))]
    if path and new:  # an insertion: nothing says what it stands next to
        return [Edit(path, "", new)]
    texts = [printable(value) for value in arguments.values() if isinstance(value, str)]
    blocks = [
        Edit(path, *block) for text in texts if path and "SEARCH" in text for block in _SEARCH_AND_REPLACE.findall(text)
    ]
    is_partial = any("line" in name.lower() or name == "append" for name in arguments) or arguments.get("mode") in (
        "a",
        "append",
    )
    if path and content is not None and not blocks:
        return [Edit(path, "" if is_partial else None, content)]
    return blocks or [edit for text in texts for edit in edits_in_patch(text)]
