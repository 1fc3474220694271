"""An OpenAI-compatible embeddings endpoint, in place of the bundled English embeddings."""

import asyncio
from collections.abc import Sequence

import numpy as np
import structlog
from blake3 import blake3
from numpy.typing import NDArray

from ctxfold.policies.caching import Lru
from ctxfold.policies.conversation.history import History
from ctxfold.policies.planning.plan import Plan
from ctxfold.policies.ranking.index import passage_texts
from ctxfold.policies.text.split import query_text
from ctxfold.proxy.config.settings import Embeddings
from ctxfold.proxy.network.endpoints import failure_of, sdk_client
from ctxfold.storage.database import batches

_BATCH = 64
_BACKGROUND_SECONDS = 60
_KEPT_MATCHES = 100
_MOST_WAITING = 100

Vector = NDArray[np.float16]

log = structlog.get_logger()


class EmbeddingsClient:
    def __init__(self, config: Embeddings, cache: Lru) -> None:
        self._config, self._cache = config, cache
        self._client = sdk_client(config.url, config.api_key, _BACKGROUND_SECONDS)
        self._tasks: set[asyncio.Task[list[Vector] | None]] = set()

    async def similarities(self, history: History, planned: Plan) -> tuple[tuple[int, float], ...] | None:
        """How near the best folded passages are to the newest message. None leaves it to the bundled embeddings."""
        fold, newest = planned.state.fold, history.opening_of(history.turn)
        recalls = planned.refers_back
        if fold is None or not (recalls or planned.action == "folded") or len(self._tasks) >= _MOST_WAITING:
            return None
        query = [query_text(history.messages[newest].text) or "?"] if recalls else []
        # The task outlives a request that stops waiting, so the passages are ready for the next one.
        task = asyncio.create_task(self._vectors([*passage_texts(history, fold.kept), *query]))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if not recalls:
            return None
        await asyncio.wait([task], timeout=self._config.timeout_seconds)
        vectors = task.result() if task.done() else None
        if not vectors or len({len(vector) for vector in vectors}) > 1:
            return None
        near = np.stack(vectors[:-1]).astype(np.float32) @ vectors[-1].astype(np.float32)
        best = np.argsort(-near, kind="stable")[:_KEPT_MATCHES]
        floor = float(np.median(near))  # many models call everything similar
        return tuple((int(passage), round(max(0.0, float(near[passage]) - floor), 4)) for passage in best)

    async def embed(self, texts: Sequence[str]) -> list[Vector]:
        config = self._config
        reply = await self._client.embeddings.create(
            model=config.model, input=list(texts), extra_body=config.extra_body
        )
        vectors = np.array([item.embedding for item in sorted(reply.data, key=lambda item: item.index)], np.float32)
        if vectors.ndim != 2 or not vectors.size or len(vectors) != len(texts) or not np.isfinite(vectors).all():
            raise ValueError("the reply does not hold one vector for each text")
        return [(vector / max(float(np.linalg.norm(vector)), 1e-9)).astype(np.float16) for vector in vectors]

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self._client.close()

    async def _vectors(self, texts: list[str]) -> list[Vector] | None:
        keys = {text: ("vector", blake3(text.encode()).digest(16)) for text in texts}
        found = {text: self._cache.get(key) for text, key in keys.items()}
        try:
            for batch in batches([text for text, vector in found.items() if vector is None], _BATCH):
                for text, vector in zip(batch, await self.embed(batch), strict=True):
                    found[text] = vector
                    self._cache.put(keys[text], vector, vector.nbytes + 400)
        except Exception as error:  # the SDK's errors, and whatever else a broken server provokes
            log.warning("embeddings_failed", cause=failure_of(error)[1], effect="recall uses the bundled embeddings")
            return None
        return [found[text] for text in texts]
