"""Working ahead while the model answers, whenever no request is being planned."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import structlog

from ctxfold.policies.planning.ahead import Task, is_due, is_near_a_fold, work_ahead
from ctxfold.proxy.common.logs import where
from ctxfold.proxy.common.offload import compute
from ctxfold.proxy.context.entries import Prepared

# A server that is never idle must not keep histories alive that its cache has dropped.
_MOST_WAITING_BYTES = 32 << 20
# Work waits for such a pause, unless a fold is near: then even a busy server spreads its cost over the last turns.
_IDLE_SECONDS = 0.005
_SLICE_SECONDS = 0.002  # then the event loop gets its turn
_BYTES_PER_TOKEN = 16  # for `compute`: this work is slower than parsing, so a long message goes to a thread sooner

log = structlog.get_logger()


class _Job(NamedTuple):
    tasks: Iterator[Task]
    weight: int


class WorkAhead:
    def __init__(self) -> None:
        self._waiting: dict[object, _Job] = {}  # by conversation, the newest last
        self._planning = 0
        self._idle_at = 0.0
        self._worker: asyncio.Task[None] | None = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._planning += 1
        try:
            yield
        finally:
            self._planning -= 1
            if self._waiting and not self._planning and self._worker is None:
                self._worker = asyncio.create_task(self._work())

    def add(self, prepared: Prepared) -> None:
        """Call it while paused."""
        inputs, planned, policy = prepared.inputs, prepared.plan, prepared.incoming.policy
        self._idle_at = time.perf_counter() + (0 if planned and is_near_a_fold(planned) else _IDLE_SECONDS)
        if not (planned and inputs.kind == "chat" and is_due(planned, policy)):
            return
        history, conversation = inputs.history, (prepared.row["tenant"], prepared.row["session"])
        self._waiting.pop(conversation, None)
        self._waiting[conversation] = _Job(work_ahead(history, planned, policy, inputs.extras), history.weight)
        while len(self._waiting) > 1 and sum(job.weight for job in self._waiting.values()) > _MOST_WAITING_BYTES:
            del self._waiting[next(iter(self._waiting))]

    def close(self) -> None:
        self._waiting.clear()
        if self._worker:
            self._worker.cancel()

    async def _work(self) -> None:
        try:
            await asyncio.sleep(0)  # the request goes out first
            while self._waiting and not self._planning:
                if time.perf_counter() >= self._idle_at:
                    await self._work_briefly()
                await asyncio.sleep(max(0, self._idle_at - time.perf_counter()))
        except Exception as error:  # the plan that needs this work will meet the same fault, and deal with it
            log.error("work_ahead_failed", cause=where(error))
        finally:
            self._worker = None

    async def _work_briefly(self) -> None:
        conversation, job = self._waiting.popitem()
        deadline = time.perf_counter() + _SLICE_SECONDS
        for task in job.tasks:
            await compute(_BYTES_PER_TOKEN * task.tokens, task.run)
            if time.perf_counter() > deadline:
                self._waiting.setdefault(conversation, job)
                return
