"""The short-lived process that touches the desktop, for `DesktopClient`.

It decides nothing, except that a key is not pressed unless that is safe at that very moment.
"""

import os
import sys
import threading
import time
from collections.abc import Sequence
from functools import cache
from typing import Any

import psutil

from bridge.base.processes import serve_calls
from bridge.daemon.agents.editor.installation import is_alive
from bridge.daemon.agents.paste.desktop.protocol import (
    ClipboardItems,
    Desktop,
    DesktopError,
    DesktopWindow,
    Interrupted,
    Key,
)

LOCKED = "The screen is locked, so nothing can be pasted. Unlock it."
USER_IS_BACK = "Someone is using the keyboard or mouse, so pasting waits for a pause."
OTHER_WINDOW = "Another window came in front of Cursor."
TOO_LATE = "The computer stalled or slept in the middle of the paste."
CLIPBOARD_TOO_BIG = "The clipboard holds over 64 MiB, too much to put back after a paste. Copy some text at the desk."

MAX_CLIPBOARD_BYTES = 64 * 2**20
OWN_INPUT_LAG = 0.15  # how long after we press a key the desktop may take to count it


def create_desktop() -> Desktop:
    """Return the `Desktop` for this platform and session."""
    # Imported late: each needs libraries that only its own platform has.
    platform: str = sys.platform
    if platform == "darwin":
        from bridge.daemon.agents.paste.desktop.macos import MacOS

        return MacOS()
    if platform == "win32":
        from bridge.daemon.agents.paste.desktop.windows import Windows

        return Windows()
    if os.environ.get("WAYLAND_DISPLAY"):  # before X11, whose keys would reach only some XWayland window
        from bridge.daemon.agents.paste.desktop.wayland import Hyprland, Sway, Wayland

        if os.environ.get("HYPRLAND_INSTANCE_SIGNATURE"):
            return Hyprland()
        return Sway() if os.environ.get("SWAYSOCK") else Wayland()
    from bridge.daemon.agents.paste.desktop.x11 import X11

    return X11()


class DesktopServer:
    """The worker's side of `DesktopClient`. It guards key presses, and limits what is saved of the clipboard."""

    def __init__(self, desktop: Desktop, daemon: psutil.Process) -> None:
        self._desktop = desktop
        self._daemon = daemon
        self._quiet_since = time.monotonic()

    def call(self, name: str, arguments: Sequence[Any]) -> Any:
        """Serve a request with the method of that name: this class's if it has one, or else the desktop's own."""
        owner = self if hasattr(self, name) else self._desktop
        return getattr(owner, name)(*arguments)

    def presence(self) -> tuple[bool | None, float | None]:
        """Return whether the screen is locked, and the seconds since the last input."""
        return self._desktop.is_locked(), self._desktop.idle_seconds()

    def cursor_windows(self) -> list[DesktopWindow]:
        """Return Cursor's windows, or raise a DesktopError if this desktop cannot be pasted into."""
        if obstacle := self._desktop.obstacle():
            raise DesktopError(obstacle)
        return self._desktop.cursor_windows()

    def save_clipboard(self) -> ClipboardItems:
        """Return all that the clipboard holds, or raise a DesktopError if that is too much."""
        items = self._desktop.save_clipboard()
        if sum(len(data) for item in items for data in item.values()) > MAX_CLIPBOARD_BYTES:
            raise DesktopError(CLIPBOARD_TOO_BIG)
        return items

    def press(self, key: Key, window_id: str, not_after: float) -> None:
        """Press a key, or raise `Interrupted` if the screen, the user, the focus or the time makes that unsafe."""
        if self._desktop.is_locked() is not False:
            raise Interrupted(LOCKED)
        quiet_for = time.monotonic() - self._quiet_since
        idle = self._desktop.idle_seconds()
        if idle is not None and idle < quiet_for - OWN_INPUT_LAG:
            raise Interrupted(USER_IS_BACK)
        active = self._desktop.active_window()
        if active is None or active.id != window_id:
            raise Interrupted(OTHER_WINDOW)
        if time.time() > not_after or not is_alive(self._daemon):
            raise Interrupted(TOO_LATE)
        self._desktop.press(key)
        self._quiet_since = time.monotonic()


def _exit_with_daemon(daemon: psutil.Process) -> None:
    """Exit once the daemon is gone, even if a call to the desktop hangs. A healthy worker ends with its input."""
    while is_alive(daemon):
        time.sleep(1)
    time.sleep(1)  # lets go of any key that is down
    os._exit(1)


def main() -> None:
    """Serve requests until the input closes. The one argument is the daemon's process id."""
    daemon = psutil.Process(int(sys.argv[1]))
    threading.Thread(target=_exit_with_daemon, args=(daemon,), daemon=True).start()
    get_server = cache(lambda: DesktopServer(create_desktop(), daemon))  # late, so that a failure is some call's answer

    def handle(name: str, arguments: Sequence[Any]) -> Any:
        try:
            return get_server().call(name, arguments)
        except DesktopError:
            raise
        except Exception as error:  # the desktop's libraries raise all sorts, and the user should hear which
            raise DesktopError(f"The desktop could not be used ({type(error).__name__}: {str(error)[:200]}).") from None

    serve_calls(handle)


if __name__ == "__main__":
    main()
