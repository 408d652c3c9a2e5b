"""An agent's process, which sends and receives one JSON-RPC message a line. Any other output is skipped."""

import asyncio
import contextlib
import os
import re
import secrets
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Self

import msgspec

from bridge.cursor.decoding import ANYTHING, decode
from bridge.daemon.agents.acp.keeper import MARK_VARIABLE
from bridge.daemon.folders import require_readable
from bridge.daemon.mirror.posts import shown

MAX_LINE_BYTES = 16 * 2**20
MAX_STDERR_BYTES = 4000
FINAL_OUTPUT_SECONDS = 0.2  # for the output of an agent that has exited while a child of its holds the pipes open
EXIT_CHECK_SECONDS = 0.5
KILLED_STATUS = -9  # SIGKILL

HUGE_LINE = f"The agent sent a message of over {MAX_LINE_BYTES >> 20} MiB, and was ended. Ask it for less output."
EXITED = "The agent's program ended{status}.{last_words}"
KILLED = "The agent's program was killed, perhaps because that machine ran out of memory."

# JSON holds neither ESC nor BEL unescaped. No branch reads past the next ESC, so the cost is linear.
_TERMINAL_ESCAPE = re.compile(
    rb"""
      \A (?!\s*+\{) [^\x07\x1b]*+ (?:\x07|\x1b\\)   # the rest of a title that held a line break
    | \x1b [\]PX^_] [^\x07\x1b]*+                   # OSC and its kin, whose terminators match below
    | \x1b \[ [0-?]*+ [ -/]*+ [@-~]                 # CSI
    | \x1b [ -/]*+ [0-z|}~]?                        # short ones, such as ESC \\ and ESC ( B
    | \x07
    """,
    re.VERBOSE,
)


def _strip_escapes(output: bytes) -> bytes:
    """Remove the terminal escapes with which an agent, or a plugin of its, sets a title or a colour."""
    if b"\x1b" not in output and b"\x07" not in output:
        return output
    return _TERMINAL_ESCAPE.sub(b"", output)


def _keeper_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the agent's environment with our own Python's variables, since the user's may be for another Python."""
    others = {name: value for name, value in environment.items() if not name.startswith("PYTHON")}
    return others | {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}


async def _spawn(command: Sequence[str], **options: Any) -> asyncio.subprocess.Process:
    # A session of its own, so that Ctrl+C is for the daemon, which then ends it.
    flags = getattr(subprocess, "CREATE_NO_WINDOW", 0)
    return await asyncio.create_subprocess_exec(
        *command, stdin=subprocess.PIPE, start_new_session=True, creationflags=flags, **options
    )


class AgentProcess:
    """A running agent, with the keeper process that ends it and its children even if the daemon is killed."""

    def __init__(self, agent: asyncio.subprocess.Process, keeper: asyncio.subprocess.Process) -> None:
        self._agent, self._keeper = agent, keeper
        self._stderr, self._fault = b"", ""
        self._is_closing = False
        self._draining = asyncio.create_task(self._drain_stderr())
        self._watching = asyncio.create_task(self._watch_for_exit())
        self.is_replaying = False  # what it sends now is history, of which a huge line can be skipped

    @classmethod
    async def start(cls, command: Sequence[str], folder: str, environment: Mapping[str, str]) -> Self:
        """Start an agent in `folder`, and its keeper."""
        await require_readable(folder)  # the event loop waits while a new process enters it
        mark, nowhere, pipe = secrets.token_hex(16), subprocess.DEVNULL, subprocess.PIPE
        keeper_command = sys.executable, "-P", "-m", "bridge.daemon.agents.acp.keeper", mark
        keeper = await _spawn(keeper_command, env=_keeper_environment(environment), stdout=nowhere, stderr=nowhere)
        # The program's own folder, where a script's interpreter usually is too.
        path = os.pathsep.join([*os.get_exec_path(environment), os.path.dirname(command[0])])
        marked = {**environment, "PATH": path, MARK_VARIABLE: mark}
        try:
            agent = await _spawn(command, cwd=folder, env=marked, stdout=pipe, stderr=pipe, limit=MAX_LINE_BYTES)
        except BaseException:
            await keeper.communicate(b"\n")
            raise
        assert keeper.stdin
        keeper.stdin.write(str(agent.pid).encode())
        return cls(agent, keeper)

    def send(self, message: dict[str, Any]) -> bool:
        """Write a message, and return False if the agent has gone. It does not wait, since a hung agent never reads."""
        assert self._agent.stdin
        if self._agent.stdin.is_closing():
            return False
        self._agent.stdin.write(msgspec.json.encode(message) + b"\n")
        return True

    async def receive(self) -> dict[str, Any] | None:
        """Return the agent's next message, or None once its output has ended or it has sent too long a line."""
        assert self._agent.stdout
        while True:
            try:
                line = await self._agent.stdout.readline()
            except ValueError:
                if self.is_replaying:
                    continue
                self._fault = HUGE_LINE
                return None
            await asyncio.sleep(0)  # a full buffer is read without a pause, which would starve every other chat
            if not line:
                return None
            message = decode(_strip_escapes(line), ANYTHING)
            if isinstance(message, dict) and message.get("jsonrpc") == "2.0":
                return message

    async def close(self) -> None:
        """End the agent and all its children, and wait until they are gone."""
        self._is_closing = True
        assert self._keeper.stdin
        self._keeper.stdin.close()
        await self._keeper.wait()
        with contextlib.suppress(ProcessLookupError):
            self._agent.kill()  # in case someone had ended the keeper
        self._watching.cancel()
        self._draining.cancel()
        self._agent._transport.close()  # type: ignore[attr-defined]  # asyncio has no public way to close the pipes

    async def explain_end(self) -> str:
        """Return a sentence that says why the agent's output has ended."""
        await asyncio.wait([self._watching, self._draining], timeout=FINAL_OUTPUT_SECONDS + EXIT_CHECK_SECONDS)
        code = self._agent.returncode
        if code == KILLED_STATUS and not (self._fault or self._is_closing):
            return KILLED
        lines = _strip_escapes(self._stderr).decode(errors="replace").strip().splitlines()
        last_words = f" Its last words: {shown(lines[-1], 200)}" if lines else ""
        status = f" with status {code}" if code else ""
        return self._fault or EXITED.format(status=status, last_words=last_words)

    async def _drain_stderr(self) -> None:
        assert self._agent.stderr
        while chunk := await self._agent.stderr.read(2**16):
            self._stderr = (self._stderr + chunk)[-MAX_STDERR_BYTES:]
            await asyncio.sleep(0)

    async def _watch_for_exit(self) -> None:
        """Once the agent has exited, have its children ended, so that its output ends too."""
        assert self._keeper.stdin
        while self._agent.returncode is None:
            with contextlib.suppress(TimeoutError):  # `wait` also waits for the pipes
                await asyncio.wait_for(self._agent.wait(), EXIT_CHECK_SECONDS)
        self._keeper.stdin.close()
