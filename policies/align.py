"""Joining what a client sends under a session id to what is stored for that session."""

from collections.abc import Sequence
from typing import NamedTuple

from policies.history import History
from policies.memory.recall import query_text
from policies.text.lexicon import lexicon
from policies.text.terms import terms
from policies.wire.message import Message

_CANDIDATES = 50


class _Match(NamedTuple):
    """Sorts best last."""

    equal: int
    reaches_end: bool
    offset: int
    length: int


def is_side_request(instructions: Sequence[Message], incoming: History, stored: History) -> bool:
    """A request about the conversation, such as for its title, rather than a turn in it."""
    newest = incoming.messages[-1]
    if newest.role != "user":
        return False
    # An application's own system prompt may well talk of titles, so it counts only where no history comes with it.
    asking = [newest, *instructions] if incoming.turn == 1 else [newest]
    if any(lexicon().has("side_request", message.text[:600]) for message in asking):
        return True
    exchange = [message.text.strip() for message in stored.messages[-2:]]
    return len(incoming) == 1 and len(exchange) == 2 and all(len(t) > 15 and t in newest.text for t in exchange)


def aligned(stored: History, incoming: History, *, sent_history: bool) -> History:
    """The whole conversation. `sent_history` says whether this client's last request carried all of it."""
    if not stored.messages or (
        len(stored) > 1 and incoming.nodes[len(stored) - 2 : len(stored) - 1] == stored.nodes[-2:-1]
    ):
        return incoming
    offset, skipped = _place(stored.messages, incoming.messages, sent_history)
    if offset == 0:
        return incoming
    rest = incoming.messages[skipped:]
    same = 0
    while offset + same < len(stored) and same < len(rest) and stored.messages[offset + same].raw == rest[same].raw:
        same += 1
    return stored.continued(offset + same, rest[same:])


def _place(stored: Sequence[Message], incoming: Sequence[Message], sent_history: bool) -> tuple[int, int]:
    """The conversation is `stored[:offset] + incoming[skipped:]`."""
    if len(incoming) == 1 and incoming[0].role == "user":
        reopens = incoming[0].digest == stored[0].digest and len(stored) <= 2
        edits_opening = sent_history and len(stored) > 2 and _alike(incoming[0].text, stored[0].text)
        return (0 if reopens or edits_opening else _answered_end(stored)), 0
    # The first message or two may have been edited, or decorated when they were the newest.
    for first in range(min(3, len(incoming))):
        match = _best_match(stored, incoming[first:])
        if match is None or match.offset < first:
            continue
        if match.offset == first == 0 and not match.reaches_end:
            # Some clients keep the opening and trim the middle.
            later = _best_match(stored, incoming[match.length :])
            if later and later.reaches_end and later.equal and later.offset > match.length:
                return later.offset, match.length
        if stored[match.offset - first].role == incoming[0].role:
            return match.offset - first, 0
    if incoming[0].is_result and stored[-1].calls:
        return len(stored), 0
    is_new_talk = all(message.role == "user" for message in incoming)
    return (_answered_end(stored) if is_new_talk else 0), 0


def _best_match(stored: Sequence[Message], incoming: Sequence[Message]) -> _Match | None:
    if not incoming:
        return None
    starts = [at for at, message in enumerate(stored) if message.digest == incoming[0].digest]
    starts = [*starts[:1], *starts[-_CANDIDATES:]]
    if incoming[0].role == stored[-1].role == "assistant":
        starts.append(len(stored) - 1)
    return max((_match_at(stored, incoming, offset) for offset in starts), default=None)


def _match_at(stored: Sequence[Message], incoming: Sequence[Message], offset: int) -> _Match:
    equal = length = 0
    # The newest message is left out: it is new, even when the user has said the same before.
    for ours, theirs in zip(stored[offset:], incoming[:-1], strict=False):
        is_own_copy_of_reply = ours.role == theirs.role == "assistant" and offset + length == len(stored) - 1
        if ours.digest != theirs.digest and not is_own_copy_of_reply:
            break
        equal += ours.digest == theirs.digest
        length += 1
    return _Match(equal, offset + length == len(stored), offset, length)


def _answered_end(stored: Sequence[Message]) -> int:
    """Where a user message can follow: a turn that failed or was abandoned is left behind."""
    ends = (at + 1 for at in reversed(range(len(stored))) if stored[at].role == "assistant" and not stored[at].calls)
    return next(ends, 0)


def _alike(one: str, other: str) -> bool:
    ours, theirs = set(terms(query_text(one))), set(terms(query_text(other)))
    return len(ours & theirs) * 2 >= len(ours | theirs) > 0
