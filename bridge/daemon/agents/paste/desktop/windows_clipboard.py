"""Saves and restores Windows' clipboard, in all of its formats."""

import ctypes
import time
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_size_t, c_uint, c_void_p
from typing import Any

from bridge.daemon.agents.paste.desktop.protocol import CANNOT_RESTORE, NOT_RESTORED, ClipboardItems, DesktopError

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
