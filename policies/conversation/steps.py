"""Steps: each tool call with its result."""

from typing import Any, NamedTuple

from ctxfold.policies.conversation.commands import TYPED_CALL, Command, command_in
from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.message import Message, ToolCall
from ctxfold.policies.text.json import read_object


class Step(NamedTuple):
    message: int
    position: int  # among that message's calls
    call: ToolCall
    result: str | None
    result_message: int  # -1 without a result
    arguments: dict[str, Any]


def steps(history: History) -> list[Step]:
    """Oldest first. Ids repeat across turns and within a message, so a result pairs with the calls just before."""
    found: list[Step] = []
    waiting: dict[str, list[tuple[str, int]]] = {}  # results by call id, the earliest last
    for at in reversed(list(history.read_between(0, len(history)))):
        message = history.messages[at]
        if message.is_result and at + 1 < len(history) and not history.messages[at + 1].is_result:
            waiting = {}
        for result in reversed(message.results):
            waiting.setdefault(result.call_id, []).append((message.text[result.start : result.end], at))
        if message.answers:
            waiting = {call_id: [(text, at)] for call_id, text in message.answers}
        if not (message.calls or waiting):
            continue
        own = []
        for position, (call, arguments) in enumerate(_calls(message, is_typed=bool(waiting.get(TYPED_CALL)))):
            text, source = results.pop() if (results := waiting.get(call.id)) else (None, -1)
            own.append(Step(at, position, call, text, source, arguments))
        found += reversed(own)
    return found[::-1]


def _calls(message: Message, *, is_typed: bool) -> list[tuple[ToolCall, dict[str, Any]]]:
    if is_typed and message.role == "assistant" and not message.calls:
        command = command_in(message) or Command(0, "", {"command": message.text})
        return [(ToolCall(TYPED_CALL, command.name, message.text[command.start :]), command.arguments)]
    found: list[tuple[ToolCall, dict[str, Any]]] | None = message.memo.get(Step)
    if found is None:
        found = message.memo[Step] = [(call, read_object(call.arguments.encode())) for call in message.calls]
    return found
