"""Joining what a client sends under a session id to what is stored for that session."""

from collections.abc import Sequence
from typing import NamedTuple

from ctxfold.policies.conversation.history import H, History
from ctxfold.policies.conversation.message import Message
from ctxfold.policies.text.lexicon import has_cue
from ctxfold.policies.text.split import query_text
from ctxfold.policies.text.terms import terms

_CANDIDATES = 50
_ASKING_CHARS = 600
# A system prompt says what it is for at its start. Further on, an application's own may well talk of titles.
_PURPOSE_CHARS = 200
_TRANSCRIPT_TAG = "<chat_history>"
_REWRITTEN_OPENERS = 2  # leading messages that may have been edited, or decorated when they were the newest


class _Place(NamedTuple):
    """The conversation is `stored[:offset] + incoming[skipped:]`."""

    offset: int
    skipped: int = 0


class _Match(NamedTuple):
    """How well incoming messages fit the stored ones from `offset` on. The best sorts last."""

    equal: int
    reaches_end: bool
    offset: int
    length: int


def is_side_request(instructions: Sequence[Message], incoming: History, stored: History) -> bool:
    """A request about the conversation, such as for its title, rather than a turn in it."""
    newest = incoming.messages[-1]
    if not newest.opens_turn:
        return False
    is_opening = all(message.opens_turn for message in incoming.messages)
    purposes = [message.text[:_PURPOSE_CHARS] for message in (*instructions, incoming.messages[0]) if is_opening]
    if any(has_cue("side_request", text) for text in (newest.text[:_ASKING_CHARS], *purposes)):
        return True
    return len(incoming) == 1 and (_TRANSCRIPT_TAG in newest.text or _quotes_last_exchange(newest, stored))


def aligned(stored: H, incoming: H, *, sent_history: bool, is_agent: bool = False) -> H:
    """The whole conversation. `sent_history` says whether this client's last request carried all of it.

    An agent runs several conversations under one id, so its messages join the stored ones only where they overlap.
    """
    if not stored.messages or _holds_all_but_the_reply(incoming, stored):
        return incoming
    offset, skipped = _place(stored.messages, incoming.messages, sent_history)
    if offset == 0 or (is_agent and all(message.opens_turn for message in incoming.messages)):
        return incoming
    rest = incoming.messages[skipped:]
    # Stored messages that have the same bytes are kept, with all that was worked out from them.
    same = 0
    while offset + same < len(stored) and same < len(rest) and stored.messages[offset + same].raw == rest[same].raw:
        same += 1
    return stored.continued(offset + same, rest[same:])


def repeats(stored: History, incoming: History) -> bool:
    """Whether the client sent the stored conversation once more, and more after it."""
    return len(incoming) > len(stored) and _holds_all_but_the_reply(incoming, stored)


def answered_end(stored: Sequence[Message]) -> int:
    """Where a user message can follow: a turn that failed or was abandoned is left behind."""
    ends = (at + 1 for at in reversed(range(len(stored))) if stored[at].role == "assistant" and not stored[at].calls)
    return next(ends, 0)


def _quotes_last_exchange(message: Message, stored: History) -> bool:
    exchange = [said.text.strip() for said in stored.messages[-2:]]
    return len(exchange) == 2 and all(len(text) > 15 and text in message.text for text in exchange)


def _holds_all_but_the_reply(incoming: History, stored: History) -> bool:
    at = len(stored) - 2
    return 0 <= at < len(incoming) and incoming.nodes[at] == stored.nodes[at]


def _place(stored: Sequence[Message], incoming: Sequence[Message], sent_history: bool) -> _Place:
    first = incoming[0]
    if len(incoming) == 1 and first.opens_turn:
        reopens = first.digest == stored[0].digest and len(stored) <= 2
        edits_opening = sent_history and len(stored) > 2 and are_alike(first.text, stored[0].text)
        return _Place(0 if reopens or edits_opening else answered_end(stored))
    # Ids and results can repeat from step to step, so the calls that are waiting come before any earlier match.
    if all(message.is_result for message in incoming) and any(
        call.id == first.results[0].call_id for call in stored[-1].calls
    ):
        return _Place(len(stored))
    if overlap := _overlap(stored, incoming):
        return overlap
    return _Place(answered_end(stored) if all(message.opens_turn for message in incoming) else 0)


def _overlap(stored: Sequence[Message], incoming: Sequence[Message]) -> _Place | None:
    """Where a client's window on the conversation lies in it."""
    for first in range(max(1, min(_REWRITTEN_OPENERS + 1, len(incoming) - 1))):
        match = _best_match(stored, incoming[first:])
        if match is None or match.offset < first:
            continue
        if match.offset == 0 and not match.reaches_end:
            # Some clients keep the opening and trim the middle.
            later = _best_match(stored, incoming[match.length :])
            if later and later.reaches_end and later.equal and later.offset > match.length:
                return _Place(later.offset, match.length)
        if first == 0 or stored[match.offset - first].role == incoming[0].role:
            return _Place(match.offset - first)
    return None


def _best_match(stored: Sequence[Message], incoming: Sequence[Message]) -> _Match | None:
    starts = [at for at, message in enumerate(stored) if message.digest == incoming[0].digest]
    starts = [*starts[:1], *starts[-_CANDIDATES:]]
    if incoming[0].role == "assistant":
        # The client's own copy of the last reply: it may differ from the logged one, or be all that is left of it.
        starts.append(len(stored) - (stored[-1].role == "assistant"))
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


def are_alike(one: str, other: str) -> bool:
    ours, theirs = set(terms(query_text(one))), set(terms(query_text(other)))
    return len(ours & theirs) * 2 >= len(ours | theirs) > 0
