"""Checkpoints: copies of a chat's folder, from which work that an agent overwrites can be got back.

`checkpoint_worker` does the work, in a child process. A read that hangs can then be ended, and closing a file cannot
drop the daemon's own locks on it, as it would if the folder held a database that the daemon has open.
"""

import asyncio
import hashlib
import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from bridge.base.async_processes import WorkerCrash, WorkerProcess
from bridge.base.processes import child_environment, module_command
from bridge.daemon.project import checkpoint_store
from bridge.daemon.workers import Clock
from bridge.errors import BridgeError

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

WORKER_IDLE_SECONDS = 15 * 60  # so that most turns end with the worker that began them
DAY = 24 * 3600
TOO_SLOW = (
    "Copying the folder took over {seconds:g} seconds. Name what is large in `.gitignore`, "
    "or see at the desk whether the system is asking for access to the folder."
)
JOB_TOO_SLOW = "Working on the folder took over {seconds:g} seconds. See at the desk whether its disk answers."
CRASHED = "The program that copies the folder failed ({cause}). Try again."


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """One copy of a folder."""

    commit: str
    left_out: tuple[str, ...]  # relative paths of what is too large or cannot be read; a folder's ends in a slash
    git_dir: Path  # the store that holds the commit
    is_late: bool = False  # the folder had changed since the moment that it should stand for


@dataclass(frozen=True, slots=True)
class CheckpointLimits:
    """How much time and disk space checkpoints may take."""

    max_seconds: float = 30
    max_file_bytes: int = 50 * 2**20  # a larger file is left out
    max_folder_bytes: int = 2**30  # a larger folder is refused
    max_age_seconds: float = 30 * DAY
    max_stored_bytes: int = 5 * 2**30  # of all the stores together
    max_prune_seconds: float = 15
    max_job_seconds: float = 300  # to compare two, or to reverse their difference


DEFAULT_LIMITS = CheckpointLimits()


class Checkpoints:
    """The checkpoints under `root`, where each folder has a git directory of its own. Make one of these per root."""

    def __init__(self, root: Path, limits: CheckpointLimits = DEFAULT_LIMITS, clock: Clock | None = None) -> None:
        self._root, self._limits, self._clock = root, limits, clock or Clock()
        self._locks: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._pruning = asyncio.Lock()
        self._next_prune_at = 0.0
        self._jobs = _JobRunner()

    async def take(self, folder: str | Path, chat_id: str, as_of: float | None = None) -> Checkpoint:
        """Copy the folder's tracked and untracked files, less the ignored. A BridgeError says why it could not.

        Pass the time that it should stand for as `as_of`, unless nothing is working in the folder.
        """
        folder = os.path.abspath(folder)
        git_dir = self._root / _name_store(folder)
        try:
            async with asyncio.timeout(self._limits.max_seconds), self._locks[git_dir]:
                taken = await self._jobs.run(
                    checkpoint_store.take,
                    git_dir=str(git_dir),
                    folder=folder,
                    chat_id=chat_id,
                    now=self._clock.now(),
                    max_file_bytes=self._limits.max_file_bytes,
                    max_folder_bytes=self._limits.max_folder_bytes,
                    as_of=as_of,
                )
        except TimeoutError:
            raise BridgeError(TOO_SLOW.format(seconds=self._limits.max_seconds)) from None
        if self._clock.now() >= self._next_prune_at or taken["stored_bytes"] > self._limits.max_stored_bytes:
            await self.prune()
        return Checkpoint(taken["commit"], tuple(taken["left_out"]), git_dir, taken["is_late"])

    async def run(self, folder: str, job: Callable[Concatenate[str, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a job in a worker that has the folder's store to itself. The store's path is its first argument."""
        git_dir = self._root / _name_store(os.path.abspath(folder))
        try:
            async with asyncio.timeout(self._limits.max_job_seconds), self._locks[git_dir]:
                result: T = await self._jobs.run(job, str(git_dir), *args, **kwargs)
        except TimeoutError:
            raise BridgeError(JOB_TOO_SLOW.format(seconds=self._limits.max_job_seconds)) from None
        return result

    async def prune(self) -> None:
        """Delete checkpoints that are too old, then the oldest while they take too much room. Failures are logged.

        `take` does this once a day, and whenever there is too much. A chat's latest checkpoint stays at least a day.
        """
        if self._pruning.locked():
            return
        self._next_prune_at = self._clock.now() + DAY
        try:
            async with self._pruning, asyncio.timeout(self._limits.max_prune_seconds), AsyncExitStack() as held:
                stores = await asyncio.to_thread(lambda: list(self._root.glob("*.git")))
                idle = [store for store in stores if not self._locks[store].locked()]
                for store in idle:
                    await held.enter_async_context(self._locks[store])
                await self._jobs.run(
                    checkpoint_store.prune,
                    root=str(self._root),
                    git_dirs=[str(store) for store in idle],
                    delete_before=self._clock.now() - self._limits.max_age_seconds,
                    in_use_since=self._clock.now() - DAY,
                    max_stored_bytes=self._limits.max_stored_bytes,
                )
        except (BridgeError, TimeoutError) as error:
            log.warning("Old checkpoints were not all deleted: %s", str(error) or "it took too long.")


def _name_store(folder: str) -> str:
    """Return a name that a person can recognise, and that no other folder has."""
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", os.path.basename(folder)).strip("-")[:40] or "folder"
    return f"{readable}-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]}.git"


class _JobRunner:
    """Runs jobs in worker processes. One is kept for a while, since starting Python is much of a checkpoint's time."""

    def __init__(self) -> None:
        self._idle: WorkerProcess | None = None
        self._retiring: asyncio.Task[None] | None = None

    async def run(self, job: Callable[..., object], *args: object, **kwargs: object) -> Any:
        """Call a function in a worker and return its result. If it fails or is cancelled, end it with its gits."""
        try:
            worker = await self._take_worker()
            try:
                result = await worker.call(job, args, kwargs)
            except BaseException:
                await worker.close()
                raise
        except WorkerCrash as crash:
            raise BridgeError(CRASHED.format(cause=crash.cause)) from None
        if self._idle:
            await worker.close()
        else:
            self._idle, self._retiring = worker, asyncio.create_task(self._retire(worker))
        return result

    async def _take_worker(self) -> WorkerProcess:
        worker, self._idle = self._idle, None
        if self._retiring and worker:
            self._retiring.cancel()
        if worker and worker.is_running:
            return worker
        command = module_command("bridge.daemon.project.checkpoint_worker")
        return await WorkerProcess.start(command, env=child_environment(without=("GIT_",)))

    async def _retire(self, worker: WorkerProcess) -> None:
        """End the idle worker after a while, or when the event loop ends, unless a job has taken it."""
        try:
            await asyncio.sleep(WORKER_IDLE_SECONDS)
        finally:
            if self._idle is worker and self._retiring is asyncio.current_task():
                self._idle = None
                await worker.close()
