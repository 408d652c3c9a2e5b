"""Ends an agent and all that it started: python -m bridge.headless.keeper MARK.

It waits for its input to close, which happens however the daemon dies. An agent's shells leave its process group and
outlive it, so they are known by a mark in the environment that they inherit, or by the session of the agent, whose
process id is all that is written to that input.
"""

import os
import signal
import sys
from contextlib import suppress

import psutil

MARK_VARIABLE = "BRIDGE_AGENT_MARK"
GRACE_SECONDS = 2
MOST_ROUNDS = 10  # a process can start another while it is being ended


def list_marked(mark: str, agent: int | None) -> set[psutil.Process]:
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            is_in_session = sys.platform != "win32" and os.getsid(process.pid) == agent
            if process.status() == psutil.STATUS_ZOMBIE:
                continue
            if is_in_session or process.environ().get(MARK_VARIABLE) == mark:
                found |= {process, *process.children(recursive=True)}
    return found


def end_marked(mark: str, agent: int | None) -> None:
    for _ in range(MOST_ROUNDS):
        if not (marked := list_marked(mark, agent)):
            return
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for process in marked:
                with suppress(psutil.Error):
                    end(process)
            marked = set(psutil.wait_procs(marked, GRACE_SECONDS)[1])


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    told = sys.stdin.read().strip()
    end_marked(sys.argv[1], int(told) if told else None)
