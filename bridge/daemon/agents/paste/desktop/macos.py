"""macOS: presence through Quartz, windows through System Events, the clipboard through AppKit."""

import os
import re
from collections import Counter
from contextlib import suppress

import AppKit
import psutil
import Quartz

from bridge.daemon.agents.editor.installation import UNREADABLE
from bridge.daemon.agents.paste.desktop.protocol import (
    CANNOT_RESTORE,
    NOT_RESTORED,
    ClipboardItems,
    Desktop,
    DesktopError,
    DesktopWindow,
    Key,
    ToolTimeout,
    run_tool,
)

BUNDLE_ID = "com.todesktop.230313mzl4w4u92"
SETTINGS = "System Settings > Privacy & Security"
NEEDS_ACCESSIBILITY = f"macOS does not let the bridge press keys. In {SETTINGS} > Accessibility, allow {{who}}"
NEEDS_AUTOMATION = (
    f"macOS does not let the bridge find windows. In {SETTINGS} > Automation, allow System Events for {{who}}"
)
NOT_AUTOMATED, NO_ACCESS, NO_SUCH_THING = (-1743,), (1002, -25211), (-1719, -1728)
NOT_A_WINDOW = ("Bring All to Front", "Arrange in Front")  # these end the Window menu of an app with no window
FILE_PROMISES = ("promised-file", "NSFilePromise")  # files that only the app that copied them can write out

# pyautogui would leave Fn down after an arrow, and press US positions, where Cmd+A is Cmd+Q on a French keyboard.
KEYS: dict[Key, str] = {
    "focus_chat": 'keystroke "y" using command down',
    "select_all": 'keystroke "a" using command down',
    "copy": 'keystroke "c" using command down',
    "paste": 'keystroke "v" using command down',
    "left": "key code 123",
    "right": "key code 124",
    "plus": "key code 69",
    "backspace": "key code 51",
    "enter": "key code 36",
    "mod+enter": "key code 36 using command down",
}
# Accessibility leaves out the windows on other Spaces, full-screen ones included, but the Window menu ends with them
# all. That menu is the one before Help in every language, and a separator has no name.
WINDOW_MENU = "menu 1 of menu bar item -2 of menu bar 1 of owner"
LIST_WINDOWS = f"""
set found to ""
repeat with owner in (every process whose bundle identifier is (item 1 of argv))
    repeat with title in (get name of every window of owner)
        set found to found & (unix id of owner) & tab & "window" & tab & title & linefeed
    end repeat
    try
        repeat with title in (get name of every menu item of {WINDOW_MENU})
            set found to found & (unix id of owner) & tab & "menu" & tab & title & linefeed
        end repeat
    end try
end repeat
return found"""
FRONT_WINDOW = """
set owner to first process whose frontmost is true
if (count of windows of owner) is 0 then return ""
return "" & (unix id of owner) & tab & (bundle identifier of owner) & tab & (name of front window of owner)"""
RAISE_APP = """
set owner to first process whose unix id is ((item 1 of argv) as integer)
set frontmost of owner to true"""
RAISE_WINDOW = f'{RAISE_APP}\nperform action "AXRaise" of (first window of owner whose name is (item 2 of argv))'
CHOOSE_WINDOW = f"{RAISE_APP}\nclick (last menu item of {WINDOW_MENU} whose name is (item 2 of argv))"
HAS_ACCESS = "return UI elements enabled"


class _NoSuchWindow(DesktopError):
    """It has closed, or is on another Space."""


