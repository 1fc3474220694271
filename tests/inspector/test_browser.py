"""The inspector in headless Chromium."""

import re
from urllib.parse import urlencode

from aiohttp import web
from playwright.async_api import expect

from tests.inspector.support import play, support_talk
from tests.support.proxies import ADMIN_TOKEN
from tests.support.talk import assistant, small_talk, system, tool_step, user
from tests.support.upstream import completion

MARKUP = """"'></title></textarea></svg><script>window.ran=1</script><img src=x onerror=window.ran=1><blink>{{7*7}}"""

expect.set_options(timeout=20_000)


async def open_page(page, proxy, path=""):
    await page.goto(f"{proxy.address}/ctxfold/ui/{path}{'&' if '?' in path else '?'}token={ADMIN_TOKEN}")


async def follow(page, name, **options):
    await page.get_by_role("link", name=name, **options).first.click()


async def test_from_signing_in_to_the_source_of_a_memory_line(start, upstream, page):
    async def answer(request):
        usage = {"prompt_tokens_details": {"cached_tokens": 64 if len(upstream.chats) > 20 else 0}}
        return web.json_response(completion("Bien sûr.", usage=usage))

    upstream.handler, proxy = answer, await start(budget=1500)
    await play(proxy, support_talk(), session="help-desk")
    await proxy.chat([user("Something else")], session="other")

    await page.goto(f"{proxy.address}/ctxfold/ui/")
    for token, heading in (
        ("guess", "Sign in"),
        (f"Inspector: {proxy.address}/ctxfold/ui/?token={ADMIN_TOKEN}", "Overview"),
    ):
        await expect(page.locator(".gate")).to_contain_text("with .token added")
        await page.get_by_label("Admin token").fill(token)
        async with page.expect_navigation():
            await page.get_by_role("button", name="Sign in").click()
        await expect(page.locator("h1")).to_have_text(heading)
    await follow(page, "Sessions")
    await expect(page.locator("tbody tr")).to_have_count(2)
    await page.get_by_label("Search", exact=True).fill("zx-4471")
    await page.keyboard.press("Enter")
    await expect(page.locator("tbody tr")).to_have_count(1)

    await follow(page, "help-desk")
    await expect(page.locator("tbody tr")).to_have_count(26)
    folds = await page.locator("tbody .chip.folded").count()
    assert folds >= 2
    await expect(page.locator(".plot path.fold")).to_have_count(folds)
    hits = await page.locator("tbody tr", has=page.locator("td:last-child", has_text="64")).locator(".appended").count()
    assert 0 < hits <= 6
    await expect(page.locator(".plot circle.hit")).to_have_count(hits)

    await page.locator(".plot a rect").last.click()
    while await page.locator("[rel=next]").count():
        async with page.expect_navigation():
            await page.locator("[rel=next]").click()
    await expect(page.locator("h1")).to_contain_text("turn 26")
    await expect(page.locator("#reply")).to_contain_text("Bien sûr.")
    rule, fact = page.locator("#sent .line.rule").first, page.locator("#sent .line.fact", has_text="ZX-4471")
    colours = {await line.evaluate("line => getComputedStyle(line).borderLeftColor") for line in (rule, fact)}
    assert len(colours) == 2
    await fact.get_by_role("link").click()
    await expect(page.locator("#received :target mark.fact")).to_have_text("My ticket is ZX-4471.")
    await expect(page.locator("#received :target .chip")).to_have_text("pinned")
    assert ADMIN_TOKEN not in page.url and await page.evaluate("document.cookie") == ""
    await page.get_by_role("button", name="Sign out").click()
    await expect(page.locator("h1")).to_have_text("Sign in")


async def test_facts_snapshots_find_and_what_if(start, upstream, page):
    proxy = await start(budget=1500)
    talk = support_talk()
    talk[5:5] = [
        user("My budget is 500 dollars."),
        assistant(),
        user("Actually, my budget is 650 dollars, not 500."),
        assistant(),
    ]
    await proxy.chat(talk[:2], session="s", scene="billing")
    await play(proxy, talk, session="s")
    await proxy.chat([*talk, assistant(), user("Where is my parcel?")], session="s", scene="delivery")
    await open_page(page, proxy, "requests/last")
    calls = len(upstream.chats)

    await follow(page, "Facts")
    await follow(page, re.compile("^discarded"))
    await expect(page.locator("tbody tr", has_text="is 500 dollars")).to_contain_text(
        re.compile("mentioned 3.*replaced 4")
    )
    await follow(page, "Snapshots")
    await expect(page.locator(".card", has=page.locator("h2", has_text="billing"))).to_contain_text("ZX-4471")
    await page.get_by_label("Find a phrase").fill("zx-4471")
    await page.keyboard.press("Enter")
    await expect(page.locator("#finding .line.pinned")).to_contain_text("My ticket is ZX-4471")

    await follow(page, "What if")
    await follow(page, "truncate", exact=True)
    await expect(page.locator("#differences")).to_contain_text(re.compile("Lost.*ZX-4471", re.DOTALL))
    await expect(page.locator("#sent")).to_contain_text("ZX-4471")
    await expect(page.locator("#planned")).not_to_contain_text("ZX-4471")
    assert len(upstream.chats) == calls


