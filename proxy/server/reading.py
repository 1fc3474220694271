"""What a request's headers and the configuration say about it."""

import time
from typing import Any

from aiohttp import web
from multidict import CIMultiDictProxy

from ctxfold.policies.formats.format import Format
from ctxfold.policies.formats.request import OWN_FIELD, Request
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.settings.schema import nearest
from ctxfold.policies.text.json import BadRequest, read_object
from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.common.offload import compute, offload
from ctxfold.proxy.config.settings import Upstream
from ctxfold.proxy.context.incoming import Incoming, Purpose
from ctxfold.proxy.network.access import Caller, checked_id
from ctxfold.proxy.network.upstream import route_for
from ctxfold.proxy.server.bodies import read_body
from ctxfold.proxy.server.capacity import Claim
from ctxfold.proxy.server.refusals import MODEL, SCOPE
from ctxfold.proxy.server.services import SERVICES, Services

_MODEL_CHARS = 256
_UNLIMITED_TOKENS = 100_000_000
_SUB_AGENT_HEADERS = ("x-claude-code-agent-id", "x-openai-subagent", "x-parent-session-id")


async def read_incoming(format: Format, purpose: Purpose, request: web.Request, claim: Claim) -> Incoming:
    services, started, headers = request.app[SERVICES], time.perf_counter(), request.headers
    caller = services.access.caller(request)
    request[SCOPE] = services.access.scope(caller, request, {})
    body = await read_body(request, services.max_body_bytes, claim)
    parsed = await compute(len(body) // 16, format.read_request, body)
    model = (parsed.model or request.match_info.get("deployment", ""))[:_MODEL_CHARS]
    scope = (
        services.access.scope(caller, request, parsed.fields) if services.config.identity.has_fields else request[SCOPE]
    )
    request[SCOPE], request[MODEL] = scope, model
    route = route_for(services.config, model, caller, headers)
    check_serves(route.upstream, format)
    for name in ("content-length", "content-encoding"):
        route.headers.popall(name, None)
    route.headers["content-type"] = "application/json"
    if purpose != "count":  # whose reply is passed on undecoded
        route.headers["accept-encoding"] = "gzip, deflate"
    bypass = headers.get("x-ctxfold-bypass", "no").lower() not in ("", "0", "false", "no", "off")
    policy = policy_for(services, caller, model, "passthrough" if bypass else headers.get("x-ctxfold-policy"))
    purpose = _purpose(parsed, headers) if purpose == "turn" else purpose
    if purpose == "compaction":  # its summary replaces the history, so it sees as much of that as the window takes
        policy = policy.with_budget(_UNLIMITED_TOKENS)
    if purpose != "count":
        await services.newcomers.admit(caller, route, request.raw_path, model, len(body))
    if parsed.fixed_is_long:
        await offload(parsed.fixed_tokens, policy.budget.encoding, size=len(body))
    scene = checked_id(headers.get("x-ctxfold-scene", ""), "scene")
    return Incoming(parsed, scope, policy, route, model, scene, bypass, _inline_state(parsed.fields), purpose, started)


def check_serves(upstream: Upstream, format: Format) -> None:
    """Left at its default, the upstream would be given a prompt and a key that were meant for Anthropic."""
    if format.name == "messages" and upstream.url == Upstream().url:
        message = "ctxfold does not translate, and OpenAI has no Messages API. Set --upstream, or models[].upstream."
        raise ApiError(400, "format_not_served", message)


def policy_for(services: Services, caller: Caller, model: str, asked: str | None) -> Policy:
    allowed = caller.client.policies if caller.client else None
    if not asked:
        usual = services.config.model(model).policy or services.config.policy
        return services.policies.get(usual if not allowed or usual in allowed else allowed[0])
    if allowed and asked not in allowed:
        raise ApiError(403, "policy_not_allowed", f"This key may use only these policies: {', '.join(allowed)}.")
    if asked not in services.policies.names:
        raise ApiError(
            400, "unknown_policy", f"Unknown policy {asked[:80]!r}; {nearest(asked[:80], services.policies.names)}"
        )
    return services.policies.get(asked)


def _inline_state(fields: dict[str, Any]) -> dict[str, Any] | None:
    match fields.get(OWN_FIELD):
        case None:
            return None
        case {"state": dict(state), **others} if not others:
            return state
    raise BadRequest(f"'{OWN_FIELD}' must be an object with one key, 'state', which holds an object.")


def _purpose(request: Request, headers: CIMultiDictProxy[str]) -> Purpose:
    """Claude Code, Codex and OpenCode say which of their requests are no turns of the main conversation."""
    metadata = read_object(headers.get("x-codex-turn-metadata", "{}").encode(errors="replace"))
    kind = headers.get("x-claude-code-request-class") or metadata.get("request_kind")
    if request.is_compaction or kind == "compaction":
        return "compaction"
    is_aside = kind in ("auxiliary", "subagent", "workflow", "memory")
    return "side" if is_aside or any(name in headers for name in _SUB_AGENT_HEADERS) else "turn"
