"""macOS: presence through Quartz, windows through System Events."""

import os

import Quartz

from bridge.desk.platforms.desktop import Desktop, DesktopError, DesktopWindow, Key, run

BUNDLE_ID = "com.todesktop.230313mzl4w4u92"
PERMISSION_ERRORS = ("1002", "-25211", "-1719", "-1743")
NEEDS_PERMISSION = (
    "macOS does not let the bridge control Cursor. In System Settings > Privacy & Security, allow the Python that "
    "runs it under Accessibility, and under Automation for System Events."
)

# pyautogui presses US positions, where Cmd+A is Cmd+Q on a French keyboard. System Events follows the layout.
SCRIPTED_KEYS: dict[Key, str] = {
    "focus_chat": 'keystroke "y" using command down',
    "select_all": 'keystroke "a" using command down',
    "copy": 'keystroke "c" using command down',
    "paste": 'keystroke "v" using command down',
    "plus": "key code 69",
    "mod+enter": "key code 36 using command down",
}
LIST_WINDOWS = """
set found to ""
repeat with owner in (every process whose bundle identifier is (item 1 of argv))
    repeat with title in (get name of every window of owner)
        set found to found & (unix id of owner) & tab & title & linefeed
    end repeat
end repeat
return found"""
FRONT_WINDOW = """
set owner to first process whose frontmost is true
if (count of windows of owner) is 0 then return ""
return "" & (unix id of owner) & tab & (bundle identifier of owner) & tab & (name of front window of owner)"""
RAISE_WINDOW = """
set owner to first process whose unix id is ((item 1 of argv) as integer)
set frontmost of owner to true
perform action "AXRaise" of (first window of owner whose name is (item 2 of argv))"""


class MacOS(Desktop):
    """A window's id is its process id, and for the active window its number too, since titles change."""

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

    def cursor_windows(self) -> list[DesktopWindow]:
        rows = (line.partition("\t") for line in _tell(LIST_WINDOWS, BUNDLE_ID).split("\n") if line)
        return [DesktopWindow(pid, title, True) for pid, _, title in rows]

    def active_window(self) -> DesktopWindow | None:
        if not (front := _tell(FRONT_WINDOW)):
            return None
        pid, bundle, title = front.split("\t", 2)
        front_to_back = Quartz.CGWindowListCopyWindowInfo(Quartz.kCGWindowListOptionOnScreenOnly, 0)
        for window in front_to_back or ():
            if window["kCGWindowOwnerPID"] == int(pid) and window["kCGWindowLayer"] == 0:
                return DesktopWindow(f"{pid}:{window['kCGWindowNumber']}", title, bundle == BUNDLE_ID)
        return None

    def activate(self, window: DesktopWindow) -> None:
        _tell(RAISE_WINDOW, window.id.partition(":")[0], window.title)

    def prepare_keys(self) -> None:
        import pyautogui

        pyautogui.FAILSAFE = False

    def press(self, key: Key) -> None:
        import pyautogui

        if key in SCRIPTED_KEYS:
            _tell(SCRIPTED_KEYS[key])
        else:
            pyautogui.press(key)


def _tell(statements: str, *arguments: str) -> str:
    """Titles travel as arguments, never as part of the script."""
    script = f'on run argv\ntell application "System Events"\n{statements}\nend tell\nend run'
    try:
        return run("osascript", "-e", script, *arguments).removesuffix("\n")
    except DesktopError as error:
        if any(f"({code})" in str(error) for code in PERMISSION_ERRORS):
            raise DesktopError(NEEDS_PERMISSION) from error
        raise
