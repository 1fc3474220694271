"""The long-lived parts of a running server."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

from ctxfold.proxy.common.cache import ActiveCache
from ctxfold.proxy.common.metrics import Metrics
from ctxfold.proxy.common.offload import offload
from ctxfold.proxy.common.rates import Rate
from ctxfold.proxy.config.policy_book import PolicyBook
from ctxfold.proxy.config.settings import Config
from ctxfold.proxy.context.ahead import WorkAhead
from ctxfold.proxy.context.embeddings import EmbeddingsClient
from ctxfold.proxy.context.lookup import Lookup
from ctxfold.proxy.context.planner import Planner
from ctxfold.proxy.context.summariser import Summariser, SummaryClient
from ctxfold.proxy.context.windows import Windows
from ctxfold.proxy.network.access import Access
from ctxfold.proxy.network.newcomers import Newcomers
from ctxfold.proxy.network.upstream import client_session
from ctxfold.proxy.server.capacity import Capacity
from ctxfold.storage.database import Database, epoch
from ctxfold.storage.fulltext import TextIndex
from ctxfold.storage.opening import open_database
from ctxfold.storage.writer import Writer


@dataclass(frozen=True)
class Services:
    config: Config
    admin_token: str
    policies: PolicyBook
    access: Access
    http: aiohttp.ClientSession
    database: Database
    writer: Writer
    windows: Windows
    lookup: Lookup
    planner: Planner
    metrics: Metrics
    newcomers: Newcomers
    bodies: Capacity
    cache: ActiveCache
    index: TextIndex
    ahead: WorkAhead
    refusals: Rate = field(default_factory=lambda: Rate(per_minute=6, burst=500))  # that are logged

    @property
    def max_body_bytes(self) -> int:
        return int(self.config.max_body_mb * (1 << 20))

    async def settled_epoch(self) -> int:
        """For routes that read: writes what is waiting, and takes note of erasures by other processes."""
        await self.writer.flush()
        self.writer.observe(await self.database.read(epoch))
        return self.writer.epoch


SERVICES = web.AppKey("services", Services)


@asynccontextmanager
async def open_services(config: Config, admin_token: str, policies: PolicyBook) -> AsyncIterator[Services]:
    async with AsyncExitStack() as stack:
        metrics, cache = Metrics(), ActiveCache(int(config.cache_mb * (1 << 20)))
        database = await stack.enter_async_context(open_database(config.db, create=True))
        await database.reserve()
        writer = Writer(database, await database.read(epoch))
        stack.push_async_callback(writer.close)
        http = await stack.enter_async_context(client_session())
        summariser = embeddings = None
        if config.summariser:
            summariser = Summariser(SummaryClient(config.summariser, http), database, writer, metrics)
            stack.push_async_callback(summariser.close)
        if config.embeddings:
            embeddings = EmbeddingsClient(config.embeddings, cache, http)
            stack.push_async_callback(embeddings.close)
        ahead = WorkAhead()
        stack.callback(ahead.close)
        windows = Windows(config, http)
        lookup = Lookup(database, cache, windows)
        planner = Planner(lookup, writer, summariser, embeddings, forward_unlogged=config.log.on_failure == "forward")
        yield Services(
            config,
            admin_token,
            policies,
            Access(config),
            http,
            database,
            writer,
            windows,
            lookup,
            planner,
            metrics,
            Newcomers(http),
            Capacity(int(config.max_body_mb * (1 << 20))),
            cache,
            TextIndex(database, offload),
            ahead,
        )
