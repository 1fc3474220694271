"""The optional summariser model. It works in the background, ahead of the fold that adopts its summary."""

import asyncio
import hashlib
import time
from bisect import bisect_left
from typing import NamedTuple

import aiohttp
import structlog
from msgspec import msgpack

from ctxfold.policies import ENGINE_VERSION
from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.message import MESSAGE_TOKENS
from ctxfold.policies.formats.registry import CHAT
from ctxfold.policies.memory.summaries import Job, Rejected, checked_summary, next_job, summary_prompt, usable
from ctxfold.policies.planning.budget import working_memory_of
from ctxfold.policies.state.extras import ModelSummary
from ctxfold.policies.state.state import State
from ctxfold.policies.text.json import dump, read_object
from ctxfold.policies.text.tokens import counter
from ctxfold.proxy.common.logs import where
from ctxfold.proxy.common.metrics import Metrics
from ctxfold.proxy.common.offload import offload
from ctxfold.proxy.config import settings
from ctxfold.proxy.context.entries import Prepared, new_request_id, outcome
from ctxfold.proxy.context.inputs import PlanInputs
from ctxfold.proxy.network.endpoints import CallFailed, post_json
from ctxfold.storage.database import Conflict, Database, StorageError
from ctxfold.storage.manifest import Manifest, add_body
from ctxfold.storage.pieces import NOTHING, Bundle, Chain, Piece, hash_of
from ctxfold.storage.rows import NewRow, columns
from ctxfold.storage.states import StateRow, pieces_on, summaries_on, summary_keyer
from ctxfold.storage.writer import Entry, Start, Writer

_DUE_AT = 0.65  # of working memory
_CONCURRENT = 4
_MOST_WAITING = 200

log = structlog.get_logger()


class _Answer(NamedTuple):
    status: int
    error: str | None
    reply: bytes | None = None
    summary: ModelSummary | None = None


class SummaryClient:
    def __init__(self, config: settings.Summariser, http: aiohttp.ClientSession) -> None:
        self.config, self._http = config, http
        self._server = settings.Upstream(config.url, config.api_key, timeout_seconds=config.timeout_seconds)

    def body(self, messages: list[dict[str, str]], tokens: int) -> bytes:
        # Twice the length asked for leaves room for proposed facts. A null in extra_body takes a field out.
        fields = {"model": self.config.model, "messages": messages, "max_tokens": 2 * tokens, **self.config.extra_body}
        return dump({key: value for key, value in fields.items() if value is not None})

    async def send(self, body: bytes) -> bytes:
        """Takes bytes, so that what is logged is exactly what is sent."""
        return await post_json(self._http, self._server, CHAT.path, body)


def answer_in(reply: bytes) -> tuple[str, bool]:
    """The text of a reply, and whether the model finished it."""
    text, is_finished = CHAT.finished_text(read_object(reply))
    return text.rpartition("</think>")[2], is_finished


