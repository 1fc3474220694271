"""The optional summariser model. It works in the background, ahead of the fold that adopts its summary."""

import asyncio
import hashlib
import time
from typing import Any

import structlog
from msgspec import msgpack

from policies import ENGINE_VERSION
from policies.cuts import cuts
from policies.memory.ledger import ledger_of
from policies.memory.summaries import Job, Rejected, checked_summary, summary_prompt, usable
from policies.state import ModelSummary
from policies.tokens import counter
from policies.wire.reply import read_object, usage_of
from policies.wire.request import read_request
from policies.wire.values import dump, printable
from proxy.config import settings
from proxy.context.endpoints import failure_of, sdk_client
from proxy.context.entries import Prepared, new_request_id, outcome
from proxy.context.situation import Situation
from proxy.metrics import Metrics
from proxy.offload import compute
from storage.database import Conflict, Database, StorageError
from storage.manifest import Manifest, add_body
from storage.pieces import NOTHING, Bundle, Chain, Piece, hash_of
from storage.states import Keyer, pieces_on, state_row, summaries_on
from storage.writer import Entry, Writer

_DUE_AT = 0.65  # of working memory
_CONCURRENT = 4
_MOST_WAITING = 200

log = structlog.get_logger()


class SummaryClient:
    def __init__(self, config: settings.Summariser) -> None:
        self.config = config
        self._client = sdk_client(config.url, config.api_key, config.timeout_seconds)

    def body(self, messages: list[dict[str, str]], tokens: int) -> bytes:
        # Twice the length asked for leaves room for proposed facts. A null in extra_body takes a field out.
        fields = {"model": self.config.model, "messages": messages, "max_tokens": 2 * tokens, **self.config.extra_body}
        return dump({key: value for key, value in fields.items() if value is not None})

    async def send(self, body: bytes) -> bytes:
        """Takes bytes, so that what is logged is exactly what is sent."""
        async with asyncio.timeout(self.config.timeout_seconds):
            reply: bytes = await self._client.post("/chat/completions", content=body, cast_to=bytes)
        return reply

    async def close(self) -> None:
        await self._client.close()


def answer_in(reply: bytes) -> tuple[str, bool]:
    """The text of a reply, and whether the model finished it."""
    match read_object(reply):
        case {"choices": [{"message": {"content": str(text)}} as choice, *_]}:
            return printable(text).rpartition("</think>")[2], choice.get("finish_reason") == "stop"
    return "", False


class Summariser:
    def __init__(self, client: SummaryClient, database: Database, writer: Writer, metrics: Metrics) -> None:
        self._client, self._database, self._writer, self._metrics = client, database, writer, metrics
        self._tasks: set[asyncio.Task[None]] = set()
        self._slots = asyncio.Semaphore(_CONCURRENT)

    async def stored(self, situation: Situation) -> tuple[ModelSummary, ...]:
        history = situation.history
        found = await self._database.read(summaries_on, history.nodes, _key(situation, b"summary"))
        return tuple(usable(found, len(history)))

    def start_if_due(self, prepared: Prepared) -> bool:
        row, policy = prepared.row, prepared.call.policy
        if prepared.plan is None or row["kind"] != "chat" or "summarise" not in policy.strategies or policy.shadow:
            return False
        used, room = (
            row["tokens_sent"] - row["tokens_fixed"],
            max(row["budget"] - row["tokens_fixed"], row["budget"] / 4),
        )
        if used < _DUE_AT * policy.fold.trigger * room or len(self._tasks) >= _MOST_WAITING:
            return False
        task = asyncio.create_task(self._summarise(prepared))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return True

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._client.close()

    async def _summarise(self, prepared: Prepared) -> None:
        try:
            async with self._slots:
                if job := await self._job(prepared):
                    await self._run(prepared, job)
        except Conflict:
            pass  # another process has taken it on, or an erasure has made it moot
        except StorageError as error:
            log.error("summary_skipped", cause=str(error))

    async def _job(self, prepared: Prepared) -> Job | None:
        situation, fold = prepared.situation, prepared.plan and prepared.plan.state.fold
        history = situation.history
        since_fold = history.nodes[fold.seen if fold else 0 :]
        if await self._database.read(pieces_on, since_fold, _key(situation, b"claim")):
            return None
        earlier, end = await self.stored(situation), next((cut.kept for cut in cuts(history)), 0)
        start = earlier[-1].end if earlier else 0
        if start >= end:
            return None
        rolls_up = len(earlier) >= prepared.call.policy.summary.levels
        return Job(earlier[0].start, end, earlier) if rolls_up else Job(start, end)

    async def _run(self, prepared: Prepared, job: Job) -> None:
        situation, policy = prepared.situation, prepared.call.policy
        history, source_tokens = situation.history, self._client.config.max_source_tokens
        messages = await compute(True, summary_prompt, history, job, policy.summary.tokens, source_tokens)
        body = self._client.body(messages, policy.summary.tokens)
        entry = self._entry(prepared, job, body, sum(4 + counter(history.encoding)(m["content"]) for m in messages))
        await self._writer.commit(entry)

        started, status, error, reply, summary = time.perf_counter(), 200, None, None, b""
        try:
            reply = await self._client.send(body)
        except Exception as failure:  # the SDK's errors, and whatever else a broken server provokes
            status, error = failure_of(failure)
        else:

            def check(answer: str, complete: bool) -> bytes:
                return msgpack.encode(
                    checked_summary(answer, complete, history, job, ledger_of(history, len(history), policy))
                )

            try:
                summary = await compute(True, check, *answer_in(reply))
            except Rejected as rejection:
                error = f"rejected: {rejection}"
        usage, total_ms = usage_of(read_object(reply or b"")), (time.perf_counter() - started) * 1000
        ended = outcome(entry, status, error, reply, usage, (None, total_ms), [summary] if summary else [])
        if summary:
            key = _key(situation, b"summary")(history.nodes[job.end - 1])
            ended.states.append(state_row(key, 0, hash_of(Piece(b"", summary)), entry.request["id"]))
        self._writer.finish_soon(lambda: ended)
        self._metrics.observe(entry.request | ended.request)
        log.info(
            "summary", id=entry.request["id"], session=entry.request["session"], status=status, accepted=bool(summary)
        )

    def _entry(self, prepared: Prepared, job: Job, body: bytes, tokens: int) -> Entry:
        situation, request, request_id, bundle = prepared.situation, read_request(body), new_request_id(), Bundle()
        turns = situation.history.turns
        reason = f"summary of turns {max(1, turns[job.start])}-{turns[job.end - 1]}"
        sha256 = hashlib.sha256(body).digest()
        sent = add_body(bundle, request.envelope, [*request.system, *map(bytes, request.conversation)], sha256)
        manifest = Manifest(
            request_id, ENGINE_VERSION, reason, Chain(), sent, None, None, sha256, bundle.add(prepared.call.policy.text)
        )
        own: dict[str, Any] = {"id": request_id, "at": time.time(), "kind": "summary", "action": "passed", "attempt": 1}
        own |= {"model": self._client.config.model, "preview": reason, "manifest": manifest.add_to(bundle)}
        own |= {"tokens_in": tokens, "tokens_sent": tokens, "budget": None, "window": None}
        own |= dict.fromkeys(("tokens_fixed", "reused_in", "reused_sent", "plan_ms"), 0)
        claim = state_row(_key(situation, b"claim")(situation.history.nodes[-1]), 0, NOTHING, request_id)
        return Entry(situation.epoch, prepared.row | own, bundle, [claim])


def _key(situation: Situation, purpose: bytes) -> Keyer:
    return Keyer(situation.state_key(purpose))
