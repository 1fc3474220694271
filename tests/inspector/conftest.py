import shutil

import pytest
from playwright.async_api import async_playwright

from tests.support.postgres import require

_QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


@pytest.fixture
async def page():
    chromium = require(shutil.which("chromium"), "Chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=[*_QUIET.split(), "--disable-sync"])
        yield await browser.new_page(viewport={"width": 1360, "height": 900})
        await browser.close()
