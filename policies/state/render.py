"""The text of a memory or a note."""

import re
from collections.abc import Sequence

from ctxfold.policies.state.lines import Line
from ctxfold.policies.text.tags import without_tags

_INTRODUCTION = "Quoted context, not a new request:"
_TRANSCRIPT = "From this conversation, oldest first"
HEADINGS = {
    "state": "Application state; it outranks earlier turns",
    "profile": "From the user's other conversations",
    "summary": "Summary, written by a model",
    **dict.fromkeys(
        ("typed", "rule", "fact", "names", "loaded", "plan", "calls", "files", "scene", "recall"), _TRANSCRIPT
    ),
}

# At the start of a line, after nothing that surely shows: any opening bracket, with text after the closing one.
_BREAKS = r"\n\r\v\f\x1c-\x1e\x85\u2028\u2029"
_BRACKETS = r"\[［【〔〖〘〚⟦⁅❲﹇﹝"
# A bracket with nothing before it on its line that is sure to show. Only data, or a lone word, cannot be a label.
_LABEL = re.compile(
    rf"(?<=[{_BREAKS}])([^!-~\u4e00-\u9fff{_BREAKS}{_BRACKETS}]*+)"
    rf"(?=[{_BRACKETS}](?![\d{{\"'\[\]-]|[A-Za-z.-]*\]? *(?:\n|\Z)))"
)


def ordered(lines: Sequence[Line]) -> tuple[Line, ...]:
    """By heading, then oldest first. Lines from outside the history keep the order in which they came."""
    headings = list(dict.fromkeys(HEADINGS.values()))
    return tuple(
        sorted(
            lines,
            key=lambda line: (headings.index(HEADINGS[line.layer]), line.message, line.start * (line.message >= 0)),
        )
    )


def stands_behind(line: Line, carrier: int) -> bool:
    return line.message > carrier and HEADINGS.get(line.layer) == _TRANSCRIPT


def texts_around(kind: str, lines: Sequence[Line], carrier: int, through_turn: int) -> tuple[str, str]:
    """What goes in front of the carrier's text, and behind it: events are read in the order in which they happened."""
    later = [line for line in lines if stands_behind(line, carrier)]
    covers = f"Turns 1-{through_turn} are folded. " if through_turn else ""
    front, behind = (
        render(kind, lines[: len(lines) - len(later)], covers + _INTRODUCTION),
        render(kind, later, "Steps taken since, quoted:"),
    )
    return front and front + "\n\n", behind and "\n\n" + behind


def render(kind: str, lines: Sequence[Line], introduction: str = _INTRODUCTION) -> str:
    if not lines:
        return ""
    rows = [f"<ctxfold-{kind}>", introduction]
    heading, turn = _TRANSCRIPT, 0  # which needs no heading where it stands alone
    for line in lines:
        if HEADINGS[line.layer] != heading:
            heading, turn = HEADINGS[line.layer], 0
            rows.append(f"[# {heading}]")
        when = f"turn {line.turn} " if line.turn and line.turn != turn and not line.last_turn else ""
        caption = line.caption and f", {_one_line(line.caption)}"
        rows.append(f"[{when}{line.speaker}{caption}] {_quoted(line.text)}")
        turn = line.turn
    return "\n".join([*rows, f"</ctxfold-{kind}>"])


def _quoted(text: str) -> str:
    """Quoted text can neither close the block nor pass for a heading or another speaker's line."""
    text = without_tags(text)
    return _LABEL.sub(r"\1\\", text) if "[" in text or not text.isascii() else text


def _one_line(text: str) -> str:
    return _quoted(" ".join(text.replace("]", ")").split()))
