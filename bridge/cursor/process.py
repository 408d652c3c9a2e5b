"""When Cursor started. A run that began before then is over, whatever its record says."""

import os

import psutil

NAMES = ("cursor", "cursor.exe")


def started_at() -> float | None:
    """None when no Cursor is seen running, which proves nothing: a package may give it another name."""
    times = []
    for process in psutil.process_iter(["name"]):
        if (process.info["name"] or "").lower() in NAMES:
            try:
                if not hasattr(os, "getuid") or process.uids().real == os.getuid():
                    times.append(process.create_time())
            except psutil.Error:
                continue
    return min(times, default=None)
