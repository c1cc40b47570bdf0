"""These tests share one Chromium, and so one event loop. Each has its own cookies, storage and server."""

import pytest_asyncio
from support.served import servers


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def browser():
    from support.browser import open_browser  # which skips the test if there is no browser

    async with open_browser() as opened:
        yield opened


@pytest_asyncio.fixture(loop_scope="session")
async def page(browser):
    from support.browser import open_page

    async with open_page(browser) as opened:
        yield opened


@pytest_asyncio.fixture(loop_scope="session")
async def serve(project):
    async with servers(project) as start:
        yield start


@pytest_asyncio.fixture(loop_scope="session")
async def served(serve):
    return await serve()
