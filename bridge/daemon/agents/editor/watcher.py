"""Wakes the poller when Cursor's files change. It is only a hint, so the daemon carries on without it.

While a turn runs it goes by the files' sizes and times, since macOS sends no event for a write to an open file. It
never opens them, because closing one would drop SQLite's locks. File events report the first write after a pause.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from pathlib import Path

import watchfiles

from bridge.cursor.database import database_stamp
from bridge.daemon.agents.editor.disk import EditorDisk

log = logging.getLogger(__name__)

STAMP_CHECK_SECONDS = 0.02  # between looks at the stamp; a line waits for half of this on average
EXPECT_WRITES_SECONDS = 3  # for which those go on after `expect_writes`
STEP_MS = 500  # watchfiles wakes this often even with no event, so a shorter step costs idle CPU
REVIEW_SECONDS = 3  # between looks at which folders are worth watching
QUIET_REVIEW_SECONDS = 15
WATCH_RETRY_SECONDS = 300


def _is_database(_: watchfiles.Change, path: str) -> bool:
    return path.endswith((".vscdb", ".vscdb-wal"))  # our own reads touch the -shm file


class Watcher:
    """Calls `wake` for each change to Cursor's databases that it notices. `interval` is the poll's."""

    def __init__(self, disk: EditorDisk, wake: Callable[[], None], interval: float) -> None:
        self._disk, self._wake, self._interval = disk, wake, interval
        self._expects_writes = asyncio.Event()
        self._expects_until = 0.0

    def expect_writes(self) -> None:
        """Check the database's size and time often for a few seconds.

        Call it again at each poll while writes are due.
        """
        self._expects_until = time.monotonic() + self._interval + EXPECT_WRITES_SECONDS
        self._expects_writes.set()

    async def run(self) -> None:
        """Watch until cancelled."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._follow_stamps())
            group.create_task(self._follow_events())

    async def _follow_stamps(self) -> None:
        while await self._expects_writes.wait():
            path, seen, had_changed = str(self._disk.global_db()), None, False
            while time.monotonic() < self._expects_until:
                stamp = database_stamp(path)
                if stamp != seen or had_changed:  # twice, since a commit is visible only after its write
                    self._wake()
                seen, had_changed = stamp, stamp != seen
                await asyncio.sleep(STAMP_CHECK_SECONDS)
            self._expects_writes.clear()

    async def _follow_events(self) -> None:
        while True:
            try:
                await self._watch(await self._disk.watch_dirs())
            except FileNotFoundError:
                await asyncio.sleep(REVIEW_SECONDS)
            except (OSError, RuntimeError) as error:
                log.warning("File watching is unavailable (%s), so a new turn shows up to a poll later.", error)
                await asyncio.sleep(WATCH_RETRY_SECONDS)

    async def _watch(self, folders: list[Path]) -> None:
        """Follow file events in these folders, until the folders worth watching are others."""
        if not folders:
            await asyncio.sleep(REVIEW_SECONDS)
            return
        reviewed_at = time.monotonic()
        async for changes in watchfiles.awatch(
            *folders,
            watch_filter=_is_database,
            recursive=False,
            debounce=STEP_MS,
            step=STEP_MS,
            rust_timeout=QUIET_REVIEW_SECONDS * 1000,
            yield_on_timeout=True,
        ):
            if changes and not self._expects_writes.is_set():
                self._wake()
            if time.monotonic() - reviewed_at >= REVIEW_SECONDS:
                reviewed_at = time.monotonic()
                if set(await self._disk.watch_dirs()) != set(folders):
                    return
