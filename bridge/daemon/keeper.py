"""The keeper process, which ends agents and commands with all that they started.

One serves all the agents of a daemon, and each command of `/run` has its own.

It reads lines of `keep MARK PID` and `end MARK PID`, and answers the second with the mark once that is done. When its
input closes, which happens however the daemon dies, it ends all that it still keeps.

An agent's shells leave its process group and outlive it, so they are known by a mark in the environment that they
inherit, or by the agent's session. PID is the agent's, or 0 until that is known.
"""

import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Literal

import psutil

MARK_VARIABLE = "BRIDGE_AGENT_MARK"
GRACE_SECONDS = 2
MAX_KILL_ROUNDS = 10  # a process can start another while it is being ended


def encode_order(verb: Literal["keep", "end"], mark: str, pid: int) -> bytes:
    """Return the line that tells a keeper to keep or to end the processes with this mark."""
    return f"{verb} {mark} {pid}\n".encode()


def list_agent_processes(mark: str, agent_pid: int | None) -> set[psutil.Process]:
    """Return the live processes that carry the mark or are in the agent's session, and their children."""
    found = set()
    for pid in psutil.pids():  # not `process_iter`, whose cache all threads would share
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            is_in_session = sys.platform != "win32" and os.getsid(process.pid) == agent_pid
            if process.status() == psutil.STATUS_ZOMBIE:
                continue
            if is_in_session or process.environ().get(MARK_VARIABLE) == mark:
                found |= {process, *process.children(recursive=True)}
    return found


def end_agent_processes(mark: str, agent_pid: int | None) -> None:
    """Terminate the agent's processes, parents first, and kill those that outlast the grace period."""
    for _ in range(MAX_KILL_ROUNDS):
        if not (marked := list_agent_processes(mark, agent_pid)):
            return
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for process in sorted(marked, key=_count_ancestors):  # or a shell would go on to its next command
                with suppress(psutil.Error):
                    end(process)
            marked = set(psutil.wait_procs(marked, GRACE_SECONDS)[1])


def _count_ancestors(process: psutil.Process) -> int:
    try:
        return len(process.parents())
    except psutil.Error:
        return 0


def _end_and_answer(mark: str, agent_pid: int) -> None:
    end_agent_processes(mark, agent_pid or None)
    with suppress(OSError):  # the daemon has gone
        os.write(sys.stdout.fileno(), f"{mark}\n".encode())


def _serve() -> None:
    """Obey the daemon until it has gone. Each agent is ended in a thread, so that a stubborn one delays no other."""
    kept: dict[str, int] = {}
    try:
        for line in sys.stdin:
            verb, mark, agent_pid = line.split()
            kept[mark] = int(agent_pid)
            if verb == "end":
                threading.Thread(target=_end_and_answer, args=(mark, kept.pop(mark))).start()
    finally:
        for agent in kept.items():
            threading.Thread(target=_end_and_answer, args=agent).start()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _serve()
