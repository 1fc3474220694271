"""The ledger of folded tool calls: what was called, and the ids that came back."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from policies.history import History
from policies.memory.quoting import Quoter
from policies.state import Line
from policies.wire.message import Call, Message
from policies.wire.reply import read_object
from policies.wire.values import dump

_LONGEST_ARGUMENT = 160
_WHOLE_RESULT_CHARS = 100
_SCANNED_CHARS = 20_000
_MOST_IDS = 60
_MOST_STEPS = 300
_SHORT_OUTPUT_CHARS = 2000
_ROUTINE_CALLS = 4  # how many of the latest calls are listed even when they add no id
# A key of JSON, or a word that may be an id.
_WORD = re.compile(r'"(\w+)": |([\w/~.#][\w./@:+-]{3,199})', re.ASCII)
_ID = re.compile(r"(?=.*\d)(?:.*[A-Za-z_]|\d{4}-\d\d-\d\d$|\d{6})|[A-Z]{5,}$|.*\w/\w|.*\w@\w")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT")


class Step(NamedTuple):
    """A call with its result."""

    message: int
    position: int
    call: Call
    result: Message | None
    arguments: dict[str, Any]


def steps(history: History) -> list[Step]:
    """The latest calls. Ids repeat across turns and within a message, so results pair with the calls just before."""
    messages = history.messages
    found: list[Step] = []
    for at in reversed(range(len(messages))):
        if len(found) >= _MOST_STEPS:
            break
        if calls := messages[at].calls:
            results: dict[str, list[Message]] = {}
            for result in reversed(messages[at + 1 : at + 1 + len(calls)]):
                results.setdefault(result.answers, []).extend([result] * result.is_result)
            answers = [waiting.pop() if (waiting := results.get(call.id)) else None for call in calls]
            parts = enumerate(zip(calls, answers, _arguments(messages[at]), strict=True))
            found += reversed([Step(at, position, *part) for position, part in parts])
    return found[:_MOST_STEPS][::-1]


def _arguments(message: Message) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] | None = message.memo.get(Step)
    if found is None:
        found = message.memo[Step] = [read_object(call.arguments.encode()) for call in message.calls]
    return found


def call_lines(folded: Sequence[Step], quoter: Quoter, room: int, visible: str) -> list[Line]:
    """Newest first: the calls whose arguments hold an id not yet shown, then the ids in their results."""
    chosen: dict[int, Line] = {}
    known: set[str] = set()

    def unseen(ids: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
        return [(key, value) for key, value in ids if value not in known and value not in visible]

    def put(number: int, text: str, ids: Sequence[tuple[str, str]]) -> None:
        nonlocal room
        step = folded[number]
        line = quoter.span("calls", step.message, step.position, text, "a folded tool call")
        cost = quoter.cost(line) - (quoter.cost(chosen[number]) if number in chosen else 0)
        if cost <= room and quoter.allows(text):
            room -= cost
            chosen[number] = line
            known.update(value for _, value in ids)

    newest_first = range(len(folded))[::-1]
    for number in newest_first:
        signature = _signature(folded[number])
        ids = unseen(_ids(signature))
        if ids or len(folded) - number <= _ROUTINE_CALLS:
            put(number, signature, ids)
    for number in newest_first:
        result = folded[number].result
        if result is None or room < 20:
            continue
        if len(result.text) <= _WHOLE_RESULT_CHARS and number in chosen:
            put(number, f"{chosen[number].text} -> {result.text.strip()}", _result_ids(result))
        elif ids := unseen(_result_ids(result))[:_MOST_IDS]:
            put(number, f"{_signature(folded[number])} -> {_listed(ids)}", ids)
    return list(chosen.values())


def _signature(step: Step) -> str:
    def brief(value: object) -> str:
        text = value if isinstance(value, str) else dump(value).decode().replace('"', "")
        if len(text) <= _LONGEST_ARGUMENT:
            return text
        if isinstance(value, str):
            return f"({len(text)} characters)"
        return f"({_listed(_ids(dump(value).decode()[:_SCANNED_CHARS])[:_MOST_IDS])})"

    arguments = ", ".join(f"{key}={brief(value)}" for key, value in step.arguments.items())
    return f"{step.call.name}({arguments or brief(step.call.arguments).strip('{}')})"


def _result_ids(result: Message) -> list[tuple[str, str]]:
    found: list[tuple[str, str]] | None = result.memo.get(_ID)
    if found is None:
        text = result.text[:_SCANNED_CHARS]
        # A record's ids are there to be used. Those in a long log or listing are mostly noise.
        is_record = text.lstrip().startswith(("{", "[{", '["', "[[", "[\n"))
        most = 4 * _MOST_IDS if is_record else _MOST_IDS // 6 if len(text) < _SHORT_OUTPUT_CHARS else 0
        found = result.memo[_ID] = _ids(text)[:most] if most else []
    return found


def _ids(text: str) -> list[tuple[str, str]]:
    """Each id, with the JSON key that it stands under."""
    found: dict[str, str] = {}
    key = ""
    for name, word in _WORD.findall(text):
        value = name or word.rstrip(".:-")
        if _ID.match(value) and not _TIMESTAMP.match(value) and not (name and len(name) < 10):
            found.setdefault(value, "" if name else key)
        key = name or key
    return [(key, value) for value, key in found.items()]


def _listed(ids: Sequence[tuple[str, str]]) -> str:
    grouped: dict[str, list[str]] = {}
    for key, value in ids:
        grouped.setdefault(key, []).append(value)
    return "; ".join(f"{key}{': ' if key else ''}{' '.join(values)}" for key, values in grouped.items())
