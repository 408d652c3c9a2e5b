"""The short-lived process that touches the desktop: a JSON request a line in, a JSON answer a line out.

It decides nothing, except that a key is not pressed unless that is safe at that very moment.
"""

import json
import os
import sys
import threading
import time
from base64 import b64decode, b64encode
from dataclasses import asdict
from typing import Any

import psutil

from bridge.daemon.agents.editor.installation import is_alive
from bridge.daemon.agents.paste.desktop.protocol import Desktop, DesktopError, DesktopWindow, Interrupted, Key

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
    """The worker's side of `DesktopClient`. It guards key presses, and converts values to and from JSON."""

    def __init__(self, desktop: Desktop, daemon: psutil.Process) -> None:
        self._desktop = desktop
        self._daemon = daemon
        self._quiet_since = time.monotonic()

    def call(self, name: str, arguments: list[Any]) -> Any:
        """Serve a request with the method of that name: this class's if it has one, or else the desktop's own."""
        owner = self if hasattr(self, name) else self._desktop
        return getattr(owner, name)(*arguments)

    def presence(self) -> dict[str, Any]:
        return {"is_locked": self._desktop.is_locked(), "idle_seconds": self._desktop.idle_seconds()}

    def cursor_windows(self) -> list[dict[str, Any]]:
        if obstacle := self._desktop.obstacle():
            raise DesktopError(obstacle)
        return [asdict(window) for window in self._desktop.cursor_windows()]

    def active_window(self) -> dict[str, Any] | None:
        window = self._desktop.active_window()
        return asdict(window) if window else None

    def activate(self, window: dict[str, Any]) -> None:
        self._desktop.activate(DesktopWindow(**window))

    def save_clipboard(self) -> list[dict[str, str]]:
        items = self._desktop.save_clipboard()
        if sum(len(data) for item in items for data in item.values()) > MAX_CLIPBOARD_BYTES:
            raise DesktopError(CLIPBOARD_TOO_BIG)
        return [{name: b64encode(data).decode() for name, data in item.items()} for item in items]

    def restore_clipboard(self, saved: list[dict[str, str]]) -> None:
        self._desktop.restore_clipboard([{name: b64decode(data) for name, data in item.items()} for item in saved])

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
    # Xlib prints warnings, and xclip lives on with whatever it inherits: neither may have our pipes.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    server = None
    for line in requests:
        name, arguments = json.loads(line)
        try:
            server = server or DesktopServer(create_desktop(), daemon)
            answer = {"result": server.call(name, arguments)}
        except Interrupted as error:
            answer = {"interrupted": str(error)}
        except DesktopError as error:
            answer = {"error": str(error)}
        except Exception as error:  # the desktop's libraries raise all sorts, and the user should hear which
            answer = {"error": f"The desktop could not be used ({type(error).__name__}: {str(error)[:200]})."}
        answers.write(json.dumps(answer).encode() + b"\n")
        answers.flush()


if __name__ == "__main__":
    main()