class Summariser:
    def __init__(self, client: SummaryClient, database: Database, writer: Writer, metrics: Metrics) -> None:
        self._client, self._database, self._writer, self._metrics = client, database, writer, metrics
        self._tasks: set[asyncio.Task[None]] = set()
        self._slots = asyncio.Semaphore(_CONCURRENT)

    async def stored(self, inputs: PlanInputs) -> tuple[ModelSummary, ...]:
        history = inputs.history
        found = await self._database.read(summaries_on, history.nodes, summary_keyer(inputs.leaf_key))
        return tuple(usable(found, len(history)))

    def start_if_due(self, prepared: Prepared) -> bool:
        row, policy, planned = prepared.row, prepared.incoming.policy, prepared.plan
        if planned is None or prepared.unmanaged or row["kind"] != "chat" or "summarise" not in policy.strategies:
            return False
        due = _DUE_AT * policy.fold.trigger * working_memory_of(planned.budget, row["tokens_fixed"])
        if planned.tokens_sent - row["tokens_fixed"] < due or len(self._tasks) >= _MOST_WAITING:
            return False
        task = asyncio.create_task(self._summarise(prepared, planned.state, due))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return True

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _summarise(self, prepared: Prepared, state: State, due: float) -> None:
        try:
            async with self._slots:
                if job := await self._job(prepared, state):
                    await self._run(prepared, job, _message_reaching(due, prepared.inputs.history, state))
        except Conflict:
            pass  # another process has taken it on, or an erasure has made it moot
        except Exception as error:  # nobody waits for this task, so its failure would go unseen
            log.error("summary_skipped", cause=str(error) if isinstance(error, StorageError) else where(error))

    async def _job(self, prepared: Prepared, state: State) -> Job | None:
        inputs = prepared.inputs
        since_fold = inputs.history.nodes[state.fold.seen if state.fold else 0 :]
        if await self._database.read(pieces_on, since_fold, inputs.state_key.within(b"claim")):
            return None
        earlier, most_tokens = await self.stored(inputs), self._client.config.max_source_tokens
        return next_job(inputs.history, earlier, prepared.incoming.policy.summary.levels, most_tokens)

    async def _run(self, prepared: Prepared, job: Job, due_at: int) -> None:
        inputs = prepared.inputs
        body, entry = await offload(self._request, prepared, job)
        nodes, request_id = inputs.history.nodes, entry.request["id"]
        # Replicas that race from different turns still claim the same message, and only the first insert succeeds.
        claim = inputs.state_key.within(b"claim")(nodes[due_at])
        entry.states.append(StateRow(key=claim, generation=0, piece=NOTHING, request=request_id))
        await self._writer.commit(entry)

        started, answer = time.perf_counter(), await self._ask(body, prepared, job)
        times_ms, usage = (None, (time.perf_counter() - started) * 1000), CHAT.usage(read_object(answer.reply or b""))
        kept = [msgpack.encode(answer.summary)] if answer.summary else []
        ended = outcome(entry, answer.status, answer.error, answer.reply, usage, times_ms, kept)
        key = summary_keyer(inputs.leaf_key)(nodes[job.end - 1])
        ended.states += [
            StateRow(key=key, generation=0, piece=hash_of(Piece(b"", piece)), request=request_id) for piece in kept
        ]
        self._writer.finish_soon(lambda: ended)
        self._metrics.observe(entry.request, ended.request)
        log.info("summary", **columns(entry.request, "id", "session"), status=answer.status, accepted=bool(kept))

    async def _ask(self, body: bytes, prepared: Prepared, job: Job) -> _Answer:
        try:
            reply = await self._client.send(body)
        except CallFailed as failure:
            return _Answer(failure.status, str(failure))
        text, complete = answer_in(reply)
        history, policy = prepared.inputs.history, prepared.incoming.policy
        try:
            return _Answer(200, None, reply, await offload(checked_summary, text, complete, history, job, policy))
        except Rejected as rejection:
            return _Answer(200, f"rejected: {rejection}", reply)

    def _request(self, prepared: Prepared, job: Job) -> tuple[bytes, Start]:
        """The body to send, and its record. That takes its tenant, session and user from the chat request's."""
        inputs, policy, config = prepared.inputs, prepared.incoming.policy, self._client.config
        history, wanted = inputs.history, policy.summary.tokens
        messages = summary_prompt(history, job, wanted, config.max_source_tokens, inputs.extras.discards)
        body, request_id, bundle = self._client.body(messages, wanted), new_request_id(), Bundle()
        request = CHAT.read_request(body)
        parts = [*request.system, *map(bytes, request.conversation)]
        sent = add_body(bundle, request.envelope, parts, hashlib.sha256(body).digest())
        reason = f"summary of turns {max(1, history.turns[job.start])}-{history.turns[job.end - 1]}"
        manifest = Manifest(
            request_id, ENGINE_VERSION, reason, Chain(), sent, None, None, sent.sha256, bundle.add(policy.text)
        )
        tokens = sum(MESSAGE_TOKENS + counter(history.encoding)(message["content"]) for message in messages)
        row: NewRow = {
            **prepared.row,
            "format": CHAT.name,
            "id": request_id,
            "at": time.time(),
            "kind": "summary",
            "model": config.model,
            "action": "passed",
            "attempt": 1,
            "preview": reason,
            "manifest": manifest.add_to(bundle),
            "tokens_in": tokens,
            "tokens_sent": tokens,
            "tokens_fixed": 0,
            "reused_in": 0,
            "reused_sent": 0,
            "plan_ms": 0,
            "budget": None,
            "window": None,
        }
        return body, Entry(inputs.epoch, row, bundle)


def _message_reaching(due: float, history: History, state: State) -> int:
    """The first message since the fold with which the prompt's history and notes came to `due` tokens."""
    kept, seen = (state.fold.kept, state.fold.seen) if state.fold else (0, 0)

    def size(at: int) -> int:
        return history.tokens(kept, at + 1) + sum(block.tokens for block in state.blocks if block.message <= at)

    return min(bisect_left(range(len(history)), due, lo=seen, key=size), len(history) - 1)
