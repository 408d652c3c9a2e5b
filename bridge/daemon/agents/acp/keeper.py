"""Ends an agent and all that it started: python -m bridge.daemon.agents.acp.keeper MARK.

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
MAX_KILL_ROUNDS = 10  # a process can start another while it is being ended


def list_agent_processes(mark: str, agent_pid: int | None) -> set[psutil.Process]:
    """Return the live processes that carry the mark or are in the agent's session, and their children."""
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            is_in_session = sys.platform != "win32" and os.getsid(process.pid) == agent_pid
            if process.status() == psutil.STATUS_ZOMBIE:
                continue
            if is_in_session or process.environ().get(MARK_VARIABLE) == mark:
                found |= {process, *process.children(recursive=True)}
    return found


def end_agent_processes(mark: str, agent_pid: int | None) -> None:
    """Terminate the agent's processes, and kill those that outlast the grace period."""
    for _ in range(MAX_KILL_ROUNDS):
        if not (marked := list_agent_processes(mark, agent_pid)):
            return
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for process in marked:
                with suppress(psutil.Error):
                    end(process)
            marked = set(psutil.wait_procs(marked, GRACE_SECONDS)[1])


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    agent_pid = sys.stdin.read().strip()
    end_agent_processes(sys.argv[1], int(agent_pid) if agent_pid else None)
