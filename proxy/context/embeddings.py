"""An OpenAI-compatible embeddings endpoint, in place of the bundled English embeddings."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import aiohttp
import msgspec
import numpy as np
import structlog
from blake3 import blake3
from numpy.typing import NDArray

from ctxfold.policies.caching import Lru
from ctxfold.policies.conversation.history import History
from ctxfold.policies.planning.plan import Plan
from ctxfold.policies.ranking.index import passage_texts
from ctxfold.policies.text.json import dump
from ctxfold.policies.text.split import query_text
from ctxfold.proxy.config.settings import Embeddings, Upstream
from ctxfold.proxy.network.endpoints import CallFailed, post_json
from ctxfold.storage.database import batches

_BATCH_SIZES = (64, 25, 10, 1)  # the most texts that endpoints take in a call
_BACKGROUND_SECONDS = 60
_KEPT_MATCHES = 100
_MOST_WAITING = 100

Vector = NDArray[np.float16]

log = structlog.get_logger()


class _Embedding(msgspec.Struct):
    embedding: list[float]
    index: int | None = None  # Gemini leaves out a zero


class _Reply(msgspec.Struct):
    data: list[_Embedding]


class EmbeddingsClient:
    def __init__(self, config: Embeddings, cache: Lru, http: aiohttp.ClientSession) -> None:
        self._config, self._cache, self._http = config, cache, http
        self._server = Upstream(config.url, config.api_key, timeout_seconds=_BACKGROUND_SECONDS)
        self.batch_size = _BATCH_SIZES[0]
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
        """Raises `CallFailed`. Where the endpoint refuses a batch, smaller ones are tried, and kept to if they work."""
        for size in (size for size in _BATCH_SIZES if size <= self.batch_size):
            try:
                vectors = [vector for batch in batches(texts, size) for vector in await self._embed_batch(batch)]
            except CallFailed as failure:
                if failure.status not in (400, 413, 422) or size == 1:
                    raise
            else:
                self.batch_size = size
                break
        return vectors

    async def _embed_batch(self, texts: Sequence[str]) -> list[Vector]:
        fields = {"model": self._config.model, "input": texts, "encoding_format": "float", **self._config.extra_body}
        body = dump({key: value for key, value in fields.items() if value is not None})
        reply = await post_json(self._http, self._server, "/embeddings", body)
        with suppress(ValueError):
            listed = sorted(msgspec.json.decode(reply, type=_Reply).data, key=lambda item: item.index or 0)
            vectors = np.array([item.embedding for item in listed], np.float32)
            if vectors.size and len(vectors) == len(texts) and np.isfinite(vectors).all():
                return [(vector / max(float(np.linalg.norm(vector)), 1e-9)).astype(np.float16) for vector in vectors]
        raise CallFailed(502, "the reply does not hold one vector for each text")

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _vectors(self, texts: list[str]) -> list[Vector] | None:
        keys = {text: ("vector", blake3(text.encode()).digest(16)) for text in texts}
        found = {text: self._cache.get(key) for text, key in keys.items()}
        try:
            for batch in batches([text for text, vector in found.items() if vector is None], _BATCH_SIZES[0]):
                for text, vector in zip(batch, await self.embed(batch), strict=True):
                    found[text] = vector
                    self._cache.put(keys[text], vector, vector.nbytes + 400)
        except CallFailed as error:
            log.warning("embeddings_failed", cause=str(error), effect="recall uses the bundled embeddings")
            return None
        return [found[text] for text in texts]
