"""What needs no desktop."""

from itertools import pairwise
from types import SimpleNamespace

import pytest

from bridge.base import paths
from bridge.base.head import ChatHead
from bridge.base.model import ChatView
from bridge.daemon.agents.editor.companion import Companion, folder_name
from bridge.daemon.agents.editor.hooks.hook import CallLog
from bridge.daemon.agents.paste import route as paste
from bridge.daemon.agents.paste.desktop import client
from bridge.daemon.agents.paste.desktop.protocol import DesktopError, DesktopWindow
from bridge.daemon.agents.paste.input import PasteTarget, make_pasteable, shows_project
from bridge.daemon.machine import read_presence
from bridge.daemon.protocols import Outcome, Presence, Send
from bridge.daemon.wording import same_words
from tests.daemon.agents.paste.desktop import screens


async def test_with_no_display_the_route_is_unavailable_and_sends_nothing(route, chats):
    chat = chats.add()
    assert (await route.reach(None)).obstacle == (await route.reach(chat)).obstacle == client.NO_DISPLAY
    assert await route.run(chat, Send("hello")) == Outcome("unsent", client.NO_DISPLAY)
    await route.settle(chat.id)
    assert await read_presence() == Presence(None, None)


@pytest.mark.slow
async def test_an_empty_desktop_and_a_display_that_cannot_be_opened_are_named(route, chats, monkeypatch):
    async with screens.x11() as variables:
        monkeypatch.setenv("DISPLAY", variables["DISPLAY"])
        assert (await route.reach(None)).obstacle == paste.NO_CURSOR
    monkeypatch.setenv("DISPLAY", "nonsense")
    outcome = await route.run(chats.add(), Send("hello"))
    assert outcome.kind == "unsent" and "cannot be opened" in outcome.reason
    assert await read_presence() == Presence(None, None)


@pytest.mark.slow
async def test_a_wayland_desktop_that_hides_the_active_window_is_never_pasted_into(route, chats, tools, monkeypatch):
    tools.add("gdbus", "print('(uint64 130500,)')")
    tools.add("loginctl", "print('Display=2\\nLockedHint=no\\nActive=yes')")
    monkeypatch.setenv("WAYLAND_DISPLAY", "wayland-0")
    monkeypatch.setenv("XDG_CURRENT_DESKTOP", "GNOME")
    outcome = await route.run(chats.add(), Send("hello"))
    assert outcome.kind == "unsent" and "does not say which window is active" in outcome.reason
    presence = await read_presence()
    assert presence.is_locked is False and presence.idle_seconds >= 130.5


async def test_a_long_wait_looks_at_the_desktop_seldom_and_a_change_or_a_pause_ends_that(route, monkeypatch):
    desk = SimpleNamespace(now=0, obstacle="locked")
    looks = []

    def connect_desktop():
        looks.append(desk.now)
        raise DesktopError(desk.obstacle)

    async def ask_each_second(seconds):
        looks.clear()
        for _ in range(seconds):
            desk.now += 1
            obstacle = (await route.reach(None)).obstacle
        return obstacle, [later - earlier for earlier, later in pairwise(looks)]

    monkeypatch.setattr(paste, "connect_desktop", connect_desktop)
    monkeypatch.setattr(paste, "time", SimpleNamespace(time=lambda: desk.now))
    assert await ask_each_second(9) == ("locked", [3, 3])
    await ask_each_second(300)
    assert await ask_each_second(3600) == ("locked", [30] * 119)
    desk.obstacle = "no window"
    obstacle, gaps = await ask_each_second(40)
    assert (obstacle, gaps[:3]) == ("no window", [3, 3, 3])
    await ask_each_second(600)
    desk.now += 60
    assert await ask_each_second(9) == ("no window", [3, 3])


async def test_a_message_of_control_characters_alone_is_refused(route, chats):
    assert await route.run(chats.add(), Send("\x1b\x00 ")) == Outcome("refused", paste.NOTHING_TO_PASTE)


@pytest.mark.parametrize(
    ("text", "pasted"),
    [
        ("a\r\nb\rc\n", "a\nb\nc"),
        ("\x1b[31mred\x00\tok", "[31mred\tok"),
        ("look at @main.py", "look at @main.py "),
        ("then run /test", "then run /test "),
        ("me@example.com and/or", "me@example.com and/or"),
    ],
)
def test_text_is_made_safe_to_paste_and_still_earns_its_receipt(text, pasted):
    assert make_pasteable(text) == pasted
    assert same_words(pasted, text)


@pytest.mark.parametrize(
    ("workspace", "title", "expected"),
    [
        ("/home/dev/shop", "● main.py - shop - Cursor", True),
        ("/home/dev/shop/", "shop - Cursor", True),
        ("/Users/dev/shop", "main.py — shop", True),
        ("C:\\code\\a - b (2)", "x.py - a - b (2) - Cursor", True),
        ("/home/dev/all.code-workspace", "all (Workspace) - Cursor", True),
        ("vscode-remote://ssh-remote%2Bbox/srv/my%20app", "a.py - my app [SSH: box] - Cursor", True),
        ("/home/dev/shop", "shop - blog - Cursor", False),
        ("/home/dev/shop", "main.py - workshop - Cursor", False),
        ("/home/dev/Cursor", "main.py - shop - Cursor", False),
    ],
)
def test_a_window_is_known_by_the_project_in_its_title(workspace, title, expected):
    assert shows_project(title, folder_name(workspace)) is expected


async def test_without_the_companion_two_windows_of_one_name_are_not_guessed_between(chats):
    aim = await PasteTarget.at(chats.add(), chats, Companion())
    one, two = (DesktopWindow(number, "shop - Cursor", True) for number in "12")
    assert aim.candidates([one, DesktopWindow("3", "shop - Cursor Agents", True)]) == [one]
    with pytest.raises(DesktopError, match="Several Cursor windows are called shop"):
        aim.candidates([one, two])


async def test_enter_is_not_pressed_while_a_hook_knows_of_a_call_that_the_disk_lacks():
    async def view(chat_id):
        return ChatView(ChatHead(chat_id), "", status="running")

    route = paste.PasteRoute(SimpleNamespace(view=view), Companion(), "enter")
    log = CallLog(str(paths.private_dir(paths.state_dir())), "c1")
    log.record_start("g1", "t1", "git push --force")
    with pytest.raises(DesktopError, match=paste.COULD_APPROVE[:20]):
        await route._safe_view("c1")
    log.record_end("t1")
    assert (await route._safe_view("c1")).status == "running"
