"""Choosing among the file regions that still hold."""

from collections.abc import Sequence
from posixpath import basename

from ctxfold.policies.agents.regions import Files, Region
from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.steps import Step
from ctxfold.policies.memory.quoting import Quoter
from ctxfold.policies.settings.policy import Tools
from ctxfold.policies.state.lines import GAP, Line
from ctxfold.policies.text.terms import terms

_RECENT_STEPS = 200
_BLOCK_LINES = 8
_HALF_LIFE_STEPS = 16
_FOCUSED_LINES = 15  # the agent chose a short region on purpose; most of a long one only came along
_BASE_RELEVANCE = 0.15
_READ_CHARS_PER_TOKEN = 40  # about ten times what fits is weighed; weaker regions would not be chosen


def file_lines(
    every: Sequence[Step], kept: int, quoter: Quoter, tools: Tools, room: int, visible: str, focus: str
) -> list[Line]:
    """The blocks most likely to be edited next. `focus` is what the agent has been saying lately."""
    recent, files = every[-_RECENT_STEPS:], Files(quoter.history, tools)
    for number, step in enumerate(recent):
        files.follow(number, step, is_visible=step.message >= kept)
    regions = files.regions
    weights = [_weight(region, len(recent), files.last_used[basename(region.path)]) for region in regions]
    wanted, blocks, unread = set(terms(focus)), [], _READ_CHARS_PER_TOKEN * room
    for order in sorted(range(len(regions)), key=lambda order: -weights[order]):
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
    return _lines(chosen, regions, quoter.history)


def _weight(region: Region, steps: int, file_used: int) -> float:
    age = steps - (region.step + 4 * file_used) / 5
    focus = min(1, (_FOCUSED_LINES / (region.text.count("\n") + 1)) ** 0.5)
    return round(float(0.5 ** (age / _HALF_LIFE_STEPS) * focus), 12)


def _lines(chosen: dict[tuple[int, int], list[str]], regions: Sequence[Region], history: History) -> list[Line]:
    """One for each region. A row of its own marks each gap."""
    texts: dict[int, list[str]] = {}
    for (order, start), block in sorted(chosen.items()):
        is_apart = order in texts and (order, start - _BLOCK_LINES) not in chosen
        texts.setdefault(order, []).extend([GAP.strip(), *block] if is_apart else block)
    return [_line(regions[order], order, rows, history) for order, rows in texts.items()]


def _line(region: Region, order: int, rows: list[str], history: History) -> Line:
    at = region.message
    return Line(
        "files",
        "\n" + "\n".join(rows),
        "call" if region.origin == "written" else "tool",
        history.turns[at],
        at,
        len(history.messages[at].quotable) + order,  # after the message's other lines
        reason="a file region in use",
        is_excerpt=True,
        subject=region.path,
        is_edited=region.origin == "edited",
    )
