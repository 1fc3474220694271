"""A history, with how far this process has got in serving and logging it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from blake3 import blake3
from msgspec import Raw

from ctxfold.policies.caching import PrefixCache
from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.message import Message
from ctxfold.policies.formats.request import Request

_MANY_MESSAGES = 200


class Spelling(NamedTuple):
    """The hash of the first `end` messages as a body held them, with the gaps between them."""

    end: int
    digest: bytes


_UNKNOWN = Spelling(0, b"")


@dataclass(eq=False)
class ServedHistory(History):
    """The engine sees only the history. `progress` is the proxy's own, and decides what is read and written."""

    progress: PrefixCache = field(default_factory=PrefixCache)

    def continued(self, shared: int, messages: Iterable[Message]) -> Self:
        history = super().continued(shared, messages)
        history.progress = self.progress.up_to(shared)
        return history

    def shared_with_request(self, request: Request) -> tuple[int, Spelling]:
        """Like `shared_with`, by one hash where it can: comparing thousands of messages one by one takes far longer.

        Also gives the spelling of all the request's messages, for the history that is read from them.
        """
        raws, body = request.conversation, memoryview(request.body)
        if request.is_respelled or len(raws) < _MANY_MESSAGES:
            return self.shared_with(raws), _UNKNOWN
        known = self.progress.furthest(Spelling, len(raws), _UNKNOWN)
        start, end = request.offset(0), request.offset(len(raws))
        middle = request.offset(known.end) if known.end else start
        hasher = blake3(body[start:middle])
        shared = known.end if known.end == len(self) and hasher.digest() == known.digest else self.shared_with(raws)
        return shared, Spelling(len(raws), hasher.update(body[middle:end]).digest())


def reading_size(raws: Sequence[bytes | Raw]) -> int:
    return sum(map(len, raws)) + 100 * len(raws)
