"""What the daemon asks of the machine: to stay awake, whether the user is at it, and macOS's folder permissions."""

import asyncio
import logging
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from bridge.base.async_processes import spawn
from bridge.base.paths import APP
from bridge.base.processes import start_process
from bridge.base.waiting import wait_at_most
from bridge.daemon.agents.paste.desktop.client import DesktopClient, connect_desktop
from bridge.daemon.agents.paste.desktop.protocol import DesktopError
from bridge.daemon.agents.paste.desktop.windows import load_dll
from bridge.daemon.protocols import Presence
from bridge.errors import BridgeError

log = logging.getLogger(__name__)


INHIBIT_REASON = "An agent is working or waiting for a reply"
RETRY_SECONDS = 300.0
ES_CONTINUOUS, ES_SYSTEM_REQUIRED = 0x80000000, 0x1


class KeepAwake:
    """Holds the system's lock against sleep, which ends with this process however it dies.

    The screen may still blank and lock. `wakepy` (1.0) is not used: on Linux it asks only a desktop's own power
    manager, never logind, so a machine with sway, Hyprland or no desktop would sleep.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._inhibitor: asyncio.subprocess.Process | None = None
        self._retry_at = float("-inf")
        self._lock = asyncio.Lock()

    async def set(self, wanted: bool) -> None:
        """Take or release the lock. If it cannot be taken, warn once, and try again after `RETRY_SECONDS`."""
        platform: str = sys.platform
        if platform == "win32":  # holds for as long as this thread lives
            load_dll("kernel32").SetThreadExecutionState(ES_CONTINUOUS | (ES_SYSTEM_REQUIRED if wanted else 0))
            return
        async with self._lock:
            if self._inhibitor and self._inhibitor.returncode is not None:
                self._back_off(f"the inhibitor ended with status {self._inhibitor.returncode}")
                await self._release()
            if not wanted:
                await self._release()
            elif not self._inhibitor and self._clock() >= self._retry_at:
                await self._inhibit(platform)

    async def close(self) -> None:
        """Release the lock."""
        await self.set(False)

    async def _inhibit(self, platform: str) -> None:
        try:
            # The inhibitor lasts as long as `cat`, which ends with our pipe however we die.
            command = [*_inhibitor_command(platform), "cat"]
            self._inhibitor = await spawn(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        except OSError as error:
            self._back_off(str(error))

    async def _release(self) -> None:
        inhibitor, self._inhibitor = self._inhibitor, None
        if inhibitor and inhibitor.stdin:
            inhibitor.stdin.close()
            if not await wait_at_most(2, inhibitor.wait()):
                with suppress(ProcessLookupError):
                    inhibitor.kill()

    def _back_off(self, cause: str) -> None:
        if self._retry_at == float("-inf"):
            log.warning("Cannot keep this machine awake (%s). Replies wait while it sleeps.", cause)
        self._retry_at = self._clock() + RETRY_SECONDS


def is_on_battery() -> bool:
    """Whether the machine runs on its battery. One that does not say whether it is plugged in counts."""
    try:
        battery = psutil.sensors_battery()
    except OSError:  # the system lists no power supplies
        return False
    return battery is not None and not battery.power_plugged


def blocks_chosen_sleep() -> bool:
    """Whether staying awake also keeps the user from suspending the machine."""
    return sys.platform not in ("darwin", "win32")


def _inhibitor_command(platform: str) -> list[str]:
    if platform == "darwin":
        return ["caffeinate", "-i"]
    if "GNOME" in os.environ.get("XDG_CURRENT_DESKTOP", "") and shutil.which("gnome-session-inhibit"):
        return ["gnome-session-inhibit", "--app-id", APP, "--reason", INHIBIT_REASON, "--inhibit", "suspend"]
    # Not --what=idle, which on some desktops also keeps the screen from locking.
    return ["systemd-inhibit", "--what=sleep", f"--who={APP}", f"--why={INHIBIT_REASON}"]


GUARDED = ("Documents", "Desktop", "Downloads")
LS = "/bin/ls"
DIALOG_SECONDS = 40.0  # for someone at the desk to answer all three
READ_SECONDS = 10.0

HOW_TO_ALLOW = "In System Settings > Privacy & Security > Files and Folders, allow {program}."
FOLDERS_CLOSED = "macOS keeps the bridge and its agents out of {folders}. {allow}"
FOLDER_REFUSED = "The bridge may not read this project's folder. {fix}"
FOLDER_TIMED_OUT = "This project's folder did not answer within {seconds:g} seconds. {fix}"


def ask_for_folders() -> str | None:
    """Have macOS ask for each guarded folder, and return what the user has yet to allow. This blocks.

    A child does the reading, since a read lasts as long as its dialog, and macOS counts a child's as ours.
    """
    if sys.platform != "darwin":
        return None
    nowhere = subprocess.DEVNULL
    readers = {
        name: start_process([LS, f"{Path.home() / name}/"], stdin=nowhere, stdout=nowhere, stderr=nowhere)
        for name in GUARDED
        if os.path.lexists(Path.home() / name)
    }
    closed, deadline = [], time.monotonic() + DIALOG_SECONDS
    for name, reader in readers.items():
        try:
            reader.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            reader.kill()
        if reader.returncode != 0:
            closed.append(name)
    return FOLDERS_CLOSED.format(folders=", ".join(closed), allow=_say_how_to_allow()) if closed else None


async def require_readable(folder: str) -> None:
    """Raise a BridgeError if the folder is closed to us or hangs, without holding up the event loop."""
    is_mac = sys.platform == "darwin"
    try:
        async with asyncio.timeout(READ_SECONDS):
            await asyncio.to_thread(lambda: os.scandir(folder).close())
    except TimeoutError:
        fix = "macOS may be asking at the desk whether the bridge may read it." if is_mac else "Check its drive."
        raise BridgeError(FOLDER_TIMED_OUT.format(seconds=READ_SECONDS, fix=fix)) from None
    except PermissionError:
        raise BridgeError(
            FOLDER_REFUSED.format(fix=_say_how_to_allow() if is_mac else "Check its permissions.")
        ) from None


def _say_how_to_allow() -> str:
    return HOW_TO_ALLOW.format(
        program=f"{Path(os.path.realpath(sys.executable)).name}, or the terminal that runs the bridge"
    )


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
