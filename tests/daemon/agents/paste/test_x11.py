"""The paste route against a real Chromium window under Xvfb."""

import asyncio
import os
import sys

import pytest

from bridge.daemon import machine
from bridge.daemon.agents.editor.companion import Companion
from bridge.daemon.agents.paste import input as paste_aim
from bridge.daemon.agents.paste import input as paste_input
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

LOCKER = """
import time
from Xlib import X, display
screen = display.Display().screen()
screen.root.grab_keyboard(False, X.GrabModeAsync, X.GrabModeAsync, X.CurrentTime)
time.sleep(600)
"""


@pytest.fixture
async def page(x11):
    async with page_in_window() as page:
        yield page


@pytest.fixture
def chat(chats):
    return chats.add()


def just_before_enter(chats, page, act):
    """Runs `act` at the route's last look at the chat, when the text is in the input."""

    async def when_pasted():
        if await page.input():
            chats.before_view = lambda: None
            if waiting := act():
                await waiting

    chats.before_view = when_pasted


async def delivered(route, page, chat, text):
    before = len(page.submitted)
    assert await route.run(chat, Send(text)) == Outcome("sent")
    await until(lambda: len(page.submitted) > before)
    return page.submitted[-1][1]


async def test_text_arrives_exactly_and_the_clipboard_returns_with_the_receipt(page, route, chat):
    await screens.copy("the user's own ✂️")
    assert (await route.reach(chat)).obstacle is None
    assert await delivered(route, page, chat, TEXT) == TEXT
    assert await delivered(route, page, chat, "+") == "+"
    assert (await page.pressed()).count("Enter") == 2
    assert screens.clipboard() == "+"
    await route.settle(chat.id)
    assert screens.clipboard() == "the user's own ✂️"


async def test_what_the_user_copied_since_is_not_overwritten(page, route, chat):
    await screens.copy("older")
    await delivered(route, page, chat, "hello")
    await screens.copy("newer")
    await route.settle(chat.id)
    assert screens.clipboard() == "newer"


async def test_replies_sent_at_once_are_pasted_one_at_a_time(page, route, chat):
    texts = ["one", "long " * 8000 + "two", paste_input.PLACEHOLDER]
    assert await asyncio.gather(*(route.run(chat, Send(text)) for text in texts)) == [Outcome("sent")] * 3
    await until(lambda: len(page.submitted) == 3)
    assert [text for _, text in page.submitted] == texts


async def test_mod_enter_sends_under_a_russian_layout_with_the_pointer_in_a_corner(page, chats, chat):
    output(program("xdotool"), "mousemove", "0", "0", "key", "shift")
    output(program("setxkbmap"), "ru")
    await page.run("submitsWithCtrl = true")
    route = PasteRoute(chats, Companion(), "mod+enter", idle_seconds=0)
    assert await delivered(route, page, chat, "привет") == "привет"
    await route.close()


async def test_cursor_is_raised_and_the_users_window_comes_back_untouched(page, route, chat):
    async with page_in_window("shop - Mail", app="Mail") as mail:
        assert await delivered(route, page, chat, "hello") == "hello"
        await until(lambda: screens.active_title() == "shop - Mail")
        assert await mail.pressed() == []


async def test_no_enter_with_another_window_active(page, route, chats, chat):
    async with page_in_window("Mail", app="Mail") as mail:
        just_before_enter(chats, page, lambda: screens.bring_to_front("Mail"))
        outcome = await route.run(chat, Send("hello"))
        assert outcome == Outcome("refused", f"{worker.OTHER_WINDOW} {paste.LEFT_TEXT}")
        assert await mail.pressed() == []
        assert "Enter" not in await page.pressed()


async def test_no_enter_once_the_user_is_back_at_the_keyboard(page, route, chats, chat):
    async def return_after_a_pause():
        async def has_paused():
            return (await read_presence()).idle_seconds > 1

        await until(has_paused)
        output(program("xdotool"), "key", "shift")

    just_before_enter(chats, page, return_after_a_pause)
    assert await route.run(chat, Send("hello")) == Outcome("refused", f"{worker.USER_IS_BACK} {paste.LEFT_TEXT}")
    assert "Enter" not in await page.pressed()


async def test_no_key_at_all_while_the_stored_chat_forbids_it(page, route, chats, chat):
    async def holds_back(reason):
        assert (await route.reach(chat)).obstacle == reason
        assert await route.run(chat, Send("hello")) == Outcome("unsent", reason)
        chats.add()

    chats.ask_approval(chat)
    await holds_back(paste.COULD_APPROVE)
    chats.change(chat, draft="half a thought")
    await holds_back(paste.DRAFT)
    del chats.views[chat.id]
    await holds_back(paste.UNREADABLE)
    chats.add("another-chat")
    await holds_back(paste_aim.NOT_IN_FRONT)
    assert (await route.reach(chats.add("x", "/home/dev/blog"))).obstacle == paste_aim.NO_WINDOW.format(name="blog")
    assert (await route.reach(chats.add("y", None))).obstacle == paste_aim.NO_WORKSPACE
    assert await page.pressed() == []


async def test_an_approval_that_comes_during_the_paste_gets_no_enter_and_no_litter(page, route, chats, chat):
    await screens.copy("mine")
    just_before_enter(chats, page, lambda: chats.ask_approval(chat))
    assert await route.run(chat, Send(TEXT)) == Outcome("unsent", paste.COULD_APPROVE)
    assert "Enter" not in await page.pressed()
    assert await page.input() == ""
    assert screens.clipboard() == "mine"


