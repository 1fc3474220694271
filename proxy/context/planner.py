"""Find the state, plan, record: a request's way from parsed to ready to send."""

from contextlib import suppress
from typing import Literal, NamedTuple

import structlog
from msgspec.structs import replace

from ctxfold.policies.conversation.history import History
from ctxfold.policies.planning.fold import MessageTooLong
from ctxfold.policies.planning.plan import Plan, carry_on, plan
from ctxfold.policies.ranking.index import indexed_messages
from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.common.logs import where
from ctxfold.proxy.common.offload import compute
from ctxfold.proxy.context.embeddings import EmbeddingsClient
from ctxfold.proxy.context.entries import Prepared, StoredChain, prepare
from ctxfold.proxy.context.incoming import Incoming
from ctxfold.proxy.context.inputs import PlanInputs, Position
from ctxfold.proxy.context.lookup import Lookup
from ctxfold.proxy.context.profiles import new_memories
from ctxfold.proxy.context.summariser import Summariser
from ctxfold.storage.database import Conflict, StorageError
from ctxfold.storage.states import Found
from ctxfold.storage.writer import Writer

_TRIES = 12

log = structlog.get_logger()


class Refused(NamedTuple):
    """A first attempt that another prompt may make good."""

    prepared: Prepared
    cause: Literal["overflow", "signature"]


