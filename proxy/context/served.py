"""A history, with how far this process has got in serving and logging it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

from msgspec import Raw

from ctxfold.policies.caching import PrefixCache
from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.message import Message


@dataclass(eq=False)
class ServedHistory(History):
    """The engine sees only the history. `progress` is the proxy's own, and decides what is read and written."""

    progress: PrefixCache = field(default_factory=PrefixCache)

    def continued(self, shared: int, messages: Iterable[Message]) -> Self:
        history = super().continued(shared, messages)
        history.progress = self.progress.up_to(shared)
        return history


def reading_size(raws: Sequence[bytes | Raw]) -> int:
    return sum(map(len, raws)) + 100 * len(raws)
