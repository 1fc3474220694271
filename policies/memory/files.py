"""The regions of files that an agent has read or written, brought up to date with its later edits."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from ctxfold.policies.conversation.steps import Step
from ctxfold.policies.memory.quoting import Quoter
from ctxfold.policies.state.lines import Line
from ctxfold.policies.text.json import printable
from ctxfold.policies.text.lexicon import lexicon
from ctxfold.policies.text.terms import terms

_NUMBERED = re.compile(r"^ *\d+(?:\t|→|\| ?|: )(.*)$", re.MULTILINE)
_SHOWS_FILE = re.compile(r"(?:^|&& )(?:cat|nl|head|tail|sed -n) (?:[^<>|&;\s]+ ){0,3}([\w./~-]+\.\w+)(?: \| [^>]*)?$")
_RECENT_STEPS = 200
_BLOCK_LINES = 12
_HALF_LIFE_STEPS = 12
_FOCUSED_LINES = 25  # the agent chose a short region on purpose; most of a long one only came along
_BASE_RELEVANCE = 0.3
_READ_CHARS_PER_TOKEN = 40  # about ten times what fits is weighed; weaker regions would not be chosen


@dataclass
class _Region:
    path: str
    text: str
    message: int
    step: int  # the last one that showed or changed it
    written: bool


def file_lines(all_steps: Sequence[Step], kept: int, quoter: Quoter, room: int, visible: str, focus: str) -> list[Line]:
    """The blocks most likely to be edited next. `focus` is what the agent has been saying lately."""
    recent = all_steps[-_RECENT_STEPS:]
    regions, last_used = _regions(recent)
    folded = {order: region for order, region in enumerate(regions) if region.message < kept or region.written}
    weights = {order: _weight(region, len(recent), last_used[region.path]) for order, region in folded.items()}
    wanted, blocks, unread = set(terms(focus)), [], _READ_CHARS_PER_TOKEN * room
    for order in sorted(weights, key=lambda order: -weights[order]):
        rows = regions[order].text.split("\n")
        for start in range(0, len(rows), _BLOCK_LINES):
            block = rows[start : start + _BLOCK_LINES]
            held = set(terms("\n".join(block)))
            relevance = len(held & wanted) / (len(held) + 4)
            blocks.append((-round(weights[order] * (_BASE_RELEVANCE + relevance), 9), order, start, block))
        if (unread := unread - len(regions[order].text)) < 0:
            break
    chosen: dict[tuple[int, int], list[str]] = {}
    known: set[tuple[str, str]] = set()
    for _, order, start, block in sorted(blocks):
        if room < 40:
            break
        path, text = regions[order].path, "\n".join(block)
        fresh = [row for row in map(str.strip, block) if (path, row) not in known and row not in visible]
        if not fresh or not quoter.allows(text):
            continue
        continues = (order, start - _BLOCK_LINES) in chosen or (order, start + _BLOCK_LINES) in chosen
        cost = quoter.count(text) + (1 if continues else 10 + quoter.count(path))
        if cost <= room:
            room -= cost
            chosen[order, start] = block
            known.update((path, row) for row in fresh)
    return _lines(chosen, regions, quoter)


def _weight(region: _Region, steps: int, file_used: int) -> float:
    age = steps - (region.step + 4 * file_used) / 5
    focus = min(1, (_FOCUSED_LINES / (region.text.count("\n") + 1)) ** 0.5)
    return round(float(0.5 ** (age / _HALF_LIFE_STEPS) * focus), 12)


def _lines(chosen: dict[tuple[int, int], list[str]], regions: Sequence[_Region], quoter: Quoter) -> list[Line]:
    runs: list[tuple[int, int, list[str]]] = []
    for (order, start), block in sorted(chosen.items()):
        if (order, start - _BLOCK_LINES) in chosen:
            runs[-1][2].extend(block)
        else:
            runs.append((order, start, list(block)))
    reason = "a file region in use"
    return [
        quoter.span("files", regions[order].message, start, "\n" + "\n".join(rows), reason, remark=regions[order].path)
        for order, start, rows in runs
    ]


def _regions(recent: Sequence[Step]) -> tuple[list[_Region], dict[str, int]]:
    by_path: dict[str, list[_Region]] = {}
    last_used: dict[str, int] = {}
    for number, step in enumerate(recent):
        arguments = step.arguments
        path, result = _path(arguments), step.result or ""
        for known in by_path:
            if known.rpartition("/")[2] in step.call.arguments:
                last_used[known] = number
        if not path or lexicon().has("failure", result[:200]):
            continue
        regions = by_path.setdefault(path, [])
        last_used[path] = number
        content, old, new = (_argument(arguments, name) for name in ("content", "old", "new"))
        if content:
            regions[:] = [_Region(path, content, step.message, number, True)]
            continue
        if old and not _apply_edit(regions, old, new, number) and new:
            regions.append(_Region(path, new, step.message, number, True))
        numbered = _NUMBERED.findall(result)
        shown = "\n".join(numbered) if len(numbered) > 2 else "" if old or new else result
        if shown.count("\n") > 1:
            regions[:] = [region for region in regions if region.text not in shown]
            regions.append(_Region(path, shown, step.message + 1, number, bool(new)))
    return [region for regions in by_path.values() for region in regions], last_used


def _apply_edit(regions: list[_Region], old: str, new: str, step: int) -> bool:
    """Whether a region held the edited text. One that held only part of it loses the rows that changed."""
    changed = {row.strip() for row in old.split("\n") if len(row.strip()) > 20 and row.strip() not in new}
    applied = False
    for region in list(regions):
        if old in region.text:
            region.text, applied = region.text.replace(old, new, 1), True
            if region.written:
                region.step = step
        elif any(row in region.text for row in changed):
            regions.remove(region)
            stretches = groupby(region.text.split("\n"), key=lambda row: row.strip() in changed)
            regions += [replace(region, text="\n".join(rows)) for is_stale, rows in stretches if not is_stale]
    return applied


def _path(arguments: dict[str, Any]) -> str:
    shown = _SHOWS_FILE.search(_argument(arguments, "command")[:500])
    return _argument(arguments, "path") or (shown[1] if shown else "")


def _argument(arguments: dict[str, Any], meaning: str) -> str:
    values = (arguments.get(name) for name in lexicon().file_arguments[meaning])
    return printable(next((value for value in values if isinstance(value, str)), ""))
