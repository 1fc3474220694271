"""The cases of an eval file, checked."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from ctxfold.policies.formats.registry import CHAT
from ctxfold.policies.formats.request import Request
from ctxfold.policies.settings.schema import Settings, SettingsError, convert, nearest
from ctxfold.policies.text.json import dump, parse
from ctxfold.proxy.audit.casefiles import PHRASE_KEYS, Entry, read_entries

BUILT_IN = Path(__file__).with_name("evalset")

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")

Phrases = tuple[Annotated[str, Meta(pattern=r"\S")], ...]


class Spec(Settings, frozen=True):
    """A case as it is written."""

    messages: list[dict[str, Any]]
    id: str = ""
    tags: tuple[str, ...] = ()
    budget: Annotated[int, Meta(ge=100, le=100_000_000)] | None = None
    model: str = ""
    tools: tuple[dict[str, Any], ...] = ()
    state: dict[str, Any] | None = None
    must_contain: Phrases = ()
    must_not_contain: Phrases = ()
    answer_contains: Phrases = ()
    answer_excludes: Phrases = ()


@dataclass(frozen=True)
class Case:
    id: str
    spec: Spec
    request: Request  # the conversation's last, whose prompt is checked


def read_cases(path: Path | None) -> list[Case]:
    """Without a path, the set that ships with ctxfold."""
    cases: dict[str, Case] = {}
    for file in [path] if path else sorted(BUILT_IN.glob("*.yaml")):
        for entry in read_entries(file):
            case = _case(entry, file)
            if cases.setdefault(case.id, case) is not case:
                raise SettingsError(f"{file}, line {entry.line}: another case has the id {case.id!r}")
    if not cases:
        raise SettingsError(f"{path}: holds no cases")
    return list(cases.values())


def _case(entry: Entry, path: Path) -> Case:
    try:
        spec = convert(_regular(entry.data), Spec, "")
        messages = [_message(message, f"messages[{at}]") for at, message in enumerate(spec.messages)]
        while messages and messages[-1]["role"] == "assistant":
            messages.pop()
        if not any(message["role"] == "user" for message in messages):
            raise SettingsError("messages: there is no user message")
        parse(dump([spec.state, *messages]))  # refuses what the proxy would: a value that is not JSON, or deep nesting
        tools = {"tools": spec.tools} if spec.tools else {}
        request = CHAT.read_request(dump({"model": spec.model, "messages": messages, **tools}))
    except (ValueError, TypeError) as error:  # TypeError: a YAML value that JSON has no form for
        cause = str(error).removeprefix(": ")
        named = re.match(r"(?:unknown key ')?(messages\[\d+\]|\w+)", cause)
        raise SettingsError(f"{path}, line {entry.lines.get(named[1] if named else '', entry.line)}: {cause}") from None
    return Case(spec.id or f"line {entry.line}", spec, request)


def _regular(data: object) -> dict[str, Any]:
    """Null is as good as absent, one phrase as good as a list of one, and a whole number as good as its digits."""
    if not isinstance(data, dict):
        raise SettingsError("a case must be an object with 'messages'")

    def text(value: object) -> object:
        return str(value) if type(value) is int else value

    given: dict[str, Any] = {
        key: text(value) if key == "id" else value for key, value in data.items() if value is not None
    }
    for key in given.keys() & {"tags", *PHRASE_KEYS}:
        given[key] = list(map(text, given[key] if isinstance(given[key], list) else [given[key]]))
    return given


def _message(message: dict[str, Any], place: str) -> dict[str, Any]:
    """`{user: text}` is short for `{role: user, content: text}`."""
    if "role" not in message:
        role = next((key for key in message if key in _ROLES or len(message) == 1), "content")
        if role == "content":
            raise SettingsError(f"{place}: has no 'role'")
        others = {key: value for key, value in message.items() if key != role}
        if others.keys() & {"content", *_ROLES}:
            raise SettingsError(f"{place}: holds two messages; give each an entry of its own")
        message = {"role": role, "content": message[role], **others}
    if message["role"] not in _ROLES:
        raise SettingsError(f"{place}: unknown role {message['role']!r}; {nearest(message['role'], _ROLES)}")
    content = message.get("content")
    makes_call = message.get("tool_calls") or message.get("function_call") or message.get("refusal")
    if not (isinstance(content, str | list) or (content is None and makes_call)):
        raise SettingsError(f"{place}: 'content' must be a text or a list of parts")
    return message