class MacOS(Desktop):
    """The macOS desktop. A window's id is its process id, plus its number if it is active, since titles change."""

    def __init__(self) -> None:
        os.environ["LC_ALL"] = "en_US.UTF-8"  # launchd sets no locale, and pbcopy then garbles all but ASCII

    def is_locked(self) -> bool:
        session = Quartz.CGSessionCopyCurrentDictionary()
        return not session or bool(
            session.get("CGSSessionScreenIsLocked") or not session.get("kCGSSessionOnConsoleKey")
        )

    def idle_seconds(self) -> float:
        state, events = Quartz.kCGEventSourceStateHIDSystemState, Quartz.kCGAnyInputEventType
        return float(Quartz.CGEventSourceSecondsSinceLastEventType(state, events))

    def ask_permissions(self) -> str | None:
        Quartz.CGRequestPostEventAccess()  # shows the dialog, and puts the program in the Accessibility list
        try:
            has_access = (
                _run_applescript(HAS_ACCESS) == "true"
            )  # the first event for System Events shows the other dialog
        except ToolTimeout:  # which is still open
            return NEEDS_AUTOMATION.format(who=name_grantee())
        except DesktopError as error:
            return str(error)
        return None if has_access else NEEDS_ACCESSIBILITY.format(who=name_grantee())

    def cursor_windows(self) -> list[DesktopWindow]:
        here: Counter[DesktopWindow] = Counter()
        menus: dict[str, list[DesktopWindow]] = {}
        for pid, kind, title in re.findall(
            r"^(\d+)\t(\w+)\t(.*)", _run_applescript(LIST_WINDOWS, BUNDLE_ID), re.MULTILINE
        ):
            if kind == "window":
                here[DesktopWindow(pid, title, True)] += 1
            elif title in ("", "missing value"):
                menus[pid] = []
            elif pid in menus and title not in NOT_A_WINDOW:
                menus[pid].append(DesktopWindow(pid, title, True))
        in_menus = Counter(window for menu in menus.values() for window in menu)
        return list((here | in_menus).elements())

    def active_window(self) -> DesktopWindow | None:
        try:
            front = _run_applescript(FRONT_WINDOW)
        except _NoSuchWindow:  # while the Spaces slide
            return None
        if not front:
            return None
        pid, bundle, title = front.split("\t", 2)
        front_to_back = Quartz.CGWindowListCopyWindowInfo(Quartz.kCGWindowListOptionOnScreenOnly, 0)
        for window in front_to_back or ():
            if window["kCGWindowOwnerPID"] == int(pid) and window["kCGWindowLayer"] == 0:
                return DesktopWindow(f"{pid}:{window['kCGWindowNumber']}", title, bundle == BUNDLE_ID)
        return None

    def activate(self, window: DesktopWindow) -> None:
        named = window.id.partition(":")[0], window.title
        try:
            _run_applescript(RAISE_WINDOW, *named)
        except _NoSuchWindow:
            _run_applescript(CHOOSE_WINDOW, *named)

    def press(self, key: Key) -> None:
        _run_applescript(KEYS[key])

    def check_clipboard(self) -> None:
        formats = AppKit.NSPasteboard.generalPasteboard().types() or ()
        if any(mark in name for name in formats for mark in FILE_PROMISES):
            raise DesktopError(CANNOT_RESTORE)

    def save_clipboard(self) -> ClipboardItems:
        self.check_clipboard()
        copied = AppKit.NSPasteboard.generalPasteboard().pasteboardItems()
        if copied is None:  # an error, or the user has denied access
            raise DesktopError(CANNOT_RESTORE)
        items = []
        for item in copied:
            # An app may name a format and then not supply it, and nobody could paste that one.
            formats = {str(name): item.dataForType_(name) for name in item.types()}
            supplied = {name: bytes(data) for name, data in formats.items() if data is not None}
            if not supplied:
                raise DesktopError(CANNOT_RESTORE)
            items.append(supplied)
        return items

    def restore_clipboard(self, items: ClipboardItems) -> None:
        rebuilt = []
        for formats in items:
            item = AppKit.NSPasteboardItem.alloc().init()
            for name, data in formats.items():
                item.setData_forType_(AppKit.NSData.dataWithBytes_length_(data, len(data)), name)
            rebuilt.append(item)
        board = AppKit.NSPasteboard.generalPasteboard()
        board.clearContents()
        if rebuilt and not board.writeObjects_(rebuilt):
            raise DesktopError(NOT_RESTORED)


def name_grantee() -> str:
    """Return who needs the permissions: the app that started the bridge, or under launchd the real Python binary."""
    own = psutil.Process()
    python = re.sub(r"(?<=\.app)/.*", "", own.exe())
    for parent in reversed(own.parents()):
        with suppress(*UNREADABLE):
            if (app := re.match(r".*?\.app(?=/)", parent.exe())) and app[0] != python:
                return app[0]
    return os.environ.get("TERM_PROGRAM") or python  # iTerm's shells belong to a server outside its app


def _run_applescript(statements: str, *arguments: str) -> str:
    """Run AppleScript in System Events, and return its output. Titles go as arguments, never into the script."""
    script = f'on run argv\ntell application "System Events"\n{statements}\nend tell\nend run'
    try:
        return run_tool("osascript", "-e", script, *arguments).removesuffix("\n")
    except DesktopError as error:
        ending = re.search(r"\((-?\d+)\)$", str(error))
        code = int(ending[1]) if ending else 0
        if code in NOT_AUTOMATED:
            raise DesktopError(NEEDS_AUTOMATION.format(who=name_grantee())) from error
        # -1719 is both "Invalid index" and a refusal, and the words are in the user's language.
        is_unclear = code in NO_SUCH_THING and statements != HAS_ACCESS
        if is_unclear and _run_applescript(HAS_ACCESS) == "true":
            raise _NoSuchWindow("Cursor's window has closed, or cannot be raised. Click on it at the desk.") from error
        if is_unclear or code in NO_ACCESS:
            raise DesktopError(NEEDS_ACCESSIBILITY.format(who=name_grantee())) from error
        raise
