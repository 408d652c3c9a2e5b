"""Ends an agent and all that it started: python -m bridge.headless.keeper MARK.

It waits for its input to close, which happens however the daemon dies. An agent's shells leave its process group and
outlive it, so they are known by a mark in the environment that they inherit.
"""

import os
import signal
import sys
from contextlib import suppress

import psutil

MARK_VARIABLE = "BRIDGE_AGENT_MARK"
GRACE_SECONDS = 2
MOST_ROUNDS = 10  # a process can start another while it is being ended


def list_marked(mark: str) -> set[psutil.Process]:
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(MARK_VARIABLE) == mark:
                found |= {process, *process.children(recursive=True)}
    return found


def end_marked(mark: str) -> None:
    for _ in range(MOST_ROUNDS):
        if not (marked := list_marked(mark)):
            return
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for process in marked:
                with suppress(psutil.Error):
                    end(process)
            marked = set(psutil.wait_procs(marked, GRACE_SECONDS)[1])


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.read(0, 1)
    end_marked(sys.argv[1])
