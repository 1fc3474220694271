"""The cases of an eval file, checked."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from ctxfold.policies.conversation.message import read_abridged
from ctxfold.policies.formats.registry import FORMATS
from ctxfold.policies.formats.request import Request
from ctxfold.policies.settings.schema import Settings, SettingsError, convert, nearest
from ctxfold.policies.text.json import dump, parse
from ctxfold.proxy.audit.casefiles import PHRASE_KEYS, Entry, read_entries
from ctxfold.proxy.audit.transcripts import as_case_keys, as_cases

BUILT_IN = Path(__file__).with_name("evalset")

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")

Phrases = tuple[Annotated[str, Meta(pattern=r"\S")], ...]


class Spec(Settings, frozen=True):
    """A case as it is written."""

    messages: list[dict[str, Any]]
    format: Literal["chat", "responses", "messages"] = "chat"
    system: Any = None  # where the format has it outside the messages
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
    reply: list[bytes]  # to that request, if the case has it


def read_cases(paths: Sequence[Path]) -> list[Case]:
    """Without a path, the set that ships with ctxfold."""
    cases: dict[str, Case] = {}
    for file in paths or sorted(BUILT_IN.glob("*.yaml")):
        if not (entries := as_cases(read_entries(file))):
            raise SettingsError(f"{file}: holds no cases")
        for entry in entries:
            case = _case(entry, file, f"{file} " * (len(paths) > 1) + f"line {entry.line}")
            if cases.setdefault(case.id, case) is not case:
                raise SettingsError(f"{file}, line {entry.line}: another case has the id {case.id!r}")
    return list(cases.values())


def _case(entry: Entry, path: Path, name: str) -> Case:
    try:
        spec = convert(_regular(entry.data), Spec, "")
        format = FORMATS[spec.format]
        entries = [dump(_message(message, f"messages[{at}]", spec.format)) for at, message in enumerate(spec.messages)]
        parse(dump(spec.state))  # refuses what the proxy would: a value that is not JSON, or deep nesting
        fields = {"model": spec.model, "tools": spec.tools, format.instructions_key: spec.system}
        request = format.request_of(entries or [b"{}"], {key: value for key, value in fields.items() if key and value})
        raws = list(map(bytes, request.conversation)) if entries else []
        roles = [read_abridged(format, raw, len).role for raw in raws]
        if "user" not in roles:
            raise SettingsError("messages: there is no user message")
    except (ValueError, TypeError) as error:  # TypeError: a YAML value that JSON has no form for
        cause = str(error).removeprefix(": ")
        named = re.match(r"(?:unknown key ')?(messages\[\d+\]|\w+)", cause)
        raise SettingsError(f"{path}, line {entry.lines.get(named[1] if named else '', entry.line)}: {cause}") from None
    end = max(at for at, role in enumerate(roles) if role != "assistant") + 1
    request.conversation, request.is_increment = raws[:end], False
    return Case(spec.id or name, spec, request, raws[end:])


def _regular(data: object) -> dict[str, Any]:
    """Null is as good as absent, one phrase as good as a list of one, and a whole number as good as its digits."""
    if not isinstance(data, dict):
        raise SettingsError("a case must be an object with 'messages'")

    def text(value: object) -> object:
        return str(value) if type(value) is int else value

    given: dict[str, Any] = {
        key: text(value) if key == "id" else value
        for key, value in as_case_keys(data, list(Spec.__struct_fields__)).items()
        if value is not None
    }
    for key in given.keys() & {"tags", *PHRASE_KEYS}:
        given[key] = list(map(text, given[key] if isinstance(given[key], list) else [given[key]]))
    return given


def _message(message: dict[str, Any], place: str, format: str) -> dict[str, Any]:
    """`{user: text}` is short for `{role: user, content: text}`."""
    if format == "responses" and message.get("type", "message") != "message":
        return message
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
