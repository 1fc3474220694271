"""The operator's routes: the inspector, the admin API and the metrics. All of them need the admin token."""

from aiohttp import web

from ctxfold.proxy.admin import api, lists, overview, request_pages, session_pages
from ctxfold.proxy.admin.guard import guarded, sign_in_form, sign_out
from ctxfold.proxy.admin.readers import READERS, Readers
from ctxfold.proxy.admin.rendering import ROOT, error_page, stylesheet

_PAGES = {
    ROOT: overview.overview,
    ROOT + "sessions": lists.sessions,
    ROOT + "session": session_pages.timeline,
    ROOT + "transcript": session_pages.transcript,
    ROOT + "requests": lists.requests,
    ROOT + "profile/{key:(?:[0-9a-f][0-9a-f])+}": lists.profile_source,
    ROOT + "requests/{id}": request_pages.prompt,
    ROOT + "requests/{id}/changes": request_pages.changes,
    ROOT + "requests/{id}/facts": request_pages.facts,
    ROOT + "requests/{id}/snapshots": request_pages.snapshots,
    ROOT + "requests/{id}/what-if": request_pages.under_another_policy,
    ROOT + "requests/{id}/{body:received|sent|reply}": request_pages.body,
}


def add_routes(app: web.Application) -> None:
    app[READERS] = Readers()
    app.cleanup_ctx.append(overview.keep_tally)
    app.router.add_get("/ctxfold/metrics", guarded(api.metrics))
    app.router.add_get("/ctxfold/admin/requests", guarded(api.list_requests))
    app.router.add_get("/ctxfold/admin/requests/{id}", guarded(api.show_request))
    app.router.add_get(f"{ROOT}style.css", stylesheet)  # open, for the sign-in page
    app.router.add_post(f"{ROOT}sign-out", sign_out)
    for path, handler in _PAGES.items():
        app.router.add_get(path, guarded(handler, error_page))
        app.router.add_post(path, sign_in_form(error_page))
    for path in ("/ctxfold", "/ctxfold/", "/ctxfold/ui", ROOT + "{rest:.+}"):
        app.router.add_get(path, lists.nearest_page)
