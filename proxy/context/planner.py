"""Find the state, plan, record: a request's way from parsed to ready to send."""

import structlog
from msgspec.structs import replace

from policies.fold import MessageTooLong
from policies.memory.index import indexed_messages
from policies.plan import Plan, plan
from proxy.context.call import Call
from proxy.context.embeddings import EmbeddingsClient
from proxy.context.entries import Prepared, StoredChain, prepare
from proxy.context.lookup import Lookup
from proxy.context.profiles import memory_rows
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
            for tried in range(_TRIES):
                try:
                    situation = await self._lookup.situation(call, self._writer.epoch, fresh=tried > 0)
                    prepared = await self._planned(call, situation, overflowed)
                    if prepared is not overflowed:
                        await self._record(prepared)
                    return prepared
                except Conflict:
                    continue
            raise StorageError("other writers kept coming first")
        except StorageError as error:
            if not self._forward_unlogged:
                raise
            log.error("forwarding_unlogged", cause=str(error))
        prepared = await self._planned(call, await self._lookup.without_storage(call, -1), overflowed, alone=True)
        prepared.is_logged = prepared is overflowed and prepared.is_logged
        return prepared

    async def _planned(
        self, call: Call, situation: Situation, overflowed: Prepared | None, *, alone: bool = False
    ) -> Prepared:
        history = situation.history
        is_long = (
            history.tokens(indexed_messages(history)) > _LONG_TOKENS
            or len(history) > _LONG_MESSAGES
            or len(call.request.body) > _LONG_BYTES
        )
        if overflowed:
            situation.extras = replace(situation.extras, ceiling=overflowed.row["tokens_sent"] * 4 // 5)
        planned, reason = await compute(is_long, _try_plan, call, situation, overflowed is not None)
        # Summaries and an endpoint's similarities are fetched only once a plan shows that they would be used.
        if planned and not alone:
            before = situation.extras
            if self._summariser and planned.action == "folded":
                situation.extras = replace(situation.extras, summaries=await self._summariser.stored(situation))
            if self._embeddings and call.policy.recall.embeddings:
                situation.extras = replace(
                    situation.extras, similarities=await self._embeddings.similarities(history, planned)
                )
            if situation.extras != before:
                planned, reason = await compute(is_long, _try_plan, call, situation, overflowed is not None)
        if overflowed and (planned is None or planned.tokens_sent >= overflowed.row["tokens_sent"]):
            return overflowed
        return await compute(is_long, prepare, call, situation, planned, reason, 2 if overflowed else 1)

    async def _record(self, prepared: Prepared) -> None:
        call, situation, entry, manifest = prepared.call, prepared.situation, prepared.entry, prepared.manifest
        history, found, label = situation.history, situation.found, prepared.row["session"]
        if situation.scope.user and call.policy.profile.enabled:
            entry.memories = memory_rows(
                situation.scope, history, min(found.logged, len(history) - 1), label, manifest.id
            )
        await self._writer.commit(entry)

        history.keep_derived(StoredChain, StoredChain(len(history), entry.epoch, manifest.history), slots=2)
        if manifest.received_chain:
            received = situation.received
            received.keep_derived(StoredChain, StoredChain(len(received), entry.epoch, manifest.received_chain))
        state = prepared.plan.state if prepared.plan else found.state
        reached = Found(state, manifest.state, found.generation + bool(entry.states), len(history), label)
        summarised = situation.summarised and state.fold is found.state.fold
        if self._summariser and not summarised:
            summarised = self._summariser.start_if_due(prepared)
        history.keep_derived(situation.state_key, Position(len(history), entry.epoch, reached, summarised))
        if situation.session:
            self._lookup.sessions.moved_on(situation.session, manifest.id, history, manifest.received_chain is None)


def _try_plan(call: Call, situation: Situation, is_retry: bool) -> tuple[Plan | None, str]:
    """The plan, or why the request goes out as it came."""
    if call.bypass:
        return None, "x-ctxfold-bypass was sent"
    try:
        return plan(call.request, situation.history, situation.found.state, call.policy, situation.extras), ""
    except MessageTooLong as error:
        if call.policy.shadow or is_retry:
            return None, str(error)
        raise ApiError(400, "context_length_exceeded", str(error)) from None
    except Exception as error:  # a fault in the engine must not take the application down with it
        log.error("planning_failed", cause=where(error), effect="the original is forwarded")
        return None, f"planning failed: {where(error)}"
