"""The paste route and the companion in a real VS Code."""

import pytest

from bridge.daemon.agents.paste import input as paste_input
from bridge.daemon.protocols import Outcome, Send
from tests.daemon.agents.paste.desktop.code_server import editor_window, file_edits
from tests.daemon.agents.paste.desktop.processes import until

pytestmark = pytest.mark.slow


async def test_an_empty_file_that_keeps_the_focus_is_not_taken_for_the_chat(x11, route, chats, home):
    project = home / "shop"
    async with editor_window(project, file_text="") as page:
        stuck = chats.add("leaves-the-focus-in-the-file", str(project))
        assert await route.run(stuck, Send("hello")) == Outcome("refused", paste_input.NOT_AN_INPUT)
        await until(lambda: file_edits(project) == ["+", ""])

        assert await route.run(chats.add("chat-2", str(project)), Send("hello")) == Outcome("sent")
        await until(lambda: page.submitted)
        assert page.submitted == [("chat-2", "hello")]
        assert file_edits(project) == ["+", ""]
