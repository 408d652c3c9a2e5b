"""Keeps the machine from sleeping when the daemon asks. The screen may still blank and lock.

`wakepy` (1.0) is not used: on Linux it can only ask a desktop's own power manager over the session bus, never logind,
so a machine with sway, Hyprland or no desktop would sleep.
"""

import asyncio
import logging
import os
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from bridge.base.paths import APP
from bridge.daemon.agents.paste.desktop.windows import load_dll

log = logging.getLogger(__name__)

INHIBIT_REASON = "A Cursor agent is working or waiting for a reply"
RETRY_SECONDS = 300.0
ES_CONTINUOUS, ES_SYSTEM_REQUIRED = 0x80000000, 0x1


class KeepAwake:
    """Holds the system's lock against sleep, which ends with this process however it dies."""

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
            self._inhibitor = await asyncio.create_subprocess_exec(
                *_inhibitor_command(platform),
                "cat",
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.DEVNULL,
                stderr=asyncio.subprocess.DEVNULL,
            )
        except OSError as error:
            self._back_off(str(error))

    async def _release(self) -> None:
        inhibitor, self._inhibitor = self._inhibitor, None
        if inhibitor and inhibitor.stdin:
            inhibitor.stdin.close()
            try:
                await asyncio.wait_for(inhibitor.wait(), 2)
            except TimeoutError:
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
