"""The daemon's clock and its shared one-second tick, and one task per key so that a slow key delays no other."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable

log = logging.getLogger(__name__)


# --- One task per key while it has work, so that a slow or failing key delays no other.

Step = Callable[[str], Awaitable[float | None]]


class Workers:
    """Runs `step(key)`, never twice at once. It returns the seconds until it wants to run again, or None.

    A step that fails, or whose request is cancelled under it, is run again.
    """

    def __init__(self, name: str, step: Step, retry_first: float, retry_max: float) -> None:
        self.name, self._step = name, step
        self._retry_first, self._retry_most = retry_first, retry_max
        self._running: dict[str, tuple[asyncio.Task[None], asyncio.Event]] = {}
        self._stepping_since: dict[str, float] = {}
        self._interrupted: set[str] = set()
        self._is_closed = False
        self.failures: dict[str, str] = {}

    def wake(self, key: str) -> None:
        if key in self._running:
            self._running[key][1].set()
        elif not self._is_closed:
            woken = asyncio.Event()
            self._running[key] = asyncio.create_task(self._run(key, woken), name=f"{self.name} {key}"), woken

    def interrupt(self) -> None:
        """Start the steps that are under way again, since what they wait for will never come."""
        for key in self._stepping_since.keys() - self._interrupted:
            self._interrupted.add(key)
            self._running[key][0].cancel()

    def stuck(self, seconds: float) -> list[str]:
        """The keys whose present step has lasted longer than that."""
        return [key for key, since in self._stepping_since.items() if time.monotonic() - since > seconds]

    async def until_resting(self, key: str) -> None:
        if key in self._running:
            await asyncio.wait([self._running[key][0]])

    async def close(self) -> None:
        self._is_closed = True
        tasks = [task for task, _ in self._running.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(self, key: str, woken: asyncio.Event) -> None:
        pause = self._retry_first
        while True:
            woken.clear()
            try:
                delay = await self._take_step(key)
            except Exception as error:
                message = f"{type(error).__name__}: {error}"
                if self.failures.get(key) != message:
                    log.warning("%s for %s failed, and will be retried: %s", self.name, key, message)
                    log.debug("The failure in full:", exc_info=True)
                self.failures[key] = message
                await asyncio.sleep(pause)
                pause = min(pause * 2, self._retry_most)
                continue
            self.failures.pop(key, None)
            pause = self._retry_first
            if woken.is_set() or delay == 0:
                await asyncio.sleep(0)
            elif delay is None:
                del self._running[key]
                return
            else:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(delay):
                        await woken.wait()

    async def _take_step(self, key: str) -> float | None:
        self._stepping_since[key] = time.monotonic()
        try:
            return await self._step(key)
        except asyncio.CancelledError:
            # aiohttp raises this too, in a request that awaits DNS or a connection when its session is closed.
            task = self._running[key][0]
            if key in self._interrupted:
                task.uncancel()
            if task.cancelling():
                raise
            raise InterruptedError("it was cut off") from None
        finally:
            del self._stepping_since[key]
            self._interrupted.discard(key)


# --- The daemon's time, which tests replace, and the machine's sleep, which shows as a jump in it.

JUMP = 30  # seconds that go by unnoticed before the machine is taken to have slept


class Clock:
    def now(self) -> float:
        """Epoch seconds."""
        return time.time()

    def monotonic(self) -> float:
        """For waits, which must not end because the clock was set."""
        return time.monotonic()


class SleepWatch:
    """Notices that the machine has slept, which no platform tells a daemon in the same way."""

    def __init__(self, clock: Clock, checked_every: float) -> None:
        self._clock, self._longest_gap = clock, checked_every + JUMP
        self._checked_at: float | None = None
        self.on_waking: list[Callable[[], None]] = []

    def check(self) -> None:
        """Call before acting on what was known a moment ago, since that moment may have been hours."""
        before, self._checked_at = self._checked_at, self._clock.now()
        if before is not None and self._checked_at - before > self._longest_gap:
            for listener in self.on_waking:
                listener()


# --- One beat for all that the daemon does each second. Waking a process costs more than most of that work does.


def find_next_tick(interval: float) -> float:
    """The first multiple of `interval` on the monotonic clock that is at least half of it away."""
    return (time.monotonic() / interval + 1.5) // 1 * interval


async def wait_for_tick(interval: float) -> None:
    await asyncio.sleep(find_next_tick(interval) - time.monotonic())
