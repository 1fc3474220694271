import asyncio
import itertools
import json
import random
import re

import openai
import pytest
from aiohttp import web

from tests.service.support import SESSION, call, said
from tests.support.talk import assistant, user
from tests.support.upstream import completion

CLIENTS = [
    {"name": "shop", "keys": ["old-key", "new-key"], "tenant": "acme", "upstream_key": "sk-shop"},
    {"name": "desk", "keys": ["desk-key"], "tenant": "acme", "policies": ["support", "qa"]},
    {"name": "rival", "keys": ["rival-key"]},
    {"name": "trial", "keys": ["trial-key"], "requests_per_minute": 0.01},
]


def bearer(key):
    return {"authorization": f"Bearer {key}"}


async def test_a_rotated_key_keeps_the_memory_and_no_client_key_goes_upstream(serve, upstream):
    proxy = await serve(clients=CLIENTS)
    await proxy.chat([user("One")], key="old-key", session="s")
    await proxy.chat([user("Two")], key="new-key", session="s")
    assert said(upstream.last) == ["One", "OK.", "Two"]
    assert upstream.last.headers["authorization"] == "Bearer sk-shop"
    await proxy.chat([user("Three")], key="rival-key", session="s")
    assert said(upstream.last) == ["Three"] and "rival-key" not in str(upstream.last.headers)


async def test_products_of_one_tenant_share_profiles_and_others_cannot_touch_them(serve, upstream):
    proxy = await serve(clients=CLIENTS)
    await proxy.chat([user("I'm allergic to peanuts.")], key="new-key", user="ann")
    erased = await call(proxy, "DELETE", "/ctxfold/v1/users/ann", headers=bearer("rival-key"))
    assert erased["requests"] == 0
    for key, shares in (("desk-key", True), ("rival-key", False)):
        await proxy.chat([user("Hello")], key=key, user="ann")
        assert ("peanuts" in upstream.last.text) == shares


async def test_a_client_uses_only_its_policies(serve):
    proxy = await serve(clients=CLIENTS)
    for asked, used in (({}, "support"), ({"policy": "qa"}, "qa")):
        await proxy.chat([user("Hello")], key="desk-key", **asked)
        assert (await proxy.record()).row["policy"] == used
    for asked in ({"policy": "coding"}, {"bypass": "1"}):
        with pytest.raises(openai.PermissionDeniedError, match="support, qa"):
            await proxy.chat([user("Hello")], key="desk-key", **asked)


async def test_the_rate_limit_and_unknown_keys_stop_chat_and_routes_alike(serve, upstream):
    proxy = await serve(clients=CLIENTS)
    await proxy.chat([user("Hello")], key="trial-key")
    for key, status in (("trial-key", 429), ("unknown-key", 401)):
        with pytest.raises(openai.APIStatusError) as refusal:
            await proxy.chat([user("Hello")], key=key)
        assert refusal.value.status_code == status
        assert ("retry-after" in refusal.value.response.headers) == (status == 429)
        await call(proxy, "GET", f"{SESSION}/state", headers=bearer(key), status=status)
    await proxy.chat([user("Hello")], key="rival-key")
    assert len(upstream.chats) == 2


MARKER = re.compile(r"MK-\d+")
PADDING = " The harbour was quiet and the boats lay still under the evening sky." * 5


class Crowd:
    """Conversations with the same openings and the same ids. Each marker may be seen only by its `audience`."""

    def __init__(self, proxies):
        self.proxies = proxies
        self.audience, self.requests, self.folded, self.recalled = {}, 0, 0, 0

    def marker(self, audience):
        self.audience[text := f"MK-{100_000 + len(self.audience)}"] = audience
        return text

    def check(self, text, allowed):
        self.requests += 1
        seen = {self.audience[marker] for marker in MARKER.findall(text)}
        assert seen <= allowed, text

    async def converse(self, number):
        rng = random.Random(number)
        key, name = f"sk-tenant-{rng.randrange(12)}", rng.choice([None, f"id{rng.randrange(12)}"])
        # Sessions and users draw on the same ids. A session has one user, so that no request is refused.
        session = rng.choice([None, f"{name or 'x'}{rng.choice(['', *'abcdefgh'])}"])
        own = ("session", key, session) if session else ("chat", number)
        spoken = ("user", key, name) if name else own
        headers = bearer(key) | {f"x-ctxfold-{k}": v for k, v in (("session", session), ("user", name)) if v}
        talk = [user("Hello")]
        for _ in range(10):
            proxy = rng.choice(self.proxies)
            body = {"model": "m", "messages": talk[-1:] if session and rng.random() < 0.5 else talk}
            if rng.random() < 0.2:
                body["ctxfold"] = {"state": {"ref": self.marker(own)}}
            reply = await call(proxy, "POST", "/v1/chat/completions", body, headers=headers)
            prompt = reply["prompt"]
            self.recalled += "other conversations" in prompt
            self.folded += "<ctxfold-memory>" in prompt
            self.check(prompt, {own, spoken})
            if (session or name) and rng.random() < 0.3:
                await self.use_a_route(rng, proxy, headers, session, name, own, spoken)
            text = rng.choice(["My ticket is {}.", "Always sign with {}.", "What did I say my ticket was? Not {}."])
            talk += [assistant(), user(text.format(self.marker(spoken)) + PADDING)]

    async def use_a_route(self, rng, proxy, headers, session, name, own, spoken):
        base, choices = f"/ctxfold/v1/sessions/{session}", []
        if session:
            choices += [("GET", f"{base}/{route}", None) for route in ("state", "facts", "snapshots", "context")]
            choices += [("PUT", f"{base}/state", {"ref": self.marker(own)})]
            choices += [("POST", f"{base}/facts", {"key": "ref", "text": self.marker(own)})]
        if name:
            choices += [("GET", f"/ctxfold/v1/users/{name}", None)]
        method, path, body = rng.choice(choices)
        shown = await call(proxy, method, path, body, headers=headers, status=201 if method == "POST" else 200)
        self.check(json.dumps(shown), {own, spoken})


@pytest.mark.both_databases
@pytest.mark.soak
async def test_no_marker_leaves_its_scope(start, upstream, db):
    async def shows_the_prompt(request):
        return web.json_response(completion(prompt=await request.text()))

    upstream.handler, wanted = shows_the_prompt, 1500 if db.startswith("postgresql") else 10_000
    crowd, numbers = Crowd([await start(budget=600), await start(budget=600)]), itertools.count()

    async def keep_talking():
        while crowd.requests < wanted:
            await crowd.converse(next(numbers))
            upstream.chats.clear()

    await asyncio.gather(*(keep_talking() for _ in range(24)))
    assert crowd.folded > wanted / 20 and crowd.recalled > wanted / 20
