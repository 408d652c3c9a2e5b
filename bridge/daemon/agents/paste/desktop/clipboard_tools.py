"""Saves and restores the clipboard on X11 and Wayland, whose tools can offer only one format at a time."""

import subprocess
import time
from abc import abstractmethod

from bridge.daemon.agents.paste.desktop.protocol import (
    CANNOT_RESTORE,
    NOT_RESTORED,
    TOOL_TIMEOUT,
    ClipboardItems,
    Desktop,
    DesktopError,
    run_tool_for_bytes,
)

TEXT, PNG = "text/plain", "image/png"
X11_TEXT = frozenset({"UTF8_STRING", "STRING", "TEXT", "COMPOUND_TEXT"})
# These say how to fetch a copy or where it came from, and hold none of it.
METADATA = (
    "TARGETS", "TIMESTAMP", "MULTIPLE", "SAVE_TARGETS", "DELETE",
    "chromium/x-source-", "chromium/x-internal-", "text/_moz_html", "text/x-moz-url-priv",
)  # fmt: skip
# Beside one of these, the text is only a name or a caption. The last keeps a password out of clipboard histories.
MORE_THAN_TEXT = (
    "image/", "audio/", "video/", "text/uri-list", "x-special/", "application/vnd.portal.", "x-kde-passwordManagerHint",
)  # fmt: skip
OTHER_FORMS_OF_IMAGE = ("image/", "application/x-qt-image", "text/html", "text/ico")
RESTORE_POLL_SECONDS = 0.03


def choose_format(offered: list[str]) -> str | None:
    """Return the one format that carries a copy, or None if nothing is copied. Raises if one is not enough."""
    formats = {TEXT if name in X11_TEXT or name.startswith(TEXT) else name for name in offered}
    formats = {name for name in formats if not name.startswith(METADATA)}
    if len(formats) <= 1:
        return next(iter(formats), None)
    if TEXT in formats and not any(name.startswith(MORE_THAN_TEXT) for name in formats):
        return TEXT
    is_drawing = any(name.startswith("image/svg") for name in formats)
    if PNG in formats and not is_drawing and all(name.startswith(OTHER_FORMS_OF_IMAGE) for name in formats):
        return PNG
    raise DesktopError(CANNOT_RESTORE)


class ClipboardTools(Desktop):
    """A desktop whose clipboard is read and set by running a program."""

    read_command: tuple[str, ...]  # each is followed by a format
    write_command: tuple[str, ...]

    @abstractmethod
    def list_clipboard_formats(self) -> list[str]:
        """Return the names of the formats that the clipboard offers."""

    def check_clipboard(self) -> None:
        choose_format(self.list_clipboard_formats())

    def save_clipboard(self) -> ClipboardItems:
        name = choose_format(self.list_clipboard_formats())
        if name is None:
            return []
        if name == TEXT:
            return [{TEXT: self._read_text()}]
        return [{name: run_tool_for_bytes(*self.read_command, name)}]

    def restore_clipboard(self, items: ClipboardItems) -> None:
        ((name, data),) = items[0].items() if items else [(TEXT, b"")]
        if name == TEXT:
            self.set_clipboard(data.decode())
        else:  # the tool stays behind to serve the copy, and would hold a pipe open
            quiet = subprocess.DEVNULL
            subprocess.run([*self.write_command, name], input=data, stdout=quiet, stderr=quiet, timeout=TOOL_TIMEOUT)
        deadline = time.monotonic() + TOOL_TIMEOUT
        while not self._holds(name, data):  # the tools fail in silence, and take the clipboard late
            if time.monotonic() > deadline:
                raise DesktopError(NOT_RESTORED)
            time.sleep(RESTORE_POLL_SECONDS)

    def _read_text(self) -> bytes:
        text = self.clipboard()
        is_formatted = any("/" in name and not name.startswith(TEXT) for name in self.list_clipboard_formats())
        if is_formatted and not text.strip():  # as from a design tool, whose shapes are in the other formats
            raise DesktopError(CANNOT_RESTORE)
        return text.encode()

    def _holds(self, name: str, data: bytes) -> bool:
        if name == TEXT:
            return self.clipboard().encode() == data
        return name in self.list_clipboard_formats()
