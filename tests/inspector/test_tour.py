"""The inspector as a new user meets it, in headless Chromium."""

import json
import re
import ssl
import subprocess

import aiohttp
import pytest
from aiohttp import web
from playwright.async_api import expect

from ctxfold.proxy.stats.report import build_report
from ctxfold.storage.records import Filter
from tests.inspector.support import play, support_talk
from tests.inspector.test_browser import follow, open_page
from tests.support.proxies import ADMIN_TOKEN
from tests.support.talk import assistant, small_talk, user
from tests.support.upstream import completion


def figure(page, label):
    return page.locator(".figures div", has=page.get_by_text(label, exact=True)).locator("dd")


@pytest.fixture
async def proxy(start, upstream):
    async def answer(request):
        tokens = len(await request.read()) // 5
        usage = {"prompt_tokens": tokens, "prompt_tokens_details": {"cached_tokens": tokens // 2}}
        is_summariser = b"4o-mini" in await request.read()
        return web.json_response(completion("" if is_summariser else "Bien sûr.", usage=usage))

    upstream.handler, proxy = answer, await start(budget=1500, summariser={"url": upstream.url, "model": "gpt-4o-mini"})
    talk = support_talk()
    talk[5:5] = [
        user("My budget is 500 dollars for the tent."),
        assistant(),
        user("The poles look fine."),
        assistant(),
    ]
    talk[-1:-1] = [user("Sorry, my budget is actually 650 dollars."), assistant(), *small_talk(60, seed=1)]
    await play(proxy, talk, session="help-desk", model="gpt-4o")
    return proxy


@pytest.mark.soak
async def test_from_the_overview_through_a_session(proxy, page):
    await open_page(page, proxy)
    report = await build_report(proxy.services.database, proxy.services.config, Filter(session="help-desk"), 0)
    ratio = f"{report['total']['cost_ratio']:.2f}×"
    for place in (figure(page, "Cost ratio"), *(page.locator(f"#by-{name}") for name in ("day", "model", "policy"))):
        await expect(place).to_contain_text(ratio)
    await expect(page.locator("main")).to_contain_text("listed rates. It rests on reported usage and cache hits")
    await follow(page, "Sessions")
    await follow(page, "help-desk")
    await expect(figure(page, "Cost ratio")).to_have_text(ratio)
    await expect(figure(page, "Calls")).to_have_text(str(report["calls"]))
    await expect(page.locator("tbody .chip", has_text="summary")).to_have_count(report["summariser_calls"]["count"])

    await follow(page, "Transcript")
    await expect(page.locator(".transcript article").first).to_contain_text("My ticket is ZX-4471.")
    await expect(page.locator(".transcript article").last).to_contain_text("Bien sûr.")
    await expect(page.locator(".transcript .folded")).to_have_count(report["folds"])
    await follow(page, "What left the prompt")
    await expect(page.locator("#left")).to_contain_text("shaped the")
    await expect(page.locator("#entered .message").last).to_contain_text("How does")
    fold_turn = int(re.search(r"turn (\d+)", await page.locator("h1").text_content())[1])
    await follow(page, "Next")
    await expect(page.locator("h1")).to_contain_text(f"turn {fold_turn + 1}")
    await expect(page.locator("#left h2")).to_contain_text("nothing")

    await open_page(page, proxy, "requests/last?message=9")
    await expect(page.locator("#m9 header")).to_contain_text(f"folded at turn {fold_turn}; nothing in it looked")
    await page.get_by_text("Key to actions").click()
    await expect(page.get_by_text("A later turn can still recall it.")).to_be_visible()
    async with page.expect_download() as download:
        await page.locator("#sent").get_by_role("link", name="download").click()
    assert (await (await download.value).path()).read_bytes() == (await proxy.record()).sent

    await follow(page, "Facts")
    # The newest turn is 89. A statement is shown as fading at the turn when it did, which is earlier.
    for words, expected in (("500 DOLLARS", r"outdated.*what changes it"), ("poles", r"faded (?!89)\d+")):
        await page.get_by_label("Filter the statements").fill(words)
        await page.keyboard.press("Enter")
        await expect(page.locator("tbody tr")).to_have_text([re.compile(expected, re.DOTALL)])
    await follow(page, "Snapshots")
    await expect(page.locator("main")).to_contain_text("An application can restore it")


@pytest.mark.soak
@pytest.mark.parametrize("width", [1024, 390])
async def test_a_narrow_window_hides_nothing_that_matters(proxy, page, width):
    await page.set_viewport_size({"width": width, "height": 800})
    for path in ("", "sessions", "transcript?session=help-desk", "requests", "requests/last"):
        await open_page(page, proxy, path)
        assert await page.evaluate("document.documentElement.scrollWidth") == width, path
        assert await page.locator("main [title], main title").count() == 0
        if path == "requests":
            await expect(page.locator("tbody tr").first.get_by_text("help-desk")).to_be_visible()
            await expect(page.locator("tbody tr").first.get_by_text(re.compile(r"\d\d:\d\d:\d\d"))).to_be_visible()
    assert await page.evaluate(
        "[...document.querySelectorAll('article > header > *')].every(e => e.scrollWidth <= e.clientWidth)"
    )
    assert min([(await target.bounding_box())["width"] for target in await page.locator(".plot a rect").all()]) >= 24
    await page.keyboard.press("Tab")
    await expect(page.locator(":focus")).to_have_text("Skip to the content")
    await expect(page.locator(":focus")).to_be_in_viewport()


async def test_a_tool_loop_with_results_out_of_order(start, page):
    calls = [{"id": name, "function": {"name": name, "arguments": "{}"}} for name in ("ship", "bill")]
    results = {"bill": "nothing to say", "ship": json.dumps({"status": "已发货"})}
    talk = [user("Handle order A-1."), {"role": "assistant", "tool_calls": calls}]
    talk += [{"role": "tool", "tool_call_id": name, "content": text} for name, text in results.items()]
    proxy, tools = await start(budget=1500), [{"type": "function", "function": {"name": "ship"}}]
    await proxy.chat(talk, body={"tools": tools})
    await open_page(page, proxy, "requests/last?find=已发货")
    await expect(page.locator("h1")).to_contain_text("turn 1, step 1")
    await expect(page.locator("#finding")).to_contain_text('"status": "已发货"')
    await expect(page.locator("#sent .text").first).to_have_text(re.compile(r'^\[\{"type"'))

    await proxy.chat([*talk, assistant(), *small_talk(20), user("Well?")], user="u")
    lines = [line for line in (await proxy.record()).state.fold.memory.lines if line.speaker == "call"]
    assert [(line.text[:4], line.result) for line in lines] == [("ship", 3), ("bill", 2)]
    await open_page(page, proxy, "requests/last/what-if?policy=truncate")
    await expect(page.locator("#left .line.calls")).to_have_count(2)


async def test_pages_show_bypassed_calls_long_ids_a_what_ifs_profile_and_a_shadow_plan(start, page, tmp_path):
    (shadow := tmp_path / "shadow.yaml").write_text("shadow: true")
    proxy, ids = await start(budget=1500, policies={"shadow": str(shadow)}), [f"{'x' * 60}-{end}" for end in "ab"]
    await proxy.chat([user("Only bypassed")], session=ids[0], bypass="1")
    await page.goto(f"{proxy.address}/ctxfold/?token={ADMIN_TOKEN}")
    await open_page(page, proxy)
    await page.goto(f"{proxy.address}/ctxfold/ui/sessions/")
    await expect(page.locator("tbody tr")).to_contain_text(["Only bypassed"])
    await proxy.chat([user("I'm allergic to wool.")], session=ids[1], user="u")
    await page.reload()
    await expect(page.locator("a.strong")).to_have_text([re.compile("…x+-b"), re.compile("…x+-a")])
    await proxy.chat([user("Warm socks?")], session="next", user="u")
    await open_page(page, proxy, "requests/last/what-if?policy=truncate")
    await expect(page.locator("#left .line.profile").first).to_contain_text("wool")
    await proxy.chat(support_talk(), policy="shadow")
    await open_page(page, proxy, "requests/last")
    assert int((await figure(page, "Planned prompt").text_content()).split()[0].replace(",", "")) < 1500


async def test_signing_in_behind_an_https_proxy(start, page, tmp_path):
    proxy, key, certificate = await start(), tmp_path / "key.pem", tmp_path / "certificate.pem"
    making = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost"
    subprocess.run([*making.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    (tls := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)).load_cert_chain(certificate, key)

    async def forward(request):
        options = {"headers": {**request.headers, "x-forwarded-proto": "https"}, "allow_redirects": False}
        async with aiohttp.request(
            request.method, proxy.address + request.raw_path, data=await request.read() or None, **options
        ) as reply:
            return web.Response(status=reply.status, body=await reply.read(), headers=reply.headers)

    await (runner := web.ServerRunner(web.Server(forward), shutdown_timeout=0.1)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    secure = await page.context.browser.new_page(ignore_https_errors=True)
    try:
        await secure.goto(address := f"https://127.0.0.1:{runner.addresses[0][1]}/ctxfold/ui/requests")
        await secure.get_by_label("Admin token").fill(ADMIN_TOKEN)
        await secure.keyboard.press("Enter")
        await expect(secure.locator("h1")).to_have_text("Requests")
        assert (secure.url, [cookie["secure"] for cookie in await secure.context.cookies()]) == (address, [True])
    finally:
        await runner.cleanup()
