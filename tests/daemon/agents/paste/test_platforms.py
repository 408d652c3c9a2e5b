"""The desktops that cannot be run here, up to the system call."""

import importlib
import json
import os
import pickle
import sys
import time
from typing import get_args
from unittest.mock import Mock

import pytest

from bridge.daemon.agents.paste.desktop import linux, wayland, windows, worker, x11
from bridge.daemon.agents.paste.desktop.protocol import CANNOT_RESTORE, DesktopError, DesktopWindow, Key


@pytest.mark.parametrize("platform", [x11, wayland, windows])
def test_every_key_is_defined(platform):
    assert set(platform.CHORDS) == set(get_args(Key))


def test_a_unit_takes_the_display_from_the_session_as_it_is_now(tools, monkeypatch):
    tools.add("systemctl", "print('DISPLAY=:1\\nXAUTHORITY=/run/new\\nPATH=/theirs')")
    monkeypatch.setenv("WAYLAND_DISPLAY", "from-an-earlier-login")
    monkeypatch.setenv("INVOCATION_ID", "1")
    monkeypatch.setenv("SYSTEMD_EXEC_PID", "1")  # a terminal that systemd started
    assert linux.session_environment() == dict(os.environ)

    monkeypatch.setenv("SYSTEMD_EXEC_PID", str(os.getpid()))
    found = linux.session_environment()
    assert (found["DISPLAY"], found["XAUTHORITY"], found["PATH"]) == (":1", "/run/new", os.environ["PATH"])
    assert "WAYLAND_DISPLAY" not in found


@pytest.mark.parametrize(
    ("said", "is_locked"),
    [("LockedHint=yes Active=yes", True), ("LockedHint=no Active=no", True), ("LockedHint=no Active=yes", False)],
)
@pytest.mark.first_case_quick
def test_logind_tells_of_a_lock_or_a_switch_to_another_user(tools, said, is_locked):
    assert linux.LoginSession().is_locked() is None
    idle = f"IdleHint=yes IdleSinceHint={round((time.time() - 500) * 1e6)}"
    tools.add("loginctl", f"print(*('Display=c2' if args[0] == 'show-user' else '{said} {idle}').split(), sep='\\n')")
    session = linux.LoginSession()
    assert session.is_locked() is is_locked
    assert tools.calls[-1][:3] == ["loginctl", "show-session", "c2"]
    assert 499 < session.idle_seconds() < 900


def test_hyprland_with_ydotool(tools):
    desktop = wayland.Hyprland()
    assert desktop.obstacle().startswith("Pasting needs `wl-copy`, `wl-paste`, `swayidle`, `wtype`.")
    clients = [{"address": "0xa", "title": "shop", "class": "cursor"}, {"address": "0xb", "title": "", "class": "foot"}]
    tools.add("hyprctl", f"print({json.dumps(clients)!r} if 'clients' in args else '{{}}')")
    for name in ("wl-copy", "wl-paste", "swayidle", "ydotool"):
        tools.add(name)
    assert desktop.obstacle() is None
    assert desktop.active_window() is None
    (window,) = desktop.cursor_windows()
    desktop.activate(window)
    desktop.press("mod+enter")
    assert tools.calls[-2:] == [
        ["hyprctl", "dispatch", "focuswindow", "address:0xa"],
        ["ydotool", "key", "29:1", "28:1", "28:0", "29:0"],
    ]


@pytest.fixture
def macos(monkeypatch):
    monkeypatch.setitem(sys.modules, "Quartz", Mock())
    monkeypatch.setitem(sys.modules, "AppKit", Mock())
    monkeypatch.setitem(sys.modules, "pyautogui", None)  # so that using it fails
    monkeypatch.setenv("LC_ALL", "C")
    return importlib.reload(importlib.import_module("bridge.daemon.agents.paste.desktop.macos"))


@pytest.mark.parametrize(
    ("session", "is_locked"),
    [
        ({"kCGSSessionOnConsoleKey": True}, False),
        ({"kCGSSessionOnConsoleKey": True, "CGSSessionScreenIsLocked": 1}, True),
        ({"kCGSSessionOnConsoleKey": False}, True),
        (None, True),
    ],
)
def test_macos_is_locked_unless_this_user_has_the_open_screen(macos, session, is_locked):
    macos.Quartz.CGSessionCopyCurrentDictionary.return_value = session
    assert macos.MacOS().is_locked() is is_locked


