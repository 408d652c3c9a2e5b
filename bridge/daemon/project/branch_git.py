"""Runs git and gh as the user would, with their identity, hooks and filters, but with nobody there to answer a prompt.

Output goes to files and not to pipes. So if the daemon dies, git finishes its step instead of dying halfway through.
"""

import asyncio
import os
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

import psutil

from bridge.base.async_processes import spawn
from bridge.base.waiting import wait_at_most
from bridge.daemon.login_shell import user_environment
from bridge.daemon.mirror.posts import shown
from bridge.daemon.project.git_errors import NO_GIT, GitError, find_git_cause
from bridge.daemon.project.run_process import MAX_OUTPUT_BYTES, UNATTENDED
from bridge.daemon.project.working_tree import GIT_FAILED
from bridge.errors import BridgeError

LOOK_TIMEOUT_SECONDS = 60
STEP_TIMEOUT_SECONDS = 600  # hooks can run a test suite
MAX_LISTING_BYTES = 32 * 2**20
GRACE_SECONDS = 2  # in which git removes its lock files
POLL_SECONDS = 0.2

_MARK_VARIABLE = "BRIDGE_SHIP_STEP"
_NO_PROMPTS = {"GCM_INTERACTIVE": "never", "SSH_ASKPASS_REQUIRE": "never", "GH_PROMPT_DISABLED": "1"}
_UNWANTED_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GH_FORCE_TTY", "CLICOLOR_FORCE")


class ToolFailure(BridgeError):
    """git or gh has failed. The message is ours, and `output` is theirs, which has yet to be screened."""

    def __init__(self, message: str, output: str = "", *, agent_can_help: bool = False) -> None:
        super().__init__(message)
        self.output, self.agent_can_help = output, agent_can_help


@dataclass(frozen=True, slots=True)
class ToolResult:
    """How a program ended."""

    code: int
    stdout: str  # decoded as file names are, so that any name can be handed back
    stderr: str

    @property
    def words(self) -> str:
        """All that it said, as valid text."""
        return os.fsencode(f"{self.stdout}{self.stderr}").decode(errors="replace")


async def run_tool(
    command: Sequence[str], timeout: float, stdin: bytes = b"", cwd: str | None = None, mark: str = ""
) -> ToolResult:
    """Run a program to its end. One that floods or outlasts `timeout` is ended. Cancelling leaves it to finish.

    `mark` is for a `gh pr create`, whose command line has no room for one.
    """
    environment = {name: value for name, value in user_environment().items() if name not in _UNWANTED_VARIABLES}
    environment = {"GIT_ASKPASS": "", **environment, **UNATTENDED, **_NO_PROMPTS, _MARK_VARIABLE: mark}
    with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        source.write(stdin)
        source.seek(0)
        process = await spawn(command, env=environment, cwd=cwd, stdin=source, stdout=out, stderr=err)
        deadline, why = time.monotonic() + timeout, ""
        while process.returncode is None and not why:
            await wait_at_most(POLL_SECONDS, process.wait())
            if _measure(out) > MAX_LISTING_BYTES or _measure(err) > MAX_OUTPUT_BYTES:
                why = "it printed too much"
            elif process.returncode is None and time.monotonic() > deadline:
                why = f"it had not finished after {timeout:g} seconds. It may have been waiting for a password"
        if why:
            if process.returncode is None:
                await asyncio.to_thread(_end_with_children, process.pid)
            # Without its last line, which can end in half a secret.
            said = _read(err, MAX_OUTPUT_BYTES).rpartition("\n")[0]
            return ToolResult(-1, "", f"{said}\nThe bridge stopped {command[0]}, since {why}.")
        return ToolResult(await process.wait(), _read(out, MAX_LISTING_BYTES), _read(err, MAX_OUTPUT_BYTES))


def _measure(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def _read(file: IO[bytes], limit: int) -> str:
    file.seek(0)
    return os.fsdecode(file.read(limit))


def _end_with_children(pid: int) -> None:
    """Terminate a process and its descendants, and kill those that outlast the grace period."""
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        family = [parent, *parent.children(recursive=True)]
        for process in family:
            with suppress(psutil.Error):
                process.terminate()
        deadline = time.monotonic() + GRACE_SECONDS
        while parent.is_running() and time.monotonic() < deadline:  # not `wait`, which would reap the loop's child
            time.sleep(POLL_SECONDS / 4)
        for process in family:
            with suppress(psutil.Error):
                process.kill()


@dataclass(frozen=True, slots=True)
class UserGit:
    """git in one folder."""

    folder: str
    mark: str = ""  # goes on each command line, so that a later daemon can tell that a step is still under way

    async def run(self, *arguments: str, stdin: bytes = b"", timeout: float | None = None) -> ToolResult:
        """Run a command that may change the repository, and return how it ended."""
        marking = ("-c", _spell_mark(self.mark)) if self.mark else ()
        command = ["git", *marking, "-C", self.folder, *arguments]
        try:
            return await run_tool(command, timeout or STEP_TIMEOUT_SECONDS, stdin)
        except FileNotFoundError:
            raise BridgeError(NO_GIT) from None

    async def read(self, *arguments: str) -> str:
        """Return the output of a command that only looks, less its last newline. Raise a GitError if it fails."""
        options = ("--no-optional-locks", "-c", "core.fsmonitor=false", "-c", "log.showSignature=false")
        result = await self.run(*options, *arguments, timeout=LOOK_TIMEOUT_SECONDS)
        if result.code:
            cause = find_git_cause(os.fsencode(result.stderr))
            raise GitError(GIT_FAILED.format(cause=shown(cause, 300)))
        return result.stdout.removesuffix("\n")

    async def find(self, *arguments: str) -> str:
        """Return the output of a command that looks something up, or "" if it fails."""
        try:
            return await self.read(*arguments)
        except GitError:
            return ""

    async def count(self, *revisions: str) -> int:
        """Count the commits in a range."""
        return int(await self.read("rev-list", "--count", *revisions, "--"))


def _spell_mark(mark: str) -> str:
    return f"cursorbridge.step={mark}"


def list_marked_gits(mark: str) -> list[int]:
    """Return the ids of the live gits, and of any `gh pr create`, that were started with that mark. It blocks."""
    pids = []
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or ()
        with suppress(psutil.Error):
            # The variable alone would also match a server that gh has left behind, such as a credential cache.
            if _spell_mark(mark) in words or ("create" in words and process.environ().get(_MARK_VARIABLE) == mark):
                pids.append(process.pid)
    return pids


async def wait_for_marked_gits(mark: str) -> None:
    """Wait for the gits that an earlier daemon has left running, and end those that outlast a step's timeout."""
    deadline = time.monotonic() + STEP_TIMEOUT_SECONDS
    while pids := await asyncio.to_thread(list_marked_gits, mark):
        if time.monotonic() > deadline:
            for pid in pids:
                await asyncio.to_thread(_end_with_children, pid)
            return
        await asyncio.sleep(5 * POLL_SECONDS)
