"""What systemd knows of the user's graphical session."""

import os
import time

from bridge.daemon.agents.paste.desktop.protocol import DesktopError, run_tool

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
