"""One pass a second, never two at once, and sooner when woken. With no wake-up the result is the same, only later."""

import asyncio
import contextlib
import gc
import logging
import time
from collections.abc import Awaitable, Callable

from bridge.daemon.ticks import find_next_tick

log = logging.getLogger(__name__)


class Poller:
    """Paces the passes over Cursor's databases, and outlives one that fails."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._woken = asyncio.Event()
        self._busy_since: float | None = None
        self.failure: str | None = None
        self.passes = 0

    def busy_seconds(self) -> float:
        """Return how long the present pass has lasted, or 0 between passes."""
        return time.monotonic() - self._busy_since if self._busy_since else 0

    def wake(self) -> None:
        """Start a pass now, or as soon as the present one ends."""
        self._woken.set()

    async def run(self, poll: Callable[[bool], Awaitable[None]]) -> None:
        """Call `poll` for each pass until cancelled.

        Its argument is True for a timed pass, and False for a woken one.
        """
        due = time.monotonic()
        while True:
            self._woken.clear()
            is_timed = time.monotonic() >= due
            failure = await self._attempt(poll(is_timed))
            if is_timed:
                due = find_next_tick(self._interval)  # from the end, so that slow passes never pile up
            if failure or is_timed:
                self.failure = failure
            await self._sleep(max(due - time.monotonic(), 0))

    async def _sleep(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._woken.wait()

    async def _attempt(self, work: Awaitable[None]) -> str | None:
        """Run one pass, and return its error as text, or None."""
        self._busy_since = time.monotonic()
        try:
            await work
        except Exception as error:
            if self.failure != repr(error):
                log.exception("A poll failed")
            return repr(error)
        finally:
            self._busy_since = None
        if not self.passes:
            # The modules and every chat's head are here to stay. Walking them would block the loop for 0.1 s or more.
            gc.freeze()
        self.passes += 1
        return None
