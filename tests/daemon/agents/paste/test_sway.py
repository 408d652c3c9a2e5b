"""The paste route against a real Chromium window under headless sway."""

import pytest

from bridge.daemon.agents.editor.companion import Companion
from bridge.daemon.agents.paste import route as paste
from bridge.daemon.agents.paste.desktop import worker
from bridge.daemon.agents.paste.route import PasteRoute
from bridge.daemon.machine import read_presence
from bridge.daemon.protocols import Outcome, Send
from tests.daemon.agents.paste.desktop import screens
from tests.daemon.agents.paste.desktop.fixtures import TEXT
from tests.daemon.agents.paste.desktop.node_window import node_window
from tests.daemon.agents.paste.desktop.page import page_in_window
from tests.daemon.agents.paste.desktop.processes import output, running, until
from tests.needs import program

pytestmark = pytest.mark.slow


@pytest.fixture
async def page(sway):
    # A desk has a keyboard. Without one, no window on a headless sway has the focus.
    with running("wtype", "-s", "600000"):
        async with page_in_window() as page:
            yield page


@pytest.fixture
async def chat(chats, page):
    """With the companion, since Chromium adds its own name to the title here."""
    head = chats.add()
    async with node_window(head.workspace) as window:
        window.commands["composer.focusComposer"] = lambda chat_id: page.run("input.focus()")
        yield head


async def test_text_arrives_exactly_after_a_pause_in_the_users_input(page, chats, chat):
    route = PasteRoute(chats, Companion(), "enter", idle_seconds=1)
    await screens.copy("mine")
    assert await route.run(chat, Send(TEXT)) == Outcome("sent")
    await until(lambda: page.submitted)
    assert page.submitted == [(None, TEXT)]
    assert {("Enter", "Enter"), ("+", "NumpadAdd")} <= set(page.keys)  # VS Code goes by the second of each
    await route.close()
    assert screens.clipboard() == "mine"


async def test_no_key_while_the_user_types(page, chats, chat):
    route = PasteRoute(chats, Companion(), "enter", idle_seconds=2)
    with running("wtype", *["-k", "F20", "-s", "100"] * 2000):
        await until(page.pressed)
        assert await route.run(chat, Send("hello")) == Outcome("unsent", worker.USER_IS_BACK)
    assert await page.input() == ""


async def test_no_enter_with_another_window_active(page, route, chats, chat):
    async def switch_once_pasted():
        if await page.input():
            output("swaymsg", '[app_id="Mail"] focus')

    async with page_in_window("Mail", app="Mail") as mail:
        chats.before_view = switch_once_pasted
        assert await route.run(chat, Send("hello")) == Outcome("refused", f"{worker.OTHER_WINDOW} {paste.LEFT_TEXT}")
        assert await mail.pressed() == []
    assert "Enter" not in await page.pressed()


async def test_no_key_while_swaylock_runs(page, route, chat):
    assert (await read_presence()).is_locked is False
    with running(program("swaylock")):
        assert await route.run(chat, Send("hello")) == Outcome("unsent", worker.LOCKED)
    assert await page.pressed() == []
