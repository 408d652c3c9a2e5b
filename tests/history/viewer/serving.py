"""The viewer on the test's own event loop, for tests that need no browser."""

import aiohttp
import pytest

from bridge import LibraryConfig
from bridge.history.viewer.server import serve


@pytest.fixture
async def address(chat):
    chat.turn("Hi", "Hello")
    async with serve(LibraryConfig()) as served:
        yield served


async def get(url, method="GET", **options):
    async with aiohttp.request(method, url, **options) as response:
        return response.status, await response.text(), response.headers