class Planner:
    def __init__(
        self,
        lookup: Lookup,
        writer: Writer,
        summariser: Summariser | None,
        embeddings: EmbeddingsClient | None,
        *,
        forward_unlogged: bool,
    ) -> None:
        self._lookup, self._writer = lookup, writer
        self._summariser, self._embeddings = summariser, embeddings
        self._forward_unlogged = forward_unlogged

    async def prepare(self, incoming: Incoming, refused: Refused | None = None) -> Prepared:
        """A prompt that is on record. After a refusal it is a better one, or else the refused one itself."""
        try:
            return await self._logged(incoming, refused)
        except StorageError as error:
            if not self._forward_unlogged:
                raise
            log.error("forwarding_unlogged", cause=str(error))
        inputs = await self._lookup.without_storage(incoming, -1)
        prepared = await self._planned(incoming, inputs, refused, alone=True)
        if not (refused and prepared is refused.prepared):
            prepared.is_logged = False
        return prepared

    async def unrecorded(self, incoming: Incoming) -> Prepared:
        """The prompt that `prepare` would give now."""
        return await self._planned(incoming, await self._lookup.inputs(incoming, self._writer.epoch, fresh=False), None)

    async def _logged(self, incoming: Incoming, refused: Refused | None) -> Prepared:
        """Plans again whenever another writer, or an erasure, comes first."""
        for tried in range(_TRIES):
            if refused and refused.prepared.entry.epoch != self._writer.epoch:
                return refused.prepared  # the first attempt may have been erased, and a second would bring it back
            try:
                inputs = await self._lookup.inputs(incoming, self._writer.epoch, fresh=tried > 0)
                prepared = await self._planned(incoming, inputs, refused)
                if not (refused and prepared is refused.prepared):
                    await self._record(prepared)
                return prepared
            except Conflict:
                continue
        raise StorageError("other writers kept coming first")

    async def _planned(
        self, incoming: Incoming, inputs: PlanInputs, refused: Refused | None, *, alone: bool = False
    ) -> Prepared:
        size, attempt = _size_of_work(incoming, inputs.history), 2 if refused else 1
        if refused and refused.cause == "overflow":
            inputs.extras = replace(inputs.extras, ceiling=refused.prepared.row["tokens_sent"] * 4 // 5)
        elif refused:
            inputs.extras = replace(inputs.extras, is_rebound=True)
        planned, reason = await compute(size, _try_plan, incoming, inputs, attempt)
        if planned and not alone and await self._add_model_results(incoming, inputs, planned):
            planned, reason = await compute(size, _try_plan, incoming, inputs, attempt)
        prepared = await compute(size, prepare, incoming, inputs, planned, reason, attempt)
        return refused.prepared if refused and not _is_remedy(prepared, refused) else prepared

    async def _add_model_results(self, incoming: Incoming, inputs: PlanInputs, planned: Plan) -> bool:
        """Summaries and an endpoint's similarities are fetched only once a plan shows that they would be used."""
        if self._summariser and planned.action == "folded":
            inputs.extras = replace(inputs.extras, summaries=await self._summariser.stored(inputs))
        if self._embeddings and incoming.policy.recall.embeddings:
            similarities = await self._embeddings.similarities(inputs.history, planned)
            inputs.extras = replace(inputs.extras, similarities=similarities)
        return bool(inputs.extras.summaries or inputs.extras.similarities)

    async def _record(self, prepared: Prepared) -> None:
        policy, inputs, row = prepared.incoming.policy, prepared.inputs, prepared.row
        if inputs.scope.user and policy.profile.enabled and inputs.history.messages:
            prepared.entry.memories = new_memories(inputs, policy, row["session"], row["id"])
            prepared.entry.superseded = inputs.superseded
        await self._writer.commit(prepared.entry)
        self._keep_place(prepared)

    def _keep_place(self, prepared: Prepared) -> None:
        """Notes what is now stored, so that the conversation's next request need neither read nor write it again."""
        inputs, entry, manifest = prepared.inputs, prepared.entry, prepared.manifest
        history, received, found = inputs.history, inputs.received, inputs.found
        history.progress.put(StoredChain, StoredChain(len(history), entry.epoch, manifest.history), slots=2)
        if manifest.received_chain:
            received.progress.put(StoredChain, StoredChain(len(received), entry.epoch, manifest.received_chain))
        if inputs.session:
            self._lookup.sessions.moved_on(inputs.session, manifest.id, history, manifest.received_chain is None)

        state = prepared.plan.state if prepared.plan else found.state
        summarised = inputs.summarised and state.fold is found.state.fold
        if self._summariser and not summarised:
            summarised = self._summariser.start_if_due(prepared)
        generation = found.generation + bool(entry.states)
        reached = Found(state, manifest.state, generation, len(history), prepared.row["session"])
        history.progress.put(Position, Position(len(history), entry.epoch, inputs.state_key, reached, summarised))


def _is_remedy(prepared: Prepared, refused: Refused) -> bool:
    if prepared.plan is None or prepared.body == refused.prepared.body:
        return False
    return refused.cause != "overflow" or prepared.row["tokens_sent"] < refused.prepared.row["tokens_sent"]


def _size_of_work(incoming: Incoming, history: History) -> int:
    unindexed = history.tokens(indexed_messages(history, len(history)))
    return max(4 * unindexed, 40 * len(history), len(incoming.request.body) // 32)


def _try_plan(incoming: Incoming, inputs: PlanInputs, attempt: int) -> tuple[Plan | None, str]:
    """The plan, or why the request goes out as it came."""
    if incoming.bypass:
        return None, "x-ctxfold-bypass was sent"
    try:
        return plan(incoming.request, inputs.history, inputs.found.state, incoming.policy, inputs.extras), ""
    except MessageTooLong as error:
        if incoming.policy.shadow or attempt > 1:
            return None, str(error)
        raise ApiError(400, "context_length_exceeded", str(error)) from None
    except Exception as error:  # a fault in the engine must not take the application down with it
        log.error("planning_failed", cause=where(error), effect="nothing more is folded or recalled")
        return _without_planning(incoming, inputs, f"planning failed: {where(error)}")


def _without_planning(incoming: Incoming, inputs: PlanInputs, reason: str) -> tuple[Plan | None, str]:
    if incoming.is_managed and not incoming.policy.shadow:
        with suppress(Exception):
            return carry_on(incoming.request, inputs.history, inputs.found.state, inputs.extras, reason), ""
    return None, reason
