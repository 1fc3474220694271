"""Messages that no fold may drop, since they define tools or settings, or hold a call that is still open."""

from typing import NamedTuple

from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.message import COMPACTION, INSTRUCTION_ROLES


class _Pins(NamedTuple):
    """By what they pin, the messages that are pinned once the first `end` are folded."""

    end: int
    holders: dict[str, int]


def pinned_before(history: History, kept: int) -> set[int]:
    """What has to stay with the messages from `kept` on, for them to be valid and to mean the same."""
    holders = list(_holders(history, kept).values())
    if kept and history.messages[kept].answers:
        holders.append(kept - 1)
    pinned = {at for holder in holders for at in step_around(history, holder)}
    # Each comes with the user's message that led to it, since a prompt cannot start with a call.
    openings = (history.opening_of(history.turns[holder]) for holder in holders if history.turns[holder])
    return {at for at in pinned.union(openings) if at < kept}


def last_compaction(history: History, kept: int) -> int | None:
    return _holders(history, kept).get(COMPACTION)


def step_around(history: History, at: int) -> range:
    """A reply with its results, and with the instructions that stand right before it."""
    messages, start, end = history.messages, at, at + 1
    while start and messages[start].is_result:
        start -= 1
    is_instruction = messages[at].role in INSTRUCTION_ROLES
    end += is_instruction and end < len(messages) and messages[end].role == "assistant"
    while end < len(messages) and (messages[end].is_result or messages[end].answers):
        end += 1
    return range(start, end)


def _holders(history: History, end: int) -> dict[str, int]:
    first = next((at for at in history.marked if history.messages[at].pins), end)
    if first >= end:
        return {}
    known = history.memo.furthest(_Pins, end, _Pins(first, {}))
    holders = dict(known.holders)
    for at, message in enumerate(history.messages[known.end : end], known.end):
        holders.update(dict.fromkeys(message.pins, at))
        for pin in message.unpins:
            holders.pop(pin, None)
    history.memo.put(_Pins, _Pins(end, holders), slots=4)
    return holders
