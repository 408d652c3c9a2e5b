"""What systemd knows of the user's graphical session."""

import os
import time

from bridge.desk.platforms.desktop import DesktopError, run

DISPLAY_VARIABLES = (
    "DISPLAY",
    "XAUTHORITY",
    "WAYLAND_DISPLAY",
    "SWAYSOCK",
    "HYPRLAND_INSTANCE_SIGNATURE",
    "XDG_CURRENT_DESKTOP",
)


def session_environment() -> dict[str, str]:
    """Our environment, with the display's variables as they are now: a unit may be older than the login."""
    environment = dict(os.environ)
    pid = str(os.getpid())
    if "INVOCATION_ID" not in environment or environment.get("SYSTEMD_EXEC_PID", pid) != pid:
        return environment
    current = _properties("systemctl", "--user", "show-environment")
    if "DISPLAY" in current or "WAYLAND_DISPLAY" in current:
        environment = {name: value for name, value in environment.items() if name not in DISPLAY_VARIABLES}
        environment |= {name: current[name] for name in DISPLAY_VARIABLES if name in current}
    return environment


class LoginSession:
    def __init__(self) -> None:
        # A unit belongs to no session, so ask for the user's graphical one.
        self._id = _properties("loginctl", "show-user", str(os.getuid()), "-p", "Display").get("Display")

    def is_locked(self) -> bool | None:
        """Some lockers never tell logind, so False is only a hint."""
        state = self._show("LockedHint", "Active")
        return state.get("LockedHint") == "yes" or state.get("Active") == "no" if state else None

    def idle_seconds(self) -> float | None:
        """Known only once the desktop has declared the session idle."""
        state = self._show("IdleHint", "IdleSinceHint")
        since = state.get("IdleSinceHint", "")
        return time.time() - int(since) / 1e6 if state.get("IdleHint") == "yes" and since.isdigit() else None

    def _show(self, *names: str) -> dict[str, str]:
        if not self._id:
            return {}
        return _properties("loginctl", "show-session", self._id, *(f"--property={name}" for name in names))


def _properties(*command: str) -> dict[str, str]:
    try:
        lines = run(*command).splitlines()
    except DesktopError:
        return {}
    return {name: value for name, _, value in (line.partition("=") for line in lines)}
