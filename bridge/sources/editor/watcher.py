"""Wakes the poller when Cursor's files change. It is only a hint, so the daemon carries on without it."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

import watchfiles

from bridge.editor.disk import EditorDisk

log = logging.getLogger(__name__)

# watchfiles looks for events this often, even when there are none, and reports one a step after it sees it.
# So a shorter step costs idle CPU, and a longer one latency: benchmarks/daemon.py has a limit for each.
STEP_MS = 45
REVIEW_SECONDS = 3  # between looks at which folders are worth watching
QUIET_REVIEW_SECONDS = 15
RETRY_SECONDS = 300
# The event comes with the write to the WAL, and the commit is visible only after it.
SECOND_LOOK_SECONDS = 0.05


def _is_database(_: watchfiles.Change, path: str) -> bool:
    return path.endswith((".vscdb", ".vscdb-wal"))  # our own reads touch the -shm file


class Watcher:
    def __init__(self, disk: EditorDisk, wake: Callable[[], None]) -> None:
        self._disk, self._wake = disk, wake

    async def run(self) -> None:
        while True:
            try:
                await self._watch(await self._disk.watch_dirs())
            except FileNotFoundError:
                await asyncio.sleep(REVIEW_SECONDS)
            except (OSError, RuntimeError) as error:
                log.warning("File watching is unavailable (%s), so changes show up to a poll later.", error)
                await asyncio.sleep(RETRY_SECONDS)

    async def _watch(self, folders: list[Path]) -> None:
        """Until the folders worth watching are others."""
        if not folders:
            await asyncio.sleep(REVIEW_SECONDS)
            return
        loop = asyncio.get_running_loop()
        reviewed_at, second_look = loop.time(), None
        async for changes in watchfiles.awatch(
            *folders,
            watch_filter=_is_database,
            recursive=False,
            debounce=STEP_MS,
            step=STEP_MS,
            rust_timeout=QUIET_REVIEW_SECONDS * 1000,
            yield_on_timeout=True,
        ):
            if changes:
                self._wake()
                if second_look:
                    second_look.cancel()
                second_look = loop.call_later(SECOND_LOOK_SECONDS, self._wake)
            if loop.time() - reviewed_at >= REVIEW_SECONDS:
                reviewed_at = loop.time()
                if set(await self._disk.watch_dirs()) != set(folders):
                    return
