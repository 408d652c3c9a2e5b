"""Windows, through user32."""

import ctypes
from ctypes import wintypes
from typing import Any

import psutil

from bridge.daemon.agents.editor.process import UNREADABLE
from bridge.daemon.agents.paste.desktop.protocol import ClipboardItems, Desktop, DesktopWindow, Key
from bridge.daemon.agents.paste.desktop.windows_clipboard import WindowsClipboard

CONTROL, SHIFT, ENTER, INSERT, LEFT, RIGHT = 0x11, 0x10, 0x0D, 0x2D, 0x25, 0x27
# Virtual keys mean the same under every layout. Ctrl+C would interrupt a terminal.
CHORDS: dict[Key, tuple[int, ...]] = {
    "focus_chat": (CONTROL, SHIFT, ord("Y")),
    "select_all": (CONTROL, ord("A")),
    "copy": (CONTROL, INSERT),
    "paste": (CONTROL, ord("V")),
    "left": (LEFT,),
    "right": (RIGHT,),
    "plus": (0x6B,),
    "backspace": (0x08,),
    "enter": (ENTER,),
    "mod+enter": (CONTROL, ENTER),
}
KEYEVENTF_EXTENDEDKEY, KEYEVENTF_KEYUP = 1, 2
DESKTOP_SWITCHDESKTOP = 0x100
SW_RESTORE = 9


class _LastInput(ctypes.Structure):
    _fields_ = (("size", ctypes.c_uint32), ("tick", ctypes.c_uint32))


def load_dll(name: str) -> Any:
    """Return one of Windows' system DLLs, such as `user32`."""
    return getattr(ctypes.windll, name)  # type: ignore[attr-defined,unused-ignore]


class Windows(Desktop):
    """The Windows desktop. Handles of windows and desktops have 32 significant bits, so plain ints carry them."""

    def __init__(self) -> None:
        self._user = load_dll("user32")
        self._kernel = load_dll("kernel32")
        self._clipboard = WindowsClipboard(self._user, self._kernel)

    def is_locked(self) -> bool:
        desktop = self._user.OpenInputDesktop(0, False, DESKTOP_SWITCHDESKTOP)
        if not desktop:
            return True
        self._user.CloseDesktop(desktop)
        # The picture shown before the password prompt is an ordinary window.
        return self._program(self._user.GetForegroundWindow()) == "lockapp.exe"

    def idle_seconds(self) -> float | None:
        last = _LastInput(size=ctypes.sizeof(_LastInput))
        if not self._user.GetLastInputInfo(ctypes.pointer(last)):
            return None
        return float((self._kernel.GetTickCount() - last.tick) % 2**32 / 1000)

    def cursor_windows(self) -> list[DesktopWindow]:
        windows, handle = [], 0
        while handle := self._user.FindWindowExW(0, handle, "Chrome_WidgetWin_1", None):
            if self._user.IsWindowVisible(handle):
                windows.append(self._describe(handle))
        return [window for window in windows if window.is_cursor and window.title]

    def active_window(self) -> DesktopWindow | None:
        handle = self._user.GetForegroundWindow()
        return self._describe(handle) if handle else None

    def activate(self, window: DesktopWindow) -> None:
        handle = int(window.id)
        if self._user.IsIconic(handle):
            self._user.ShowWindow(handle, SW_RESTORE)
        # Only the thread in front may give the foreground away, so share its input for a moment.
        ours = self._kernel.GetCurrentThreadId()
        front = self._user.GetWindowThreadProcessId(self._user.GetForegroundWindow(), None)
        self._user.AttachThreadInput(ours, front, True)
        self._user.SetForegroundWindow(handle)
        self._user.AttachThreadInput(ours, front, False)

    def press(self, key: Key) -> None:
        for codes, direction in ((CHORDS[key], 0), (CHORDS[key][::-1], KEYEVENTF_KEYUP)):
            for code in codes:
                extended = KEYEVENTF_EXTENDEDKEY if code in (INSERT, LEFT, RIGHT) else 0
                self._user.keybd_event(code, self._user.MapVirtualKeyW(code, 0), direction | extended, 0)

    def check_clipboard(self) -> None:
        self._clipboard.check()

    def save_clipboard(self) -> ClipboardItems:
        return self._clipboard.save()

    def restore_clipboard(self, items: ClipboardItems) -> None:
        self._clipboard.restore(items)

    def _describe(self, handle: int) -> DesktopWindow:
        title = ctypes.create_unicode_buffer(1024)
        self._user.GetWindowTextW(handle, title, len(title))
        return DesktopWindow(str(handle), title.value, self._program(handle) == "cursor.exe")

    def _program(self, handle: int) -> str:
        pid = wintypes.DWORD()
        self._user.GetWindowThreadProcessId(handle, ctypes.pointer(pid))
        try:
            return psutil.Process(pid.value).name().lower()
        except UNREADABLE:
            return ""
