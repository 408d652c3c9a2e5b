"""Checks for folders that the bridge may not read, such as those that macOS guards until the user allows access."""

import asyncio
import os
import subprocess
import sys
import time
from pathlib import Path

from bridge.errors import BridgeError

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
        name: subprocess.Popen([LS, f"{Path.home() / name}/"], stdin=nowhere, stdout=nowhere, stderr=nowhere)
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
