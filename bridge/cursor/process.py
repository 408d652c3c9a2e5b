"""When Cursor started. A run that began before then is over, whatever its record says."""

import os
from contextlib import suppress

import psutil

NAMES = ("cursor", "cursor.exe")
UNREADABLE = (psutil.Error, OSError)  # psutil passes on the system errors that it does not know


def started_at() -> float | None:
    """None when no Cursor is seen running, which proves nothing: a package may give it another name."""
    times = []
    for process in psutil.process_iter():
        if read_name(process) in NAMES:
            with suppress(*UNREADABLE):
                if not hasattr(os, "getuid") or process.uids().real == os.getuid():
                    times.append(process.create_time())
    return min(times, default=None)


def read_name(process: psutil.Process) -> str:
    """In lower case, and empty if the system will not say."""
    try:
        return process.name().lower()
    except UNREADABLE:
        return ""


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and (os.name == "nt" or process.status() != psutil.STATUS_ZOMBIE)
    except UNREADABLE:
        return False
