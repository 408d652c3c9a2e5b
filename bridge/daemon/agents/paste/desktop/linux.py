"""What X11 and Wayland share: systemd's view of the session, and clipboard tools that offer one format at a time."""

import os
import subprocess
import time
from abc import abstractmethod

from bridge.base.processes import run_process
from bridge.daemon.agents.paste.desktop.protocol import (
    CANNOT_RESTORE,
    NOT_RESTORED,
    TOOL_TIMEOUT,
    ClipboardItems,
    Desktop,
    DesktopError,
    run_tool,
    run_tool_for_bytes,
)

DISPLAY_VARIABLES = (
    "DISPLAY",
    "XAUTHORITY",
    "WAYLAND_DISPLAY",
    "SWAYSOCK",
    "HYPRLAND_INSTANCE_SIGNATURE",
    "XDG_CURRENT_DESKTOP",
)


def session_environment() -> dict[str, str]:
    """Return our environment with the display's current variables, since a unit may be older than the login."""
    environment = dict(os.environ)
    pid = str(os.getpid())
    if "INVOCATION_ID" not in environment or environment.get("SYSTEMD_EXEC_PID", pid) != pid:
        return environment
    current = _read_properties("systemctl", "--user", "show-environment")
    if "DISPLAY" in current or "WAYLAND_DISPLAY" in current:
        environment = {name: value for name, value in environment.items() if name not in DISPLAY_VARIABLES}
        environment |= {name: current[name] for name in DISPLAY_VARIABLES if name in current}
    return environment


class LoginSession:
    """The user's graphical session, as `loginctl` reports it."""

    def __init__(self) -> None:
        # A unit belongs to no session, so ask for the user's graphical one.
        self._id = _read_properties("loginctl", "show-user", str(os.getuid()), "-p", "Display").get("Display")

    def is_locked(self) -> bool | None:
        """Whether the session is locked or inactive, or None if unknown. False is a hint: lockers can bypass logind."""
        state = self._show("LockedHint", "Active")
        if not state:
            return None
        return state.get("LockedHint") == "yes" or state.get("Active") == "no"

    def idle_seconds(self) -> float | None:
        """Return how long the session has been idle, or None until the desktop has declared it so."""
        state = self._show("IdleHint", "IdleSinceHint")
        since = state.get("IdleSinceHint", "")
        return time.time() - int(since) / 1e6 if state.get("IdleHint") == "yes" and since.isdigit() else None

    def _show(self, *names: str) -> dict[str, str]:
        if not self._id:
            return {}
        return _read_properties("loginctl", "show-session", self._id, *(f"--property={name}" for name in names))


def _read_properties(*command: str) -> dict[str, str]:
    try:
        lines = run_tool(*command).splitlines()
    except DesktopError:
        return {}
    return {name: value for name, _, value in (line.partition("=") for line in lines)}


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
            run_process([*self.write_command, name], input=data, stdout=quiet, stderr=quiet, timeout=TOOL_TIMEOUT)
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
