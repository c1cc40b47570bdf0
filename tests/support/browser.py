"""Using the page in Chromium. Importing this skips a test module where there is no browser to drive."""

import os
import re
import shutil
from contextlib import asynccontextmanager
from functools import partial

import pytest

playwright = pytest.importorskip("playwright.async_api")
expect = playwright.expect
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
if not BROWSER:
    pytest.skip("needs Chromium on PATH", allow_module_level=True)

# Chromium would load these two pages of its own for every window, which costs more than most tests do.
UNUSED_FEATURES = "WebUIOmniboxPopup,WebUIOmniboxAimPopup"


@asynccontextmanager
async def open_browser():
    """Start Chromium, without the features that Playwright turns off or those that no test uses."""
    async with playwright.async_playwright() as driver:
        launch = partial(driver.chromium.launch, executable_path=BROWSER, chromium_sandbox=os.geteuid() != 0)
        # Chromium heeds only the last such flag. Playwright's keeps it off the network, so ours must repeat that.
        async with await launch() as plain:
            system = await (await plain.new_browser_cdp_session()).send("SystemInfo.getInfo")
        playwrights = re.findall(r"--disable-features=\S+", system["commandLine"])[-1]
        async with await launch(args=[f"{playwrights},{UNUSED_FEATURES}", "--disable-gpu"]) as browser:
            yield browser


@asynccontextmanager
async def open_page(browser):
    """It also checks that nothing goes wrong in the page. `page.asked` holds the address of each request."""
    page = await browser.new_page(viewport={"width": 1400, "height": 900}, ignore_https_errors=True)
    faults, page.asked = [], []
    page.on("request", lambda request: page.asked.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
    yield page
    for context in browser.contexts:  # a test may have opened more
        await context.close()
    assert not faults


async def visit(page, served):
    await page.goto(f"{served.url}/#token={served.backend.access.link_token()}")


async def send(page, text):
    await page.get_by_label("Message", exact=True).fill(text)
    await page.keyboard.press("Enter")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)
