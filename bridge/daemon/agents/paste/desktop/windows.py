"""Windows: presence, windows and keys through user32, and the clipboard in all of its formats."""

import ctypes
import time
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_size_t, c_uint, c_void_p, wintypes
from typing import Any

import psutil

from bridge.daemon.agents.editor.installation import UNREADABLE
from bridge.daemon.agents.paste.desktop.protocol import (
    CANNOT_RESTORE,
    NOT_RESTORED,
    ClipboardItems,
    Desktop,
    DesktopError,
    DesktopWindow,
    Key,
)

CLIPBOARD_BUSY = "Another program is holding the clipboard open."

CF_BITMAP, CF_METAFILEPICT, CF_PALETTE, CF_ENHMETAFILE, CF_HDROP = 2, 3, 9, 14, 15
MADE_FROM_DIB = (CF_BITMAP, CF_PALETTE)  # Windows offers a CF_DIB beside these, and makes them from it again
OWNERS_FORMATS = range(0x80, 0x400)  # drawn or freed by the program that copied them
OLE_POINTERS = ("DataObject", "Ole Private Data")  # into the program that copied, and void once it is replaced
STREAMED_FILES = ("FileContents", "FileGroupDescriptor", "FileGroupDescriptorW")  # only that program can read them out
GMEM_MOVEABLE = 2
OPEN_TIMEOUT = 2.0


class WindowsClipboard:
    """Windows' clipboard. Formats are named by their numbers, which hold until the user logs out."""

    def __init__(self, user: Any, kernel: Any) -> None:
        self._user, self._kernel = user, kernel
        # Unlike a window's, a handle of memory needs all 64 bits.
        user.GetClipboardData.restype = kernel.GlobalAlloc.restype = kernel.GlobalLock.restype = c_void_p
        kernel.GlobalSize.restype = c_size_t
        kernel.GlobalSize.argtypes = kernel.GlobalLock.argtypes = kernel.GlobalUnlock.argtypes = [c_void_p]
        kernel.GlobalAlloc.argtypes = [c_uint, c_size_t]
        user.SetClipboardData.argtypes = [c_uint, c_void_p]

    def check(self) -> None:
        """Raise a DesktopError if the clipboard holds a format that could not be put back."""
        with self._open():
            self._list_formats()

    def save(self) -> ClipboardItems:
        """Return the clipboard's content in each of its formats, or raise if it could not be put back."""
        with self._open():
            return [{str(number): self._read(number) for number in self._list_formats()}]

    def restore(self, items: ClipboardItems) -> None:
        """Put back what `save` returned."""
        with self._open():
            self._user.EmptyClipboard()
            were_taken = [self._write(int(number), data) for number, data in items[0].items()]
        if not all(were_taken):
            raise DesktopError(NOT_RESTORED)

    @contextmanager
    def _open(self) -> Iterator[None]:
        """Open the clipboard for a hidden window, since it takes no data without an owner."""
        window = self._user.CreateWindowExW(0, "STATIC", None, 0, 0, 0, 0, 0, None, None, None, None)
        try:
            deadline = time.monotonic() + OPEN_TIMEOUT
            while not self._user.OpenClipboard(window):
                if time.monotonic() > deadline:
                    raise DesktopError(CLIPBOARD_BUSY)
                time.sleep(0.02)
            try:
                yield
            finally:
                self._user.CloseClipboard()
        finally:
            self._user.DestroyWindow(window)

    def _list_formats(self) -> list[int]:
        """Return the formats to save. Raises if the copy has one that is not plain memory."""
        register = self._user.RegisterClipboardFormatW
        left_out = {*MADE_FROM_DIB, *map(register, OLE_POINTERS)}
        unsavable = {CF_METAFILEPICT, CF_ENHMETAFILE, *OWNERS_FORMATS}
        if self._user.IsClipboardFormatAvailable(CF_HDROP):  # the files' paths, which a mail's attachments lack
            left_out.update(map(register, STREAMED_FILES))
        else:
            unsavable.update(map(register, STREAMED_FILES))
        formats, number = [], 0
        while number := self._user.EnumClipboardFormats(number):
            if number in unsavable:
                raise DesktopError(CANNOT_RESTORE)
            if number not in left_out:
                formats.append(number)
        return formats

    def _read(self, number: int) -> bytes:
        handle = self._user.GetClipboardData(number)
        address = self._kernel.GlobalLock(handle) if handle else None
        if not address:
            raise DesktopError(CANNOT_RESTORE)
        try:
            return ctypes.string_at(address, self._kernel.GlobalSize(handle))
        finally:
            self._kernel.GlobalUnlock(handle)

    def _write(self, number: int, data: bytes) -> bool:
        handle = self._kernel.GlobalAlloc(GMEM_MOVEABLE, len(data))
        if not handle:
            return False
        ctypes.memmove(self._kernel.GlobalLock(handle), data, len(data))
        self._kernel.GlobalUnlock(handle)
        return bool(self._user.SetClipboardData(number, handle))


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
