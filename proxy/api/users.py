"""What ctxfold holds about a user, and erasing it."""

import asyncio
import time
from typing import Any

from aiohttp import web

from ctxfold.policies.extraction.items import Item
from ctxfold.policies.memory.discards import discard_of
from ctxfold.policies.profile.profile import Profile, ProfileMessage
from ctxfold.proxy.api.common import answer, iso
from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.common.offload import offload
from ctxfold.proxy.network.access import checked_id
from ctxfold.proxy.server.reading import policy_for
from ctxfold.proxy.server.services import SERVICES
from ctxfold.storage import erasure
from ctxfold.storage.states import Scope
from ctxfold.storage.targets import Target, measure

_USER = "/ctxfold/v1/users/{user}"

routes = web.RouteTableDef()


@routes.get(_USER)
async def get_user(request: web.Request) -> web.Response:
    scope, profile, facts = await _profile(request)
    conversations: dict[str, list[dict[str, Any]]] = {}
    for entry in profile.entries:
        conversations.setdefault(entry.session, []).append(
            {"role": entry.role, "text": entry.text, "at": iso(entry.at)}
        )
    shown = [_shown(item, profile.entries[item.message]) for item in facts]
    listed = [{"session": session, "messages": messages} for session, messages in conversations.items()]
    return answer({"id": scope.user, "facts": shown, "conversations": listed})


@routes.delete(_USER)
async def erase_user(request: web.Request) -> web.Response:
    """The profile, the user's sessions, and the log of their requests."""
    services = request.app[SERVICES]
    caller, user = services.access.caller(request, reads_state=True), checked_id(request.match_info["user"], "user")
    target, extent = await services.database.read(measure, Target("user", user, caller.tenant))
    if any(extent):
        await asyncio.shield(erasure.erase(services.database, target))  # a caller that leaves does not stop it
    return answer({"id": user, "deleted": True, **extent._asdict()})


@routes.delete(_USER + "/facts/{fact}")
async def erase_user_fact(request: web.Request) -> web.Response:
    scope, _, facts = await _profile(request)
    fact_id = request.match_info["fact"]
    item = next((item for item in facts if item.id == fact_id), None)
    if item is None:
        raise ApiError(404, "not_found", f"This user has no fact {fact_id[:40]!r}.")
    await asyncio.shield(erasure.erase_fact(request.app[SERVICES].database, scope, discard_of(item)))
    return answer({"id": fact_id, "deleted": True})


async def _profile(request: web.Request) -> tuple[Scope, Profile, list[Item]]:
    services = request.app[SERVICES]
    caller = services.access.caller(request, reads_state=True)
    scope = Scope(caller.tenant, None, checked_id(request.match_info["user"], "user"))
    policy = policy_for(services, caller, "", request.headers.get("x-ctxfold-policy"))
    profile = await services.lookup.profiles.load(scope, policy.budget.encoding, await services.settled_epoch())
    return scope, profile, await offload(profile.facts, policy, time.time())


def _shown(item: Item, entry: ProfileMessage) -> dict[str, Any]:
    return {
        "id": item.id,
        "text": item.said.text,
        "kind": item.said.kind,
        "session": entry.session,
        "at": iso(entry.at),
    }
