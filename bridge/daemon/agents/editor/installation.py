"""Where Cursor is installed, its version, and when it was started: a run that began before then is over."""

import asyncio
import json
import logging
import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

log = logging.getLogger(__name__)


COMMAND_VARIABLE = "CURSOR_BRIDGE_EDITOR"
IN_BUNDLE = "Cursor.app/Contents/Resources/app/bin/cursor"
IN_PROGRAMS = "cursor/resources/app/bin/cursor.cmd"
USUAL_PLACES = {
    "darwin": (f"/Applications/{IN_BUNDLE}", f"~/Applications/{IN_BUNDLE}"),
    "win32": (f"$LOCALAPPDATA/Programs/{IN_PROGRAMS}", f"$PROGRAMFILES/{IN_PROGRAMS}"),
    "linux": (
        "/usr/share/cursor/bin/cursor",
        "/opt/cursor/bin/cursor",
        "/opt/Cursor/bin/cursor",
        "~/.local/bin/cursor",
    ),
}


def list_cursor_commands() -> list[str]:
    """Return each `cursor` program to try. The one on the path may be the agent CLI's, which has no extensions."""
    if chosen := os.environ.get(COMMAND_VARIABLE):
        places = [chosen]
    else:
        places = ["cursor", *map(os.path.expandvars, USUAL_PLACES.get(sys.platform, ()))]
    found = (shutil.which(os.path.expanduser(place)) for place in places)
    return list(dict.fromkeys(os.path.abspath(command) for command in found if command))


def read_cursor_version() -> str | None:
    """Return the installed editor's version, or None if it cannot be found."""
    for command in list_cursor_commands():
        above = Path(command).resolve().parent.parent
        for app in (above, above / "resources" / "app"):
            try:
                return str(json.loads((app / "package.json").read_bytes())["version"])
            except (OSError, ValueError, LookupError, TypeError):
                continue
    return None


PROCESS_NAMES = ("cursor", "cursor.exe")
UNREADABLE = (psutil.Error, OSError)  # psutil passes on the system errors that it does not know


def started_at() -> float | None:
    """Return when this user's Cursor started, or None if none is seen running.

    That proves nothing: a package may give it another name.
    """
    times = []
    for process in psutil.process_iter():
        if read_name(process) in PROCESS_NAMES:
            with suppress(*UNREADABLE):
                if not hasattr(os, "getuid") or process.uids().real == os.getuid():
                    times.append(process.create_time())
    return min(times, default=None)


def read_name(process: psutil.Process) -> str:
    """Return a process's name in lower case, or an empty one if the system will not say."""
    try:
        return process.name().lower()
    except UNREADABLE:
        return ""


def is_alive(process: psutil.Process) -> bool:
    """Return whether a process is running and is no zombie."""
    try:
        return process.is_running() and (os.name == "nt" or process.status() != psutil.STATUS_ZOMBIE)
    except UNREADABLE:
        return False


PROCESS_CHECK_SECONDS = 30
PROCESS_WAIT_SECONDS = 0.5


class ProcessList:
    """Caches Cursor's start time. It is only a hint: while the process list fails or hangs, its last answer stands."""

    def __init__(self) -> None:
        self._started_at: float | None = None
        self._asked_at = float("-inf")
        self._asking: asyncio.Task[None] | None = None

    async def find_cursor_start(self) -> float | None:
        """Return when Cursor was last started, or None if that is unknown. Wait briefly for a refresh if one is due."""
        is_asking = self._asking is not None and not self._asking.done()
        if not is_asking and time.monotonic() - self._asked_at > PROCESS_CHECK_SECONDS:
            self._asking = asyncio.create_task(asyncio.to_thread(self._read_process_list))
            await asyncio.wait([self._asking], timeout=PROCESS_WAIT_SECONDS)
        return self._started_at

    def _read_process_list(self) -> None:
        try:
            self._started_at = started_at() or self._started_at  # closing Cursor revives no earlier run
        except Exception as error:
            log.debug("The process list cannot be read: %r", error)
        self._asked_at = time.monotonic()
