"""The ledger of folded tool calls: what was called, and the ids that came back."""

import re
from collections.abc import Sequence

from ctxfold.policies.conversation.steps import Step
from ctxfold.policies.memory.quoting import Quoter
from ctxfold.policies.state.lines import Line
from ctxfold.policies.text.json import dump

_LONGEST_ARGUMENT = 160
_WHOLE_RESULT_CHARS = 100
_SCANNED_CHARS = 20_000
_MOST_IDS = 60
_SHORT_OUTPUT_CHARS = 2000
_ROUTINE_CALLS = 4  # how many of the latest calls are listed even when they add no id
# A key of JSON, or a word that may be an id.
_WORD = re.compile(r'"(\w+)": |([\w/~.#][\w./@:+-]{3,199})', re.ASCII)
_ID = re.compile(r"(?=.*\d)(?:.*[A-Za-z_]|\d{4}-\d\d-\d\d$|\d{6})|[A-Z]{5,}$|.*\w/\w|.*\w@\w")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT")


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
        if len(result) <= _WHOLE_RESULT_CHARS and number in chosen:
            put(number, f"{chosen[number].text} -> {result.strip()}", _result_ids(result))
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


def _result_ids(result: str) -> list[tuple[str, str]]:
    text = result[:_SCANNED_CHARS]
    # A record's ids are there to be used. Those in a long log or listing are mostly noise.
    is_record = text.lstrip().startswith(("{", "[{", '["', "[[", "[\n"))
    most = 4 * _MOST_IDS if is_record else _MOST_IDS // 6 if len(text) < _SHORT_OUTPUT_CHARS else 0
    return _ids(text)[:most] if most else []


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
