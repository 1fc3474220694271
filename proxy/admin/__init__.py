"""The operator's routes: the inspector, the admin API and the metrics. All of them need the admin token."""

from aiohttp import web

from proxy.admin import api
from proxy.admin.guard import guarded


def add_routes(app: web.Application) -> None:
    app.router.add_get("/ctxfold/metrics", guarded(api.metrics))
    app.router.add_get("/ctxfold/admin/requests", guarded(api.list_requests))
    app.router.add_get("/ctxfold/admin/requests/{id}", guarded(api.show_request))
