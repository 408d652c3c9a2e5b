"""Every test here also fails on a console error, and on a request to anywhere but the page's own source."""

import pytest
from playwright.sync_api import expect

from bridge import export_session
from tests.history.viewer.browsing import chromium, viewer_in_thread


@pytest.fixture(scope="package")
def browser():
    """One for all these tests. It cannot outlive them, since its event loop would stop the asynchronous ones."""
    expect.set_options(timeout=20_000)
    with chromium() as launched:
        yield launched


@pytest.fixture
def url(cursor):
    with viewer_in_thread() as address:
        yield address


@pytest.fixture
def page(browser, url, home):
    """Its clocks are nine hours ahead of UTC, so that a time in the wrong zone shows."""
    settings = {"color_scheme": "light", "locale": "en-US", "timezone_id": "Asia/Tokyo", "has_touch": True}
    with browser.new_context(viewport={"width": 1400, "height": 900}, reduced_motion="reduce", **settings) as context:
        opened = context.new_page()
        opened.set_default_timeout(20_000)
        opened.problems, requested = [], []
        opened.on("console", lambda note: note.type in ("error", "warning") and opened.problems.append(note.text))
        opened.on("pageerror", opened.problems.append)
        context.on("request", lambda request: requested.append(request.url))
        yield opened
        assert opened.problems == []
        own = (url.rsplit("/", 2)[0], (home / "chat.html").as_uri())
        assert [each for each in requested if not each.startswith(own)] == []


@pytest.fixture(params=["viewer", "export"])
def show(request, page, url, home):
    """Opens a chat, once in the viewer and once as an HTML export."""

    def show(chat):
        if request.param == "viewer":
            page.goto(f"{url}chat?id={chat.id}")
        else:
            page.goto(export_session(chat.id, format="html", output=home / "chat.html").as_uri())
        page.wait_for_selector(".message.current")

    return show
