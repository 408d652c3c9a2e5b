"""The daemon as a subprocess, with a real window at one end and the loopback Discord at the other."""

from contextlib import asynccontextmanager

import pytest

from bridge.daemon.agents.paste import input as paste_input
from bridge.daemon.agents.paste import route as paste
from bridge.daemon.agents.paste.desktop import client, worker
from bridge.daemon.replies import obstacles
from tests.daemon.agents.paste.desktop import screens
from tests.daemon.agents.paste.desktop.fixtures import TEXT
from tests.daemon.agents.paste.desktop.node_window import node_window
from tests.daemon.agents.paste.desktop.page import page_in_window
from tests.daemon.agents.paste.desktop.processes import WAIT_TIMEOUT, running, until
from tests.daemon.agents.paste.desktop.whole_way import reply_to_three_chats, start_pasting
from tests.daemon.asking import held
from tests.daemon.discord.using import said

pytestmark = pytest.mark.slow


@asynccontextmanager
async def chat_in_front(rig):
    async with page_in_window() as page:
        await start_pasting(rig)
        chat, thread = await rig.idle_chat()
        chat.focus()
        page.on_submit = lambda _, text: chat.turn(text, "Done.")
        yield page, chat, thread


async def told(thread, text):
    await until(lambda: any(text in post.text for post in thread.posts))


async def explained(rig, thread, why):
    """The thread has one sentence, and `/status` the cause."""

    async def is_in_status():
        return why in await said(rig, thread, "status")

    await told(thread, obstacles.OUT_OF_REACH + ",")
    await rig.discord.until(is_in_status, WAIT_TIMEOUT)


async def test_with_no_display_the_reply_stays_queued_and_the_thread_says_why(rig):
    await start_pasting(rig)
    chat, thread = await rig.idle_chat()
    reply = rig.discord.say(thread, "hello")
    await explained(rig, thread, client.NO_DISPLAY)
    await rig.polls()
    assert reply.reactions == ["⏳"]
    assert "hello" not in chat.prompts


async def test_emoji_and_cjk_lines_earn_their_receipt_and_the_clipboard_returns(x11, rig):
    async with chat_in_front(rig) as (page, chat, thread):
        await screens.copy("mine")
        await rig.reaction(rig.discord.say(thread, TEXT), "✅", WAIT_TIMEOUT)
        assert chat.prompts[1:] == [TEXT]
        await until(lambda: screens.clipboard() == "mine")
        await rig.reaction(rig.discord.say(thread, "/review @main.py"), "✅", WAIT_TIMEOUT)
        assert (await page.pressed()).count("Enter") == 2


async def test_no_key_while_an_approval_or_a_draft_waits_and_the_reply_goes_afterwards(x11, rig):
    async with chat_in_front(rig) as (page, chat, thread):
        chat.prompt("Clean up")
        chat.ask_approval("rm -r build")
        await told(thread, "needs your approval\n```\nrm -r build")
        reply = rig.discord.say(thread, "hello")
        await told(thread, obstacles.AT_AN_APPROVAL)

        chat.set_draft("half a thought")
        chat.approve()
        chat.finish()
        await rig.discord.press(await held(rig, thread, reply, ""), "Send anyway")
        await explained(rig, thread, paste.DRAFT)
        assert await page.pressed() == []

        chat.set_draft("")
        await rig.reaction(reply, "✅", WAIT_TIMEOUT)
        assert chat.prompts[2:] == ["hello"]


async def test_no_enter_on_a_draft_that_only_the_screen_shows(x11, rig):
    async with chat_in_front(rig) as (page, _, thread):
        await page.run("input.textContent = 'half a thought'")
        await rig.reaction(rig.discord.say(thread, "hello"), "❌", WAIT_TIMEOUT)
        await told(thread, paste_input.HOLDS_TEXT)
        assert "Enter" not in await page.pressed()
        assert await page.input() == "half a thought"


async def test_no_key_reaches_a_window_that_comes_in_front(x11, rig):
    async with chat_in_front(rig) as (page, chat, thread), page_in_window("Mail", app="Mail") as mail:
        async with node_window(chat.workspace) as window:
            window.commands["composer.focusComposer"] = lambda chat_id: screens.bring_to_front("Mail")
            reply = rig.discord.say(thread, "hello")
            await explained(rig, thread, worker.OTHER_WINDOW)
        await rig.reaction(reply, "⏳")
        assert await page.pressed() == await mail.pressed() == []


async def test_a_reply_earns_its_receipt_under_sway(sway, rig):
    with running("wtype", "-s", "600000"):  # a keyboard, without which no window has the focus
        async with chat_in_front(rig) as (page, chat, thread), node_window(chat.workspace) as window:
            window.commands["composer.focusComposer"] = lambda chat_id: page.run("input.focus()")
            await rig.reaction(rig.discord.say(thread, TEXT), "✅", WAIT_TIMEOUT)
            assert chat.prompts[1:] == [TEXT]


async def test_replies_over_three_chats_each_land_in_their_own_once_and_none_in_the_file(x11, rig):
    tally = await reply_to_three_chats(rig, 9)
    assert tally.submitted == tally.written
    assert tally.file_edits == []