def test_macos_windows_are_found_and_a_title_is_never_part_of_a_script(macos, tools):
    title = '" & (do shell script "x") — shop'
    listed, front = f"42\twindow\t{title}\n", f"42\t{macos.BUNDLE_ID}\t{title}"
    tools.add("osascript", f"print({listed!r} if 'repeat' in args[1] else {front!r})")
    macos.Quartz.CGWindowListCopyWindowInfo.return_value = [
        {"kCGWindowOwnerPID": pid, "kCGWindowLayer": layer, "kCGWindowNumber": number}
        for pid, layer, number in [(1, 25, 5), (42, 3, 6), (42, 0, 7), (42, 0, 8)]
    ]
    desktop = macos.MacOS()
    assert desktop.cursor_windows() == [DesktopWindow("42", title, True)]
    assert desktop.active_window() == DesktopWindow("42:7", title, True)
    desktop.activate(DesktopWindow("42:7", title, True))
    _, _, script, *arguments = tools.calls[-1]
    assert arguments == ["42", title] and title not in script


def test_macos_presses_every_key_through_system_events_and_letters_by_layout(macos, tools):
    tools.add("osascript")
    desktop = macos.MacOS()
    desktop.prepare_keys()
    for key in get_args(Key):
        desktop.press(key)
    pressed = dict(zip(get_args(Key), (call[2].splitlines()[2] for call in tools.calls), strict=True))
    assert pressed["select_all"] == 'keystroke "a" using command down'
    codes = [pressed[key].removeprefix("key code ") for key in ("left", "right", "backspace", "enter")]
    assert codes == ["123", "124", "51", "36"]


def test_macos_finds_and_raises_a_window_on_another_space_through_the_window_menu(macos, tools):
    menu = ["Minimize", "missing value", "Bring All to Front", "missing value", "here", "shop", "twin", "twin"]
    rows = ["42\twindow\there", *(f"42\tmenu\t{name}" for name in menu), *(f"7\tmenu\t{name}" for name in menu[:3])]
    tools.add(
        "osascript",
        "if 'AXRaise' in args[1]: sys.exit(f'Can’t get window {args[3] * 99}. Ungültiger Index. (-1719)')\n"
        f"print('true' if 'UI elements enabled' in args[1] else {chr(10).join(rows)!r})",
    )
    desktop = macos.MacOS()
    found = desktop.cursor_windows()
    assert [window.title for window in found] == ["here", "shop", "twin", "twin"]
    desktop.activate(found[1])
    _, _, script, *arguments = tools.calls[-1]
    assert ("click (last menu item" in script, arguments) == (True, ["42", "shop"])


@pytest.mark.parametrize(
    ("code", "has_access", "words"),
    [
        (-25211, "false", "> Accessibility, allow /usr/bin/python3$"),
        (1002, "false", "> Accessibility"),
        (-1719, "false", "> Accessibility"),
        (-1719, "true", "window has closed"),
        (-1743, "true", "> Automation, allow System Events for /usr/bin/python3$"),
    ],
)
@pytest.mark.first_case_quick
def test_macos_tells_an_invalid_index_from_each_missing_permission(macos, tools, monkeypatch, code, has_access, words):
    monkeypatch.setattr(macos, "name_grantee", lambda: "/usr/bin/python3")
    tools.add("osascript", f"print({has_access!r}) if 'UI elements' in args[1] else sys.exit('error ({code})')")
    with pytest.raises(DesktopError, match=words):
        macos.MacOS().activate(DesktopWindow("42", "shop", True))


class PasteboardItem(dict):
    types, dataForType_ = dict.keys, dict.get

    def setData_forType_(self, data, name):
        self[name] = data


class Pasteboard(list):
    pasteboardItems, clearContents = list.copy, list.clear

    def types(self):
        return [name for item in self for name in item]

    def writeObjects_(self, items):
        self.extend(items)
        return True


@pytest.fixture
def pasteboard(macos):
    board = Pasteboard()
    macos.AppKit.NSPasteboard.generalPasteboard.return_value = board
    macos.AppKit.NSPasteboardItem.alloc().init.side_effect = PasteboardItem
    macos.AppKit.NSData.dataWithBytes_length_.side_effect = lambda data, length: data[:length]
    return board


