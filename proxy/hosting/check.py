"""`ctxfold check`: whether a deployment would work, found out without changing anything."""

import os
from collections.abc import Awaitable
from typing import NamedTuple

import aiohttp

from ctxfold.models import BUNDLED, load_model
from ctxfold.policies.caching import Lru
from ctxfold.policies.conversation.history import History
from ctxfold.policies.formats.registry import CHAT
from ctxfold.policies.memory.summaries import Job, Rejected, checked_summary, summary_prompt
from ctxfold.policies.settings.policy import preset
from ctxfold.policies.settings.schema import SettingsError
from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.config import settings
from ctxfold.proxy.config.policy_book import load_policy
from ctxfold.proxy.context.embeddings import EmbeddingsClient
from ctxfold.proxy.context.summariser import SummaryClient, answer_in
from ctxfold.proxy.network.endpoints import ANTHROPIC_VERSION, CallFailed
from ctxfold.proxy.network.upstream import client_session, request_options, root_of, upstream_errors, within_timeout
from ctxfold.storage import migrate
from ctxfold.storage.database import StorageError
from ctxfold.storage.opening import connect, is_url, sqlite_path
from ctxfold.storage.tables import REVISION

_UPSTREAM_SECONDS = 10
_BATCH_TEXTS = 64
_SAMPLE = (
    "I ordered a desk lamp last week, order 48213, and it arrived with a cracked shade. What can I do about that?",
    "I am sorry that the lamp arrived damaged. You can have a replacement shade sent to you free of charge, or you can "
    "return the whole lamp for a refund. A replacement usually arrives sooner, and you would have nothing to pack, "
    "while a refund is paid once the lamp is back in the warehouse and has been looked at. Which would you prefer?",
    "A replacement shade, please. Do not leave the parcel with my neighbours.",
    "I have ordered a replacement shade for order 48213, with a note for the carrier that the parcel must not be left "
    "with your neighbours. You will get a message when it leaves the warehouse, with a link for following it. There is "
    "no need to send the cracked shade back, but do take care with its edges when you take it off the lamp.",
)


class Result(NamedTuple):
    subject: str
    ok: bool
    detail: str


class _Failed(Exception):
    pass


async def check_all(config: settings.Config) -> list[Result]:
    results = [await _result(key, _policy(reference, config)) for key, reference in config.policy_references.items()]
    results.append(await _result("db", _database(config.db)))
    async with client_session() as http:
        for subject, (upstream, key) in _upstreams(config).items():
            results.append(await _result(subject, _upstream(http, upstream, key)))
        if config.summariser:
            results.append(await _result("summariser", _summariser(config.summariser, http)))
        if config.embeddings:
            results.append(await _result("embeddings", _embeddings(config.embeddings, http)))
    return results


async def _result(subject: str, checking: Awaitable[str]) -> Result:
    try:
        return Result(subject, True, await checking)
    except (_Failed, SettingsError, StorageError, ApiError) as error:
        return Result(subject, False, str(error))


async def _policy(reference: str, config: settings.Config) -> str:
    policy = load_policy(reference, config)
    model = load_model(policy.recall.model, download=True) if policy.recall.model else BUNDLED
    return f"{policy.name} is valid; its embedding model is {model}"


async def _database(location: str) -> str:
    if not is_url(location):
        path = sqlite_path(location).absolute()
        folder = next(parent for parent in path.parents if os.path.exists(parent))
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise _Failed(f"{path}: {folder} is not a folder that can be written to")
        if not path.exists():
            return f"{path} will be created at the first start"
        if not os.access(path, os.R_OK | os.W_OK):
            raise _Failed(f"{path}: cannot be read and written")
    async with connect(location) as database:
        found = await database.read(migrate.revision)
    state = "is up to date" if found == REVISION else f"will be brought to schema {REVISION} at the next start"
    return f"{database.name} {state}"


def _upstreams(config: settings.Config) -> dict[str, tuple[settings.Upstream, str | None]]:
    """Each address, with each key that ctxfold would send to it."""
    found = {"upstream": (config.upstream, config.upstream.api_key)}
    for at, model in enumerate(config.models):
        if model.upstream:
            found[f"models[{at}].upstream"] = model.upstream, model.upstream.api_key
    for at, client in enumerate(config.clients):
        if client.upstream_key:
            found[f"clients[{at}].upstream_key"] = config.upstream, client.upstream_key
    return found


async def _upstream(http: aiohttp.ClientSession, upstream: settings.Upstream, key: str | None) -> str:
    impatient = settings.Upstream(upstream.url, timeout_seconds=min(upstream.timeout_seconds, _UPSTREAM_SECONDS))

    async def status_of(base: str) -> int:
        headers = {"authorization": f"Bearer {key}", "api-key": key, "x-api-key": key} if key else {}
        headers["anthropic-version"] = ANTHROPIC_VERSION
        with upstream_errors(impatient):
            sending = http.get(f"{base}/models", headers=headers, **request_options(impatient))
            async with await within_timeout(impatient, sending) as reply:
                return reply.status

    url = upstream.url.rstrip("/")
    status = await status_of(url)
    answer = f"{url}/models answered {status}"
    if status == 401 and key:
        raise _Failed(f"{answer}: it refuses the configured key")
    if status >= 500:
        raise _Failed(answer)
    if 300 <= status < 400:
        raise _Failed(f"{answer}: ctxfold follows no redirects, so give the final address")
    if status == 404 and url == root_of(upstream) and await status_of(f"{url}/v1") in (200, 401):
        raise _Failed(f"{answer}; did you mean {url}/v1?")
    return f"{answer}, so callers need a key of their own" if status == 401 else answer


async def _summariser(config: settings.Summariser, http: aiohttp.ClientSession) -> str:
    """A summary that fails its checks is a failure here: serving would pay for such summaries and never use them."""
    policy, client, job = preset("default"), SummaryClient(config, http), Job(0, len(_SAMPLE))
    messages = [CHAT.text_message("assistant" if at % 2 else "user", text) for at, text in enumerate(_SAMPLE)]
    history = History.empty("check", CHAT, policy.budget.encoding).reading(0, messages)
    prompt = summary_prompt(history, job, policy.summary.tokens, config.max_source_tokens)
    try:
        reply = await client.send(client.body(prompt, policy.summary.tokens))
    except CallFailed as error:
        raise _Failed(f"{config.url}: {error}") from None
    try:
        checked_summary(*answer_in(reply), history, job, policy)
    except Rejected as rejection:
        raise _Failed(f"{config.model} answered, but its summary would be rejected: {rejection}") from None
    return f"{config.model} wrote a summary that passes the checks"


async def _embeddings(config: settings.Embeddings, http: aiohttp.ClientSession) -> str:
    client = EmbeddingsClient(config, Lru(0), http)
    try:
        vectors = await client.embed([f"{number}. {_SAMPLE[0]}" for number in range(_BATCH_TEXTS)])
    except CallFailed as error:
        raise _Failed(f"{config.url}: {error}") from None
    return f"{config.model} gave vectors of {len(vectors[0])} dimensions, {client.batch_size} in a call"
