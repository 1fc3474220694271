"""The inspector's views of one request: its prompt, its facts, its snapshots, and a what-if."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from aiohttp import web

from ctxfold.policies.explain.explanation import parts_of
from ctxfold.policies.explain.provenance import Explanation, Fact, Part
from ctxfold.policies.planning.fold import MessageTooLong
from ctxfold.policies.planning.offline import Planned
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.settings.schema import nearest
from ctxfold.proxy.admin import panes, query
from ctxfold.proxy.admin.chart import chart_of
from ctxfold.proxy.admin.readers import READERS
from ctxfold.proxy.admin.rendering import page
from ctxfold.proxy.audit.diff import held_only_by
from ctxfold.proxy.audit.logged import Reader, caveats, explain_record, find_in, logged_parts
from ctxfold.proxy.audit.replay import at_logged_budget, what_if
from ctxfold.proxy.common.errors import ApiError
from ctxfold.proxy.common.offload import offload
from ctxfold.proxy.server.services import SERVICES
from ctxfold.storage.records import NotFound, Record, read_record
from ctxfold.storage.rows import Row
from ctxfold.storage.search import requests_around
from ctxfold.storage.sessions import read_session

_CHART_ROWS = 200


@dataclass(frozen=True)
class Viewed:
    request: web.Request
    record: Record
    explanation: Explanation | None  # None where the prompt has been erased, or there was none
    neighbours: list[Row]  # the session's chat requests around it

    @property
    def previous(self) -> Row | None:
        return next((row for row in reversed(self.neighbours) if row["seq"] < self.record.row["seq"]), None)

    async def show(self, view: str, **values: Any) -> web.Response:
        record = self.record
        shared = {"row": record.row, "record": record, "explanation": self.explanation, "view": view}
        following = next((row for row in self.neighbours if row["seq"] > record.row["seq"]), None)
        values |= {"previous": self.previous, "following": following}
        notices = await offload(caveats, record)
        return await page(
            view if self.explanation else "erased", self.request.query, notices=notices, **shared, **values
        )

    def page_number(self, name: str = "page") -> int:
        return query.number(self.request, name, 1) or 1


async def prompt(request: web.Request) -> web.Response:
    viewed = await _viewed(request)
    record, explanation = viewed.record, viewed.explanation
    if explanation is None:
        return await viewed.show("prompt")
    focus, phrase = query.number(request, "message"), query.text(request, "find").strip()
    number = viewed.page_number() if focus is None else panes.page_of(focus, len(explanation.messages))
    received = panes.paged_back(explanation.messages, number)
    finding = partial(find_in, explanation=explanation, phrase=phrase)
    return await viewed.show(
        "prompt",
        chart=chart_of(viewed.neighbours),
        received=received,
        stretches=panes.stretches(explanation, received.items, focus),
        sent=panes.paged(explanation.parts, viewed.page_number("sent")),
        finding=await request.app[READERS].run(finding, record) if phrase else None,
        reply=None if record.reply is None else await offload(record.format.reply_text, record.reply),
    )


async def changes(request: web.Request) -> web.Response:
    """What entered and left the prompt since the session's previous request."""
    viewed, before = await _viewed(request), None
    if viewed.explanation and viewed.previous:
        earlier = await request.app[SERVICES].database.read(read_record, viewed.previous["id"])
        before = await request.app[READERS].run(logged_parts, earlier) if earlier.sent is not None else None
    differences = _differences(viewed, before, viewed.explanation.parts) if viewed.explanation and before else None
    return await viewed.show("changes", differences=differences)


async def facts(request: web.Request) -> web.Response:
    viewed, state = await _viewed(request), query.text(request, "state")
    words = query.text(request, "q").casefold().split()
    stated = viewed.explanation.facts if viewed.explanation else []
    every = [fact for fact in stated if all(word in fact.text.casefold() for word in words)]
    chosen = sorted((fact for fact in every if state in ("", fact.state)), key=_by_standing)
    return await viewed.show("facts", matching=every, facts=panes.paged(chosen, viewed.page_number()))


async def snapshots(request: web.Request) -> web.Response:
    viewed = await _viewed(request)
    row, scenes = viewed.record.row, viewed.explanation.snapshots if viewed.explanation else []
    stored = await request.app[SERVICES].database.read(read_session, row["tenant"], row["session"])
    return await viewed.show("snapshots", scenes=panes.paged(scenes, viewed.page_number()), stored=stored)


async def under_another_policy(request: web.Request) -> web.Response:
    policies, name = request.app[SERVICES].policies, query.text(request, "policy")
    if name and name not in policies.names:
        raise ApiError(400, "unknown_policy", f"No policy is named {name[:64]!r}; {nearest(name[:64], policies.names)}")
    viewed = await _viewed(request)
    values: dict[str, Any] = {"names": list(dict.fromkeys(policies.names)), "other": None, "refusal": ""}
    if name and viewed.explanation and viewed.record.row["kind"] != "summary":
        try:
            replayed, other = await request.app[READERS].run(partial(_what_if, policies.get(name)), viewed.record)
        except MessageTooLong as error:
            values["refusal"] = str(error)
        else:
            values |= {
                "other": other,
                "plan": replayed.plan,
                "differences": _differences(viewed, viewed.explanation.parts, other),
                "sent": panes.paged(viewed.explanation.parts, viewed.page_number("sent")),
                "planned": panes.paged(other, viewed.page_number()),
            }
    return await viewed.show("what-if", **values)


async def body(request: web.Request) -> web.Response:
    """The exact bytes, as plain text."""
    record = await request.app[SERVICES].database.read(read_record, request.match_info["id"])
    chosen = {"received": record.received, "sent": record.sent, "reply": record.reply}[request.match_info["body"]]
    if chosen is None:
        raise NotFound("this request has no such body: it was erased, or no reply came")
    name = f"{record.row['id']}-{request.match_info['body']}.json"
    headers = {"content-disposition": f'attachment; filename="{name}"'} if "download" in request.query else {}
    return web.Response(body=chosen, content_type="text/plain", charset="utf-8", headers=headers)


async def _viewed(request: web.Request) -> Viewed:
    record = await request.app[SERVICES].database.read(read_record, request.match_info["id"])
    neighbours = await request.app[SERVICES].database.read(requests_around, record.row, _CHART_ROWS)
    return Viewed(request, record, await request.app[READERS].run(explain_record, record), neighbours)


def _differences(viewed: Viewed, before: Sequence[Part], after: Sequence[Part]) -> dict[str, Any]:
    sides = {"left": held_only_by(before, after), "entered": held_only_by(after, before)}
    return {
        name: {
            "count": len(parts),
            "tokens": sum(part.tokens for part in parts),
            "page": panes.paged(parts, viewed.page_number(name)),
        }
        for name, parts in sides.items()
    }


def _what_if(policy: Policy, record: Record, reader: Reader) -> tuple[Planned, list[Part]]:
    replayed = what_if(record, at_logged_budget(policy, reader.policy(record)), reader)
    return replayed, parts_of(replayed)


def _by_standing(fact: Fact) -> tuple[bool, bool, int, int]:
    return fact.kind == "goal", fact.speaker != "user", -fact.score, -fact.message
