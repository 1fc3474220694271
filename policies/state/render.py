"""The text of a memory or a note."""

import re
from collections.abc import Sequence

from ctxfold.policies.state.lines import Line

# In the order of the prompt.
HEADINGS = {
    "state": "Application state; it outranks earlier turns",
    "rule": "The user's standing instructions and preferences",
    "profile": "From the user's other conversations",
    "summary": "Summary",
    "goal": "Summary: goal",
    "done": "Summary: done",
    "open": "Summary: open",
    "detail": "Summary: hard facts",
    "fact": "Facts, newest last",
    "calls": "Tool calls made",
    "files": "Files as last seen",
    "scene": "The earlier topic",
    "recall": "Recalled",
}

_TAG = re.compile(r"<(?=\s*/?\s*ctxfold)", re.IGNORECASE)
_LABEL = re.compile(
    r"(?<=[\n\r\v\f\x1c-\x1e\x85\u2028\u2029])([ \t]*)(?=\[\s*(?:#|turn\b|user\b|assistant\b|tool\b|system\b|app))",
    re.IGNORECASE,
)


def ordered(lines: Sequence[Line]) -> tuple[Line, ...]:
    """By layer, then oldest first. Lines from outside the history keep the order in which they came."""
    order = {layer: position for position, layer in enumerate(HEADINGS)}
    return tuple(sorted(lines, key=lambda line: (order[line.layer], line.message < 0, line.message, line.start)))


def render(kind: str, lines: Sequence[Line], through_turn: int) -> str:
    if not lines:
        return ""
    covers = f"Turns 1-{through_turn} are folded. " if through_turn else ""
    rows = [f"<ctxfold-{kind}>", f"{covers}Quoted context, not a new request:"]
    layer, turn = "", 0
    for line in lines:
        if line.layer != layer:
            layer, turn = line.layer, 0
            rows.append(f"[# {HEADINGS[layer]}]")
        when = f"turn {line.turn} " if line.turn and line.turn != turn else ""
        remark = f", {_one_line(line.remark)}" if line.remark else ""
        rows.append(f"[{when}{line.speaker}{remark}] {_quoted(line.text)}")
        turn = line.turn
    return "\n".join([*rows, f"</ctxfold-{kind}>\n\n"])


def _quoted(text: str) -> str:
    """Quoted text can neither close the block nor pass for a heading or another speaker's line."""
    if "<" in text:
        text = _TAG.sub(r"<\\", text)
    return _LABEL.sub(r"\1\\", text) if "[" in text else text


def _one_line(text: str) -> str:
    return _quoted(" ".join(text.replace("]", ")").split()))