@pytest.mark.parametrize(
    "copied",
    [
        [],
        [{"public.png": b"\x89PNG\0", "public.tiff": b"MM\0*"}],
        [{"public.file-url": b"file:///a.txt"}, {"public.file-url": b"file:///b.txt"}],
        [{"public.utf8-plain-text": b"secret", "org.nspasteboard.ConcealedType": b""}],
    ],
    ids=["nothing", "a picture", "two files", "a password"],
)
def test_macos_puts_back_every_item_in_every_format(macos, pasteboard, copied):
    requests = worker.DesktopServer(macos.MacOS(), Mock())
    pasteboard[:] = map(PasteboardItem, copied)
    saved = pickle.dumps(requests.save_clipboard())
    pasteboard[:] = [PasteboardItem({"public.utf8-plain-text": b"a reply"})]
    requests.call("restore_clipboard", [pickle.loads(saved)])
    assert pasteboard == copied


@pytest.mark.parametrize("copied", [{"com.apple.pasteboard.promised-file-url": b""}, {"public.tiff": None}])
def test_macos_does_not_save_what_only_another_app_can_supply(macos, pasteboard, copied):
    pasteboard.append(PasteboardItem(copied))
    with pytest.raises(DesktopError, match=CANNOT_RESTORE):
        macos.MacOS().save_clipboard()


FRAMEWORK = "/Library/Frameworks/Python.framework/Versions/3.13/Resources/Python.app"


@pytest.mark.parametrize(
    ("programs", "grantee"),
    [
        ([f"{FRAMEWORK}/Contents/MacOS/Python"] * 2, FRAMEWORK),
        (["/uv/bin/python3.13"] * 2, "/uv/bin/python3.13"),
        (["/uv/bin/python3.13", "/bin/zsh", "/Apps/Cursor.app/Frameworks/Helper.app/Helper"], "/Apps/Cursor.app"),
    ],
    ids=["python.org's as a service", "uv's as a service", "in a terminal"],
)
def test_macos_names_the_exact_program_to_allow(macos, monkeypatch, programs, grantee):
    own, *parents = (Mock(**{"exe.return_value": path}) for path in [*programs, "/sbin/launchd"])
    own.parents.return_value = parents
    monkeypatch.setattr(macos, "psutil", Mock(Process=lambda: own))
    monkeypatch.delenv("TERM_PROGRAM", raising=False)
    assert macos.name_grantee() == grantee


@pytest.fixture
def windll(monkeypatch):
    """Window 1 is Cursor's, 2 a browser's and 3 the lock screen's; each is the process of the same number."""
    windll = Mock()
    user = windll.user32
    user.FindWindowExW.side_effect = lambda parent, after, *_: (after + 1) % 3
    user.GetWindowTextW.side_effect = lambda handle, buffer, size: setattr(buffer, "value", f"窓 {handle}")
    user.GetWindowThreadProcessId.side_effect = lambda handle, pid: pid and setattr(pid.contents, "value", handle)
    programs = {1: "Cursor.exe", 2: "chrome.exe", 3: "LockApp.exe"}
    monkeypatch.setattr("ctypes.windll", windll, raising=False)
    monkeypatch.setattr(windows, "psutil", Mock(Process=lambda pid: Mock(**{"name.return_value": programs[pid]})))
    return windll


def test_windows_finds_and_raises_cursor_and_presses_virtual_keys(windll):
    desktop, user = windows.Windows(), windll.user32
    user.GetForegroundWindow.return_value = 2
    assert desktop.active_window() == DesktopWindow("2", "窓 2", False)
    assert desktop.cursor_windows() == [DesktopWindow("1", "窓 1", True)]
    desktop.activate(desktop.cursor_windows()[0])
    user.SetForegroundWindow.assert_called_once_with(1)
    desktop.press("copy")
    events = [(each.args[0], each.args[2]) for each in user.keybd_event.mock_calls]
    assert events == [(0x11, 0), (0x2D, 1), (0x2D, 3), (0x11, 2)]


@pytest.mark.parametrize(("input_desktop", "front", "is_locked"), [(9, 1, False), (9, 3, True), (0, 1, True)])
def test_windows_knows_both_of_its_lock_screens(windll, input_desktop, front, is_locked):
    windll.user32.OpenInputDesktop.return_value = input_desktop
    windll.user32.GetForegroundWindow.return_value = front
    assert windows.Windows().is_locked() is is_locked


def test_windows_idle_time_survives_the_tick_count_turning_negative(windll):
    windll.user32.GetLastInputInfo.side_effect = lambda last: setattr(last.contents, "tick", 2**31 - 500) or 1
    windll.kernel32.GetTickCount.return_value = -(2**31) + 1500
    assert windows.Windows().idle_seconds() == 2.0
