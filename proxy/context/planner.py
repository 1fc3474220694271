"""Find the state, plan, record: a request's way from parsed to ready to send."""

import structlog
from msgspec.structs import replace

from policies.fold import MessageTooLong
from policies.history import History
from policies.memory.index import indexed_messages
from policies.plan import Plan, plan
from proxy.context.call import Call
from proxy.context.embeddings import EmbeddingsClient
from proxy.context.entries import Prepared, StoredChain, prepare
from proxy.context.lookup import Lookup
from proxy.context.profiles import new_memories
from proxy.context.situation import Position, Situation
from proxy.context.summariser import Summariser
from proxy.errors import ApiError
from proxy.logs import where
from proxy.offload import compute
from storage.database import Conflict, StorageError
from storage.states import Found
from storage.writer import Writer

_TRIES = 12
_LONG_TOKENS = 30_000
_LONG_MESSAGES = 3000
_LONG_BYTES = 4 << 20

log = structlog.get_logger()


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

    async def prepare(self, call: Call, overflowed: Prepared | None = None) -> Prepared:
        """A prompt that is on record. After an overflow it is a smaller one, or else `overflowed` itself."""
        try:
            return await self._logged(call, overflowed)
        except StorageError as error:
            if not self._forward_unlogged:
                raise
            log.error("forwarding_unlogged", cause=str(error))
        situation = await self._lookup.without_storage(call, -1)
        prepared = await self._planned(call, situation, overflowed, alone=True)
        if prepared is not overflowed:
            prepared.is_logged = False
        return prepared

    async def _logged(self, call: Call, overflowed: Prepared | None) -> Prepared:
        """Plans again whenever another writer, or an erasure, comes first."""
        for tried in range(_TRIES):
            if overflowed and overflowed.entry.epoch != self._writer.epoch:
                return overflowed  # the first attempt may have been erased, and a second would bring it back
            try:
                situation = await self._lookup.situation(call, self._writer.epoch, fresh=tried > 0)
                prepared = await self._planned(call, situation, overflowed)
                if prepared is not overflowed:
                    await self._record(prepared)
                return prepared
            except Conflict:
                continue
        raise StorageError("other writers kept coming first")

    async def _planned(
        self, call: Call, situation: Situation, overflowed: Prepared | None, *, alone: bool = False
    ) -> Prepared:
        is_long, attempt = _is_long(call, situation.history), 2 if overflowed else 1
        if overflowed:
            situation.extras = replace(situation.extras, ceiling=overflowed.row["tokens_sent"] * 4 // 5)
        planned, reason = await compute(is_long, _try_plan, call, situation, attempt)
        if planned and not alone and await self._add_model_results(call, situation, planned):
            planned, reason = await compute(is_long, _try_plan, call, situation, attempt)
        if overflowed and (planned is None or planned.tokens_sent >= overflowed.row["tokens_sent"]):
            return overflowed
        return await compute(is_long, prepare, call, situation, planned, reason, attempt)

    async def _add_model_results(self, call: Call, situation: Situation, planned: Plan) -> bool:
        """Summaries and an endpoint's similarities are fetched only once a plan shows that they would be used."""
        if self._summariser and planned.action == "folded":
            situation.extras = replace(situation.extras, summaries=await self._summariser.stored(situation))
        if self._embeddings and call.policy.recall.embeddings:
            similarities = await self._embeddings.similarities(situation.history, planned)
            situation.extras = replace(situation.extras, similarities=similarities)
        return bool(situation.extras.summaries or situation.extras.similarities)

    async def _record(self, prepared: Prepared) -> None:
        policy, situation, row = prepared.call.policy, prepared.situation, prepared.row
        if situation.scope.user and policy.profile.enabled and situation.history.messages:
            prepared.entry.memories = new_memories(situation, policy, row["session"], row["id"])
        await self._writer.commit(prepared.entry)
        self._keep_place(prepared)

    def _keep_place(self, prepared: Prepared) -> None:
        """Notes what is now stored, so that the conversation's next request need neither read nor write it again."""
        situation, entry, manifest = prepared.situation, prepared.entry, prepared.manifest
        history, received, found = situation.history, situation.received, situation.found
        history.keep_derived(StoredChain, StoredChain(len(history), entry.epoch, manifest.history), slots=2)
        if manifest.received_chain:
            received.keep_derived(StoredChain, StoredChain(len(received), entry.epoch, manifest.received_chain))
        if situation.session:
            self._lookup.sessions.moved_on(situation.session, manifest.id, history, manifest.received_chain is None)

        state = prepared.plan.state if prepared.plan else found.state
        summarised = situation.summarised and state.fold is found.state.fold
        if self._summariser and not summarised:
            summarised = self._summariser.start_if_due(prepared)
        generation = found.generation + bool(entry.states)
        reached = Found(state, manifest.state, generation, len(history), prepared.row["session"])
        history.keep_derived(Position, Position(len(history), entry.epoch, situation.state_key, reached, summarised))


def _is_long(call: Call, history: History) -> bool:
    unread = history.tokens(indexed_messages(history))
    return unread > _LONG_TOKENS or len(history) > _LONG_MESSAGES or len(call.request.body) > _LONG_BYTES


def _try_plan(call: Call, situation: Situation, attempt: int) -> tuple[Plan | None, str]:
    """The plan, or why the request goes out as it came."""
    if call.bypass:
        return None, "x-ctxfold-bypass was sent"
    try:
        return plan(call.request, situation.history, situation.found.state, call.policy, situation.extras), ""
    except MessageTooLong as error:
        if call.policy.shadow or attempt > 1:
            return None, str(error)
        raise ApiError(400, "context_length_exceeded", str(error)) from None
    except Exception as error:  # a fault in the engine must not take the application down with it
        log.error("planning_failed", cause=where(error), effect="the original is forwarded")
        return None, f"planning failed: {where(error)}"
