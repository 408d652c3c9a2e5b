"""Ends a waiting hook when Cursor ends. One that lived on would take a reply that nobody reads."""

from __future__ import annotations

import _thread
import os
import sys
import time
from collections.abc import Callable

LOOK_SECONDS = 0.25
SHELLS = ("sh", "bash", "zsh", "dash", "fish", "cmd", "powershell", "pwsh")
LAUNCHERS = ("python", "cursor-bridge")  # on Windows, each of these starts the next as a process of its own


def leave_with_cursor() -> None:
    """All is imported before the thread starts: one that is importing when the hook exits makes that hang."""
    # Only on Linux can `poll` tell a reader that has gone from a stream that is half closed.
    wait = _watch_output() if sys.platform == "linux" else _watch_starters()

    def leave() -> None:
        wait()
        os._exit(0)

    _thread.start_new_thread(leave, ())


def _watch_output() -> Callable[[], object]:
    import select

    output = select.poll()
    output.register(1, 0)  # an error and a hang-up are reported unasked
    return output.poll


def _watch_starters() -> Callable[[], object]:
    """The shell between Cursor and the hook outlives Cursor too, so every process up to Cursor's own is watched."""
    import psutil

    from bridge.cursor.process import is_alive, read_name

    starters, name = [], SHELLS[0]
    for parent in psutil.Process().parents():
        if parent.pid == 1:  # which adopts orphans
            break
        starters.append(parent)
        name = read_name(parent).removesuffix(".exe")
        if name and name not in SHELLS and not name.startswith(LAUNCHERS):
            break
    has_cursor = name not in SHELLS

    def wait() -> None:
        while has_cursor and all(map(is_alive, starters)):
            time.sleep(LOOK_SECONDS)

    return wait
