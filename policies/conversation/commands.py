"""Agents without a tool role: a reply ends in a command, and the next user message holds its output."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from ctxfold.policies.conversation.message import Message, ToolResult
from ctxfold.policies.text.json import read_object

# In place of a call's id.
TYPED_CALL = "typed"

_LONGEST_COMMAND = 200_000
_FENCE = re.compile(r"^ *```(\w*)[^\n]*\n", re.MULTILINE)
_CLOSING_TAG = re.compile(r"</([A-Za-z_][\w-]*)>\Z")
_ACTION = re.compile(r"^Action(?: \d+)?: *(\S[^\n]*)", re.MULTILINE)
_ARGUMENT = re.compile(r"<(\w+)>\n?(.*?)\n?</\1>|<parameter=(\w+)>\n?(.*?)\n?</parameter>", re.DOTALL)
# A tag, a key of JSON, a label on a line of its own, or "[read_file for 'a.py'] Result:".
_OPENER = re.compile(r'\s*(?:(<[\w-]+|\{\s*"\w+"|[A-Za-z ]{2,30}:(?= *\n))|\[[^\n]{1,500}?\] (\w+:))')
_INLINE_LABEL = re.compile(r"\s*([A-Za-z]{2,20})(?: \d+)?: ")
_SHELL_PROMPT = re.compile(r"\n[^\n]{0,40}[$#] ?\Z")


class Command(NamedTuple):
    start: int  # in the reply
    name: str
    arguments: dict[str, Any]


class Wrapper(NamedTuple):
    """Where a wrapper was first seen. It marks output if it followed a command the first two times."""

    positions: tuple[int, ...]
    followed_commands: tuple[bool, ...]

    @property
    def marks_output(self) -> bool:
        return self.followed_commands == (True, True)


def command_in(reply: Message) -> Command | None:
    if Command not in reply.memo:
        text = reply.text.rstrip()
        is_reply = reply.role == "assistant" and not reply.calls and len(text) < _LONGEST_COMMAND
        reply.memo[Command] = (_tagged(text) or _action(text) or _fenced(text)) if is_reply else None
    found: Command | None = reply.memo[Command]
    return found


def wrapper_of(message: Message, before: Message | None) -> str:
    """What a program may have put around the text of a user message."""
    if not message.opens_turn:
        return ""
    if found := _OPENER.match(message.text):
        return "".join((found[1] or found[2]).split())
    label = _INLINE_LABEL.match(message.text)
    # "Observation: 12 rows" looks like "Ines: hello", so it counts only after a line that names an action.
    if label and before and "Action" in before.text and _ACTION.search(before.text):
        return label[1] + ":"
    return "$" if _SHELL_PROMPT.search(message.text[-50:]) else ""


def wrappers_after(known: dict[str, Wrapper], before: Sequence[Message], new: Sequence[Message]) -> dict[str, Wrapper]:
    """`known` describes a conversation that starts with `before`. Gives the same for `before`, then `new`."""
    wrappers = {}
    for key, (positions, followed) in known.items():
        if count := bisect_left(positions, len(before)):
            wrappers[key] = Wrapper(positions[:count], followed[:count])
    previous = before[-1] if before else None
    for at, message in enumerate(new, len(before)):
        if key := wrapper_of(message, previous):
            positions, followed = wrappers.get(key, ((), ()))
            if len(positions) < 2:
                wrappers[key] = Wrapper((*positions, at), (*followed, bool(previous and command_in(previous))))
        previous = message
    return wrappers


def output_wrappers(wrappers: dict[str, Wrapper]) -> set[str]:
    return {key for key, wrapper in wrappers.items() if wrapper.marks_output}


def as_output(message: Message) -> Message:
    result = ToolResult(TYPED_CALL, 0, len(message.text))
    return replace(message, role="tool", results=(result,), opens_turn=False, as_sent=message, memo={})


def _tagged(text: str) -> Command | None:
    closing = _CLOSING_TAG.search(text[-80:])
    start = text.rfind(f"<{closing[1]}", 0, len(text) - len(closing[0])) if closing else -1
    if closing is None or start < 0:
        return None
    opening, _, body = text[start + 1 : -len(closing[0])].partition(">")
    arguments = {found[1] or found[3]: found[2] or found[4] or "" for found in islice(_ARGUMENT.finditer(body), 20)}
    return Command(start, opening.rpartition("=")[2], arguments or {"command": body.strip()})


def _action(text: str) -> Command | None:
    if "Action" not in text or not (actions := list(_ACTION.finditer(text))):
        return None
    rest = text[actions[-1].end() :].strip()
    if rest and not rest.startswith("Action"):
        return None
    given = rest.partition(":")[2].strip()
    return Command(actions[-1].start(), actions[-1][1], read_object(given.encode()) or {"input": given})


def _fenced(text: str) -> Command | None:
    fences = list(_FENCE.finditer(text)) if text.endswith("```") else []
    if not fences:
        return None
    # The last block may hold fences of its own, as when it writes a Markdown file. Its own names a shell.
    fence = next((fence for fence in reversed(fences) if "sh" in fence[1]), fences[-1])
    return Command(fence.start(), fence[1], {"command": text[fence.end() : -3].strip()})
