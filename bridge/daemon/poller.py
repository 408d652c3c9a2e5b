"""One pass a second, never two at once, and sooner when woken. With no wake-up the result is the same, only later."""

import asyncio
import contextlib
import gc
import logging
import time
from collections.abc import Awaitable, Callable

from bridge.daemon.tracker import Tracker
from bridge.model import Scan

log = logging.getLogger(__name__)


class Poller:
    def __init__(self, tracker: Tracker, interval: float) -> None:
        self._tracker, self._interval = tracker, interval
        self.on_timed_poll: list[Callable[[int], Awaitable[None]]] = []  # told how many there have been
        self._woken = asyncio.Event()
        self.last: Scan | None = None
        self.last_at: float | None = None
        self.failure: str | None = None
        self.passes = 0
        self._busy_since: float | None = None

    def busy_seconds(self) -> float:
        """How long the present pass has lasted."""
        return time.monotonic() - self._busy_since if self._busy_since else 0

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        timed_polls, due = 0, time.monotonic()
        while True:
            self._woken.clear()
            is_timed = time.monotonic() >= due
            failure = await self._attempt(self._pass(is_timed))
            if is_timed:
                timed_polls += 1
                # Also after a pass that failed, since one of these tells the user so.
                for listener in self.on_timed_poll:
                    failure = await self._attempt(listener(timed_polls)) or failure
                due = time.monotonic() + self._interval  # from the end, so that slow passes never pile up
            if failure or is_timed:
                self.failure = failure
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(max(due - time.monotonic(), 0)):
                    await self._woken.wait()

    async def _attempt(self, work: Awaitable[None]) -> str | None:
        self._busy_since = time.monotonic()
        try:
            await work
        except Exception as error:
            if self.failure != repr(error):
                log.exception("A poll failed")
            return repr(error)
        finally:
            self._busy_since = None
        return None

    async def _pass(self, is_timed: bool) -> None:
        scan = await self._tracker.poll(is_timed)
        if scan.health != (self.last.health if self.last else "ok"):
            log.warning("%s", scan.detail or "Cursor's chats can be read again.")
        self.last, self.last_at = Scan(scan.health, scan.detail, not_understood=scan.not_understood), time.time()
        if not self.passes:
            # The modules and every chat's head are here to stay. Walking them would block the loop for 0.1 s or more.
            gc.freeze()
        self.passes += 1
