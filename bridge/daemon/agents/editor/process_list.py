"""When Cursor was started, which shows a "running" flag to be left over from before."""

import asyncio
import logging
import time

from bridge.daemon.agents.editor import process

log = logging.getLogger(__name__)

PROCESS_CHECK_SECONDS = 30
PROCESS_WAIT_SECONDS = 0.5


class ProcessList:
    """Caches Cursor's start time. It is only a hint: while the process list fails or hangs, its last answer stands."""

    def __init__(self) -> None:
        self._started_at: float | None = None
        self._asked_at = float("-inf")
        self._asking: asyncio.Task[None] | None = None

    async def find_cursor_start(self) -> float | None:
        """Return when Cursor was started, or None if that is unknown. Wait briefly for a refresh if one is due."""
        is_asking = self._asking is not None and not self._asking.done()
        if not is_asking and time.monotonic() - self._asked_at > PROCESS_CHECK_SECONDS:
            self._asking = asyncio.create_task(asyncio.to_thread(self._read_process_list))
            await asyncio.wait([self._asking], timeout=PROCESS_WAIT_SECONDS)
        return self._started_at

    def _read_process_list(self) -> None:
        try:
            self._started_at = process.started_at()
        except Exception as error:
            log.debug("The process list cannot be read: %r", error)
        self._asked_at = time.monotonic()
