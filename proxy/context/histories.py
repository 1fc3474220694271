"""Parsed histories, cached so that the work on a request follows its new messages."""

from blake3 import blake3

from policies.history import History, empty_history
from policies.wire.request import ChatRequest
from proxy.lru import Lru
from proxy.offload import compute

_LONG_BYTES = 100_000
# How many messages a request usually adds: a reply and the next message, then a few tool results or a missed turn.
_LIKELY_NEW = (2, 0, 3, 4, 1, 5, 6)


def weight_of(history: History) -> int:
    """Roughly the bytes that a history holds once it is indexed."""
    return 8000 + 1500 * len(history) + 14 * history.tokens() + 2 * history.size


class Histories:
    def __init__(self, cache: Lru) -> None:
        self._cache = cache

    async def of(self, request: ChatRequest, tenant: str, encoding: str) -> History:
        raws = request.conversation
        if not raws:
            return empty_history(tenant, encoding)
        body, start = memoryview(request.body), request.offset(0)
        opening = ("opening", tenant, encoding, blake3(raws[0]).digest())
        base: History
        for shared in (len(raws) - new for new in _LIKELY_NEW if new < len(raws)):
            hasher = blake3(body[start : (hashed := request.offset(shared))])
            if (base := self._cache.get(base_key := (tenant, encoding, hasher.digest()))) is not None:
                break
        else:  # an edit, or a longer gap: start from the latest conversation that opened the same way
            base = self._cache.get(base_key := self._cache.get(opening)) or empty_history(tenant, encoding)
            shared = base.shared_with(raws)
        if shared == len(base) == len(raws):
            return base
        new = raws[shared:]
        history = await compute(sum(map(len, new)) + 100 * len(new) > _LONG_BYTES, base.reading, shared, new)
        if shared >= max(1, len(base) - 1):
            self._cache.drop(base_key)
        own_key = tenant, encoding, hasher.update(body[hashed : request.offset(len(raws))]).digest()
        self._cache.put(own_key, history, weight_of(history))
        self._cache.put(opening, own_key, 500)
        return history
