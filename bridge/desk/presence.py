"""Whether the user is at the desk."""

import time
from dataclasses import dataclass, replace

from bridge.desk.platforms.desktop import DesktopError
from bridge.desk.platforms.hands import Hands, open_hands
from bridge.live import Presence

SAME_MOMENT = 0.25


@dataclass(slots=True)
class _OwnKeys:
    """The desktop counts our keys as input, which would make every paste look like the user's return."""

    last_at: float = 0.0
    user_last_at: float = 0.0


_own_keys = _OwnKeys()  # one for the process, as there is one keyboard


async def read_presence() -> Presence:
    try:
        async with open_hands() as hands:
            return await presence_through(hands)
    except DesktopError:
        return Presence()


async def ask_permissions() -> str | None:
    """Have the desktop ask for what pasting needs. Returns what the user has yet to allow."""
    try:
        async with open_hands() as hands:
            return await hands.ask_permissions()
    except DesktopError:
        return None  # no permission would help, and the paste route says why


async def presence_through(hands: Hands) -> Presence:
    await hands.presence()  # waits out the worker's start, which would blur the moment of the reading
    asked_at = time.time()
    presence = await hands.presence()
    if presence.idle_seconds is None:
        return presence
    last_input_at = asked_at - presence.idle_seconds
    if _own_keys.user_last_at < last_input_at <= _own_keys.last_at + SAME_MOMENT:
        return replace(presence, idle_seconds=asked_at - _own_keys.user_last_at)
    return presence


def discount_own_keys(last_at: float, user_last_at: float) -> None:
    """Input up to `last_at` was ours, back to the user's own at `user_last_at`."""
    _own_keys.last_at, _own_keys.user_last_at = last_at, user_last_at