async def test_clearing_up_never_deletes_a_file_that_took_the_focus(page, route, chats, chat):
    async def agent_opens_a_file():
        chats.ask_approval(chat)
        await page.run("file.value = 'precious'; file.focus()")

    just_before_enter(chats, page, agent_opens_a_file)
    assert await route.run(chat, Send("hello")) == Outcome("refused", f"{paste.COULD_APPROVE} {paste.LEFT_TEXT}")
    assert await page.run("file.value") == "precious"


@pytest.mark.parametrize("stall_ms", [0, 1500])
async def test_a_draft_that_is_not_saved_yet_is_left_as_it_was(page, route, chat, stall_ms):
    await page.run(f"""
        input.textContent = 'half a\\nthought';
        const stall = () => {{ for (const end = Date.now() + {stall_ms}; Date.now() < end;); }};
        addEventListener('copy', stall, {{once: true}})
    """)
    assert await route.run(chat, Send("hello")) == Outcome("refused", paste_input.HOLDS_TEXT)
    await until(lambda: page.run("input.innerText === 'half a\\nthought'"))
    assert "Enter" not in await page.pressed()


async def test_a_slow_paste_still_arrives_exactly(page, route, chat):
    await page.run("addEventListener('paste', () => { for (const end = Date.now() + 1500; Date.now() < end;); })")
    assert await delivered(route, page, chat, TEXT) == TEXT


async def test_a_paste_that_the_input_dropped_is_made_once_more(page, route, chat):
    await page.run("addEventListener('paste', (event) => event.preventDefault(), {once: true})")
    assert await delivered(route, page, chat, TEXT) == TEXT


async def test_the_users_clipboard_is_kept_from_a_paste_that_may_yet_happen(page, route, chat):
    await screens.copy("a password")
    await page.run("addEventListener('paste', (event) => { event.preventDefault(); terminal.focus(); input.remove() })")
    assert await route.run(chat, Send("hello")) == Outcome("refused", f"{paste_input.NO_READ_BACK} {paste.LEFT_TEXT}")
    await route.settle(chat.id)
    assert screens.clipboard() == "hello"
    await route.close()
    assert screens.clipboard() == "a password"


async def test_a_terminal_with_the_focus_gets_neither_the_text_nor_enter(page, route, chat):
    await page.run("focusKeyWorks = false; terminal.focus(); addEventListener('paste', () => window.pasted = true)")
    assert await route.run(chat, Send("rm -r build\n")) == Outcome(
        "refused", f"{paste_input.NOT_AN_INPUT} {paste.LEFT_MARK}"
    )
    assert "Enter" not in await page.pressed()
    assert await page.run("window.pasted") is None


async def test_text_that_the_input_alters_is_taken_out_again(page, route, chat):
    await page.run("""input.addEventListener('paste', (event) => {
        event.preventDefault();
        document.execCommand('insertText', false, event.clipboardData.getData('text').toUpperCase());
    })""")
    assert await route.run(chat, Send("hello")) == Outcome("refused", paste_input.CHANGED)
    await until(lambda: page.run("!input.innerText.trim()"))
    assert "Enter" not in await page.pressed()


async def test_a_keyboard_grab_counts_as_a_locked_screen(page, route, chat):
    async def is_locked():
        return (await read_presence()).is_locked

    assert await is_locked() is False
    with running(sys.executable, "-c", LOCKER, env=os.environ | {"XAUTHORITY": os.devnull}):
        await until(is_locked)
        assert (await route.reach(None)).obstacle == worker.LOCKED
        assert await route.run(chat, Send("hello")) == Outcome("unsent", worker.LOCKED)
    assert await page.pressed() == []


async def test_the_users_keys_hold_a_paste_back_and_our_own_do_not(page, route, chats, chat, monkeypatch):
    monkeypatch.setattr(machine, "_own_keys", machine._OwnKeys())
    output(program("xdotool"), "key", "shift")
    patient = PasteRoute(chats, Companion(), "enter", idle_seconds=3600)
    assert (await patient.reach(chat)).obstacle == worker.USER_IS_BACK
    assert await patient.run(chat, Send("hello")) == Outcome("unsent", worker.USER_IS_BACK)

    async def long_idle():
        idle = (await read_presence()).idle_seconds
        return idle if idle > 3 else None

    idle_before = await until(long_idle)
    await delivered(route, page, chat, "hello")
    assert (await read_presence()).idle_seconds > idle_before


async def test_a_chat_that_will_not_open_is_tried_only_now_and_then_and_at_last_refused(
    page, route, chats, chat, monkeypatch
):
    monkeypatch.setattr(paste_aim, "RAISE_TIMEOUT", 1.0)
    chats.add("another-chat")
    async with node_window(chat.workspace) as window:
        window.commands["composer.openComposer"] = lambda chat_id, options: None
        assert await route.run(chat, Send("hello")) == Outcome("unsent", paste_aim.NOT_OPENED)
        assert (await route.reach(chat)).obstacle == paste_aim.NOT_OPENED
        assert (await route.run(chat, Send("hello"))).kind == "unsent"
        assert [call[0] for call in window.calls].count("composer.openComposer") == 1

        monkeypatch.setattr(paste, "BACKOFF_SECONDS", 0)
        eager = PasteRoute(chats, Companion(), "enter", idle_seconds=0)
        assert [(await eager.run(chat, Send("hello"))).kind for _ in range(3)] == ["unsent", "unsent", "refused"]
        await eager.close()
    assert await page.pressed() == []
