"""Working ahead while the model answers, whenever no request is being planned."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from ctxfold.policies.planning.ahead import Task, is_due, work_ahead
from ctxfold.proxy.common.logs import where
from ctxfold.proxy.common.offload import compute
from ctxfold.proxy.context.entries import Prepared

_MOST_WAITING = 256
_SLICE_SECONDS = 0.002  # about the longest that a reply or a request waits behind it

log = structlog.get_logger()


class WorkAhead:
    def __init__(self) -> None:
        self._waiting: dict[object, Iterator[Task]] = {}  # by conversation, the newest last
        self._planning = 0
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
        inputs, planned = prepared.inputs, prepared.plan
        if planned and inputs.kind == "chat" and is_due(planned, prepared.incoming.policy):
            conversation = prepared.row["tenant"], prepared.row["session"]
            self._waiting.pop(conversation, None)
            self._waiting[conversation] = work_ahead(inputs.history, planned, prepared.incoming.policy, inputs.extras)
            if len(self._waiting) > _MOST_WAITING:
                del self._waiting[next(iter(self._waiting))]

    def close(self) -> None:
        self._waiting.clear()

    async def _work(self) -> None:
        try:
            await asyncio.sleep(0)  # the request goes out first
            while self._waiting and not self._planning:
                await self._work_briefly()
                await asyncio.sleep(0)
        except Exception as error:  # the plan that needs this work will meet the same fault, and deal with it
            log.error("work_ahead_failed", cause=where(error))
        finally:
            self._worker = None

    async def _work_briefly(self) -> None:
        conversation, tasks = self._waiting.popitem()
        deadline = time.perf_counter() + _SLICE_SECONDS
        for task in tasks:
            await compute(4 * task.tokens, task.run)
            if time.perf_counter() > deadline:
                self._waiting.setdefault(conversation, tasks)
                return
