import aiohttp
import pytest

from tests.inspector.support import admin
from tests.support.proxies import ADMIN_TOKEN, AS_ADMIN, KEY
from tests.support.talk import user

VIEWS = ("", "/facts", "/snapshots", "/what-if?policy=qa", "/received", "/sent", "/reply")


async def paths_with_a_secret(proxy):
    response = await proxy.chat([user("My PIN is 86420.")], session="s")
    request_id = response.headers["x-ctxfold-request-id"]
    pages = ["ui", "ui/", "ui/requests", "ui/session?session=s", *(f"ui/requests/{request_id}{v}" for v in VIEWS)]
    return [f"/ctxfold/{path}" for path in (*pages, "admin/requests", f"admin/requests/{request_id}", "metrics")]


async def test_every_route_refuses_all_but_the_admin_token(start):
    proxy = await start()
    wrong = ["", f"Bearer {KEY}", f"Bearer {ADMIN_TOKEN}x", f"Bearer {ADMIN_TOKEN[:-1]}", ADMIN_TOKEN, "Bearer 密"]
    for path in await paths_with_a_secret(proxy):
        for authorization in wrong:
            response = await proxy.http.get(path, headers={"authorization": authorization})
            assert response.status == 401, (path, authorization)
            assert "86420" not in await response.text()
        assert (await proxy.http.get(path, headers=AS_ADMIN)).status == 200, path
    assert (await proxy.http.get("/ctxfold/ui/profile/00")).status == 401


async def test_answers_and_refusals_are_never_stored_framed_or_scripted(start):
    proxy = await start()
    for path in [*await paths_with_a_secret(proxy), "/ctxfold/ui/requests/unknown"]:
        for sent in (AS_ADMIN, {}):
            headers = (await proxy.http.get(path, headers=sent)).headers
            policy = headers["content-security-policy"]
            assert policy.startswith("default-src 'none'") and "frame-ancestors 'none'" in policy
            assert "script" not in policy and "unsafe" not in policy
            assert (headers["cache-control"], headers["referrer-policy"]) == ("no-store", "no-referrer")
            assert headers["x-content-type-options"] == "nosniff"


async def test_the_link_trades_the_token_for_a_cookie(start):
    proxy = await start()
    response = await proxy.http.get(f"/ctxfold/ui/requests?q=x&token={ADMIN_TOKEN}", allow_redirects=False)
    assert (response.status, response.headers["location"]) == (303, "/ctxfold/ui/requests?q=x")
    [cookie] = response.cookies.values()
    assert (cookie["httponly"], cookie["samesite"], cookie["path"], cookie["secure"]) == (True, "Lax", "/ctxfold", "")
    assert ADMIN_TOKEN not in response.headers["set-cookie"]

    for value, status in ((cookie.value, 200), (cookie.value[:-1], 401), (ADMIN_TOKEN, 401)):
        answer = await proxy.http.get("/ctxfold/admin/requests", headers={"cookie": f"{cookie.key}={value}"})
        assert answer.status == status


async def test_behind_https_the_cookie_is_secure(start):
    proxy, headers = await start(), {"x-forwarded-proto": "https"}
    response = await proxy.http.get(f"/ctxfold/ui/?token={ADMIN_TOKEN}", headers=headers, allow_redirects=False)
    assert [cookie["secure"] for cookie in response.cookies.values()] == [True]


@pytest.mark.parametrize("path", ["ui/?token=", "ui/?token=wrong", "ui/?token=%ff", f"metrics?token={ADMIN_TOKEN}"])
async def test_a_bad_link_sets_no_cookie(start, path):
    response = await (await start()).http.get(f"/ctxfold/{path}", allow_redirects=False)
    assert (response.status, len(response.cookies)) == (401, 0)


async def test_an_unreadable_form_is_a_clear_error(start):
    proxy = await start()
    for content_type in ("application/x-www-form-urlencoded", "multipart/form-data"):
        response = await proxy.http.post("/ctxfold/ui/", data=b"token=\xff", headers={"content-type": content_type})
        assert response.status == 400


async def test_the_printed_link_opens_the_inspector(launch):
    proxy = await launch()
    link = (await proxy.process.stdout.readline()).decode().split()[1]
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser:
        response = await browser.get(link)
        assert (response.status, response.url.path_qs) == (200, "/ctxfold/ui/")
        assert "The log is empty" in await response.text()
    assert (await admin(proxy, "ui/")).status == 401
