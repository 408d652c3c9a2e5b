"""Whether the user is at the desk."""

import time
from dataclasses import dataclass, replace

from bridge.base.live import Presence
from bridge.daemon.agents.paste.desktop.client import DesktopClient, connect_desktop
from bridge.daemon.agents.paste.desktop.protocol import DesktopError

OWN_KEY_TOLERANCE = 0.25


@dataclass(slots=True)
class _OwnKeys:
    """When we last pressed a key. The desktop counts ours as input, so a paste would look like the user's return."""

    last_at: float = 0.0
    user_last_at: float = 0.0


_own_keys = _OwnKeys()  # one for the process, as there is one keyboard


async def read_presence() -> Presence:
    """Return whether the screen is locked and how long the user has been idle. Either can be unknown."""
    try:
        async with connect_desktop() as desktop:
            return await read_presence_from(desktop)
    except DesktopError:
        return Presence()


async def ask_permissions() -> str | None:
    """Have the desktop ask for what pasting needs. Returns what the user has yet to allow."""
    try:
        async with connect_desktop() as desktop:
            return await desktop.ask_permissions()
    except DesktopError:
        return None  # no permission would help, and the paste route says why


async def read_presence_from(desktop: DesktopClient) -> Presence:
    """Read the user's presence from an open desktop, without counting our own keys as their input."""
    await desktop.presence()  # waits out the worker's start, which would blur the moment of the reading
    asked_at = time.time()
    presence = await desktop.presence()
    if presence.idle_seconds is None:
        return presence
    last_input_at = asked_at - presence.idle_seconds
    if _own_keys.user_last_at < last_input_at <= _own_keys.last_at + OWN_KEY_TOLERANCE:
        return replace(presence, idle_seconds=asked_at - _own_keys.user_last_at)
    return presence


def discount_own_keys(last_at: float, user_last_at: float) -> None:
    """Record that the input after the user's own at `user_last_at`, and up to `last_at`, was ours."""
    _own_keys.last_at, _own_keys.user_last_at = last_at, user_last_at
