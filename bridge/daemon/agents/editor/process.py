"""Finds when Cursor started. A run that began before then is over, whatever its record says."""

import os
from contextlib import suppress

import psutil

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
