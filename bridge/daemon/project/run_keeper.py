"""Ends a command of `/run` and all that it started, once its input closes, which happens however the daemon dies.

Its argument is the mark in the command's environment, and its input is the shell's process id.
"""

import signal
import sys

from bridge.daemon.agents.acp.keeper import end_agent_processes

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    shell_pid = sys.stdin.read().strip()
    end_agent_processes(sys.argv[1], int(shell_pid) if shell_pid else None)
