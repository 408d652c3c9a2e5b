"""Installs the stand-in for Cursor's CLI in a home folder, and tells what it has been asked."""

import json
import shlex
import sys
from pathlib import Path
from typing import Any

import psutil

from bridge.demo.cursor import acp_agent


class ScriptedCli:
    """The stand-in, and its habits.

    Those are `script`, `session_seconds`, `version`, `is_signed_out`, `is_offline`, `call_id` (one id for every
    call), `failures` (how often each method fails), `exits` (its last words as it starts) and `max_exits`.
    `commands` are those that it advertises. `program` is the stand-in's file.
    """

    def __init__(self, home: Path, program: str = acp_agent.__file__, **habits: object) -> None:
        self._home, self.folder = home, home / ".cursor"
        self.command = [sys.executable, "-I", "-S", program]
        self.behave(**habits)

    def install(self) -> None:
        """Where Cursor's installer puts it, which is on no service's PATH."""
        program = self._home / ".local/share/cursor-agent/versions/2026.10.22/cursor-agent"
        link = self._home / ".local/bin/agent"
        for path in (program, link):
            path.parent.mkdir(parents=True, exist_ok=True)
        program.write_text(f'#!/bin/sh\nexec {shlex.join(self.command)} "$@"\n')
        program.chmod(0o700)
        link.symlink_to(program)

    def behave(self, **habits: object) -> None:
        """Set how the agent behaves from its next start."""
        path = self.folder / acp_agent.HABITS
        acp_agent.save(path, acp_agent.load(path) | habits)

    def release(self, name: str) -> None:
        """Let each `!wait NAME` go on."""
        (self.folder / name).touch()

    def list_events(self, key: str) -> list[dict[str, Any]]:
        """Return the lines of the agent's log that have that key."""
        log = self.folder / acp_agent.LOG
        lines = log.read_bytes().split(b"\n")[:-1] if log.exists() else []
        return [event for event in map(json.loads, lines) if key in event]

    def list_requests(self, method: str) -> list[dict[str, Any]]:
        """Return the parameters of each request of that method that the agent has received."""
        return [event["params"] for event in self.list_events("method") if event["method"] == method]

    @property
    def prompts(self) -> list[str]:
        """The text of each prompt that the agent has received."""
        return [params["prompt"][0]["text"] for params in self.list_requests("session/prompt")]

    def list_alive(self) -> list[int]:
        """Return the agent's live processes and their shells."""
        return [event["pid"] for event in self.list_events("pid") if _is_alive(event["pid"])]


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
