"""Backs up the user's chats once a day, if `history.backup` is set."""

import asyncio
import contextlib
import logging
import time
from asyncio.subprocess import DEVNULL
from collections.abc import Callable
from pathlib import Path

from bridge.base.async_processes import spawn
from bridge.base.processes import module_command
from bridge.daemon.settings import Settings
from bridge.daemon.status.report import Problem, Problems

log = logging.getLogger(__name__)

BACKUP_SECONDS = 24 * 3600
RETRY_SECONDS = 3600
_TICK_SECONDS = 60  # also the wait before the first, which leaves a login in peace


class DailyBackup:
    """Runs `cursor-bridge backup` as a child, which keeps its memory and CPU time out of the daemon.

    The first is soon after the daemon starts, so a machine that is switched off each night gets one a day too.
    """

    def __init__(self, settings: Settings, problems: Problems, now: Callable[[], float] = time.time) -> None:
        self._settings, self._problems, self._now = settings, problems, now
        self._due_at = 0.0  # by the wall clock, which goes on while the machine sleeps

    async def run(self) -> None:
        """Back up whenever one is due, until cancelled. Return at once if backups are off."""
        while self._settings.history.backup:
            await asyncio.sleep(_TICK_SECONDS)
            await self.back_up_if_due()

    async def back_up_if_due(self) -> None:
        """Run a backup if it is switched on and due. A failure stands as a problem until one succeeds."""
        if not self._settings.history.backup or self._now() < self._due_at:
            return
        failure = await _run_backup(self._settings.cursor.data_path)
        self._due_at = self._now() + (RETRY_SECONDS if failure else BACKUP_SECONDS)
        if not failure:
            self._problems.clear("backup")
        elif self._problems.set("backup", Problem(f"The daily backup of your chats failed. {failure}")):
            log.warning("The daily backup failed. %s", failure)


async def _run_backup(data_path: Path | None) -> str | None:
    """Run the command, and return why it failed, or None if it did not."""
    options = [f"--data-path={data_path}"] if data_path else []
    try:
        process = await spawn(module_command("bridge", "backup", *options), stdin=DEVNULL, stdout=DEVNULL)
    except OSError as error:
        return f"It could not be started ({error}). Run `cursor-bridge service restart`."
    try:
        _, errors = await process.communicate()
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()  # which costs only the chat that it was copying
            await process.wait()
    if not process.returncode:
        return None
    last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
    if last_line.startswith("error: "):
        return last_line.removeprefix("error: ")
    return f"It ended with code {process.returncode}. Run `cursor-bridge backup` to see why."