async def test_business_state_application_facts_and_profile_lines_show_with_their_sources(start, page):
    proxy = await start()
    await proxy.chat([user("I'm allergic to peanuts.")], session="earlier", user="ann")
    await proxy.http.put("/ctxfold/v1/sessions/now/state", json={"status": "confirmed"})
    await proxy.http.post("/ctxfold/v1/sessions/now/facts", json={"text": "Gold member since 2019"})
    await proxy.chat([user("Suggest a snack.")], session="now", user="ann")
    await proxy.http.post("/ctxfold/v1/sessions/now/snapshots", json={"name": "before checkout"})
    await open_page(page, proxy, "requests/last")

    await expect(page.locator("#sent")).to_contain_text("Gold member since 2019")
    await page.locator("#sent .line.state", has_text="confirmed").get_by_role("link").click()
    for text in ('{"status":"confirmed"}', "Gold member since 2019", "allergic to peanuts"):
        await expect(page.locator("#application")).to_contain_text(text)
    await follow(page, "Snapshots")
    await expect(page.locator(".card", has_text="before checkout")).to_contain_text("confirmed")
    await follow(page, "Prompt", exact=True)
    await page.locator("#sent .line.profile").get_by_role("link").first.click()
    await expect(page.locator("h1")).to_contain_text("earlier")
    await expect(page.locator("#received")).to_contain_text("I'm allergic to peanuts.")


async def test_markup_in_any_field_stays_text_on_every_page_and_fits_a_narrow_window(start, upstream, page):
    upstream.reply, proxy = MARKUP, await start(budget=1500)
    names = {"session": MARKUP, "user": MARKUP, "model": MARKUP + "m" * 300}
    await proxy.chat([user(f"I always want {MARKUP}")], user=MARKUP)
    talk = [system(MARKUP), user(f"My ticket is ZX-1 {MARKUP}"), *tool_step(MARKUP, MARKUP, MARKUP), assistant(MARKUP)]
    await proxy.chat(talk[:2], scene=MARKUP, **names)
    talk += [*small_talk(20), user(f"{MARKUP} \u202e\x1b {'w' * 500}")]
    await proxy.chat(talk, scene="next", body={"ctxfold": {"state": {MARKUP: MARKUP}}}, **names)
    fetched, complaints = set(), []
    page.on("request", lambda request: fetched.add((request.resource_type, request.url.startswith(proxy.address))))
    page.on("console", lambda message: complaints.append(message.text))

    async def check():
        await page.wait_for_load_state()
        assert MARKUP in await page.locator("body").text_content(), page.url
        assert await page.locator("script, img, blink, [onerror]").count() == 0, page.url
        assert await page.evaluate("[window.ran, document.documentElement.scrollWidth]") == [None, 380], page.url

    await page.set_viewport_size({"width": 380, "height": 800})
    for view in ("", "/facts", "/snapshots", "/what-if?policy=passthrough"):
        await open_page(page, proxy, f"requests/last{view}")
        await check()
    await expect(page.locator("#sent")).to_contain_text("\\u202e\\u001b")
    for label in ("Find a phrase", "Search"):
        await page.get_by_label(label, exact=True).fill(MARKUP)
        async with page.expect_navigation():
            await page.keyboard.press("Enter")
        await check()
        await open_page(page, proxy, "requests")
    for path in (f"transcript?{urlencode({'session': MARKUP})}", "requests/last/changes", "sessions"):
        await open_page(page, proxy, path)
        await check()
    await page.locator("a.strong").first.click()
    await expect(page.locator("h1")).to_have_text(MARKUP)
    await check()
    assert fetched == {("document", True), ("stylesheet", True)} and complaints == []

    await open_page(page, proxy, "requests/last/received")
    assert "<script>" in await page.locator("pre").text_content() and await page.evaluate("window.ran") is None
    assert not [other for other in upstream.others if "favicon" in other.path]


async def test_the_page_follows_the_colour_scheme(start, page):
    await open_page(page, await start())
    for scheme, is_dark in (("light", False), ("dark", True)):
        await page.emulate_media(color_scheme=scheme)
        paper, ink = await page.evaluate("(s => [s.backgroundColor, s.color])(getComputedStyle(document.body))")
        assert [int(re.search(r"\d+", colour)[0]) < 128 for colour in (paper, ink)] == [is_dark, not is_dark]
