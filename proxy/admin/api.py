"""The log as JSON, and the metrics."""

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from ctxfold.policies.text.json import dump
from ctxfold.proxy.admin import query
from ctxfold.proxy.admin.searching import searched
from ctxfold.proxy.audit.documents import as_document
from ctxfold.proxy.common.offload import offload
from ctxfold.proxy.server.services import SERVICES
from ctxfold.storage.records import read_record

_DEFAULT_ROWS, _MOST_ROWS = 50, 1000


async def list_requests(request: web.Request) -> web.Response:
    limit = query.number(request, "limit", 1, _MOST_ROWS) or _DEFAULT_ROWS
    page = await searched(request, limit)
    return web.Response(body=dump({"data": page.rows, "next": page.next}), content_type="application/json")


async def show_request(request: web.Request) -> web.Response:
    record = await request.app[SERVICES].database.read(read_record, request.match_info["id"])
    return web.Response(body=await offload(lambda: dump(as_document(record))), content_type="application/json")


async def metrics(request: web.Request) -> web.Response:
    body = await offload(request.app[SERVICES].metrics.exposition)
    return web.Response(body=body, headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4})
