"""Cursor ignores the request to focus a chat, and leaves the focus in another tab."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from bridge.daemon.agents.editor.companion import Companion
from bridge.daemon.agents.editor.hooks.config_file import install_hooks
from bridge.daemon.agents.paste import route as paste
from bridge.daemon.protocols import Outcome, Send
from bridge.daemon.wording import STOPPED_PASTE
from bridge.demo.cursor import Hooks
from tests.daemon.agents.paste.desktop.node_window import node_window
from tests.daemon.agents.paste.desktop.page import page_in_window
from tests.daemon.agents.paste.desktop.processes import WAIT_TIMEOUT, until
from tests.daemon.agents.paste.desktop.whole_way import start_pasting

pytestmark = pytest.mark.slow


@asynccontextmanager
async def window_with_tabs(*chats):
    async with page_in_window() as page, node_window(chats[0].workspace) as window:
        window.selected += [chat.id for chat in chats]
        window.commands["composer.focusComposer"] = lambda chat_id: page.run("input.focus()")
        yield page


async def test_no_enter_while_another_tab_waits_for_an_approval(x11, route, chats):
    other, chat = chats.add("other"), chats.add()
    async with window_with_tabs(other, chat) as page:
        chats.ask_approval(other)
        assert (await route.reach(chat)).obstacle == paste.OTHER_APPROVAL
        assert await route.run(chat, Send("hello")) == Outcome("unsent", paste.OTHER_APPROVAL)
        assert await page.pressed() == []

        async def ask_once_pasted():
            if await page.input() and chats.views[other.id].status != "running":
                chats.ask_approval(other)

        chats.add("other")
        chats.before_view = ask_once_pasted
        assert await route.run(chat, Send("hello")) == Outcome("unsent", paste.OTHER_APPROVAL)
        assert "Enter" not in await page.pressed()


async def test_only_the_idle_tabs_are_guarded(x11, chats):
    changes = {
        "idle": {},
        "running": {"status": "running"},
        "queued": {"queued_prompts": 1},
        "drafting": {"draft": "hello"},
        "empty": {"entries": ()},
        "replied to": {},
    }
    tabs = [chats.add(name) for name in changes]
    for tab in tabs:
        chats.change(tab, **changes[tab.id])
    chat, guard, blocked = chats.add(), paste.PasteGuard(lambda: 0), []
    route = paste.PasteRoute(chats, Companion(), "enter", 0, guard, lambda chat_id: chat_id == "replied to")

    def run_hooks(_, text):
        blocked.extend(name for name in reversed(changes) if guard.should_block(name, text, is_quiet=True))

    async with window_with_tabs(chat, *tabs) as page:
        page.on_submit = run_hooks
        assert await route.run(chat, Send("hello")) == Outcome("unknown", paste.WRONG_CHAT)
        await route.close()
    assert blocked == ["idle"]


async def told(thread, text):
    await until(lambda: any(text in post.text for post in thread.posts))


@pytest.mark.parametrize("loses_output", [False, True])
async def test_the_threads_say_what_became_of_a_paste_into_another_chat(x11, rig, loses_output):
    install_hooks()
    await start_pasting(rig)
    (chat, thread), (other, other_thread) = await rig.idle_chat("Login"), await rig.idle_chat("Billing")
    async with Hooks(drop_output=loses_output) as hooks, window_with_tabs(chat, other) as page:
        submissions = []
        page.on_submit = lambda _, text: submissions.append(asyncio.create_task(hooks.prompt(other, text)))
        await rig.reaction(rig.discord.say(thread, "Yes, push it"), "❌", WAIT_TIMEOUT)
        await asyncio.gather(*submissions)
        await told(thread, f"pasted into another chat by mistake, <#{other_thread.id}>")
        await told(other_thread, f"was meant for <#{thread.id}>")
        assert other.prompts[1:] == (["Yes, push it"] if loses_output else [])
        if not loses_output:
            await told(other_thread, STOPPED_PASTE)
        assert loses_output != any(STOPPED_PASTE in text for text in other_thread.texts)
        assert loses_output != any("stopped before that agent saw it" in text for text in thread.texts)
        assert chat.prompts[1:] == []
