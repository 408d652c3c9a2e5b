"""Child processes for the event loop: any program, and workers, which are modules of ours that answer calls."""

import asyncio
import pickle
from asyncio.subprocess import PIPE, Process
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import psutil

from bridge.base.processes import LENGTH_BYTES, NO_WINDOW, child_environment, encode_message
from bridge.base.waiting import cancel_until_done, wait_at_most
from bridge.errors import BridgeError

MAX_STDERR_BYTES = 4000
EXIT_TIMEOUT = 1.0  # a read from a lost network drive can outlast a kill


async def spawn(command: Sequence[str], *, env: Mapping[str, str] | None = None, **options: Any) -> Process:
    """Start a program under the rule of `child_environment`. By default all three of its streams are pipes.

    It leads a session and a process group of its own, so it has no terminal, and Ctrl+C reaches only the daemon.
    """
    options = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, **options}
    starting = asyncio.create_task(
        asyncio.create_subprocess_exec(
            *command, env=child_environment(env), start_new_session=True, creationflags=NO_WINDOW, **options
        )
    )
    try:
        await asyncio.wait([starting])
    except asyncio.CancelledError:
        await _abandon_start(starting)
        raise
    return starting.result()


async def _abandon_start(starting: asyncio.Task[Process]) -> None:
    """Cancel a process's start, and kill the process if it has started after all.

    It may take a second cancel: once a closing loop has cancelled every task, asyncio waits for ever for the pipes.
    """
    await cancel_until_done(starting, EXIT_TIMEOUT)
    if not (starting.cancelled() or starting.exception()):
        kill_with_children(starting.result().pid)


def kill_with_children(pid: int) -> None:
    """Kill a process and all its descendants."""
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        parent.suspend()  # so that it starts no more of them
        for process in [*parent.children(recursive=True), parent]:
            with suppress(psutil.Error):
                process.kill()


class WorkerCrash(Exception):
    """A worker did not start, or ended without an answer. The message is the end of its standard error."""

    @property
    def cause(self) -> str:
        """The message's last line, which is short enough to show to the user."""
        return str(self).rpartition("\n")[2][:300]


class WorkerProcess:
    """A child process that runs `serve_calls`, and answers one call at a time."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._is_in_call = False
        self._stderr = b""
        self._draining = asyncio.create_task(self._drain_stderr())

    @classmethod
    async def start(cls, command: Sequence[str], **options: Any) -> Self:
        """Start a worker, with the options of `spawn`. Raises WorkerCrash."""
        try:
            return cls(await spawn(command, **options))
        except OSError as error:
            raise WorkerCrash(error.strerror) from None

    @property
    def is_running(self) -> bool:
        """Whether the process has yet to end."""
        return self._process.returncode is None

    async def call(self, *arguments: object) -> Any:
        """Return the worker's answer, or raise its BridgeError or a WorkerCrash. A cancelled call is its last."""
        assert self._process.stdin and self._process.stdout
        if self._is_in_call:  # a late answer would be taken for this one
            raise WorkerCrash("an earlier call was not answered")
        self._is_in_call = True
        self._process.stdin.write(encode_message(arguments))
        try:
            length = await self._process.stdout.readexactly(LENGTH_BYTES)
            answer = pickle.loads(await self._process.stdout.readexactly(int.from_bytes(length)))
        except (asyncio.IncompleteReadError, OSError):
            await self.close(EXIT_TIMEOUT)
            await asyncio.wait([self._draining], timeout=EXIT_TIMEOUT)
            stderr = self._stderr.decode(errors="replace").strip()
            raise WorkerCrash(stderr or f"exit code {self._process.returncode}") from None
        self._is_in_call = False
        if isinstance(answer, BridgeError):
            raise answer
        return answer

    def kill(self) -> None:
        """Kill the worker and what it has started, unless it has ended."""
        if self.is_running:
            kill_with_children(self._process.pid)

    async def close(self, grace_seconds: float = 0) -> None:
        """Close the worker's input, give it `grace_seconds` to exit, and then kill it."""
        assert self._process.stdin
        self._process.stdin.close()
        try:
            await wait_at_most(grace_seconds, self._process.wait())
        finally:
            self.kill()
        await wait_at_most(EXIT_TIMEOUT, self._process.wait())

    async def _drain_stderr(self) -> None:
        while self._process.stderr and (chunk := await self._process.stderr.read(2**16)):
            self._stderr = (self._stderr + chunk)[-MAX_STDERR_BYTES:]


async def call_once(command: Sequence[str], *arguments: object, **options: Any) -> Any:
    """Start a worker, make one call, and end the worker. Cancelling kills it at once, with its children."""
    worker = await WorkerProcess.start(command, **options)
    try:
        answer = await worker.call(*arguments)
        await worker.close(EXIT_TIMEOUT)  # an orderly exit closes its databases
    except BaseException:
        await worker.close()
        raise
    return answer
