"""Work and time: one task per key so that a slow key delays no other, the timeouts, the clock and its tick."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

log = logging.getLogger(__name__)


SLEEP_GAP_SECONDS = 30  # that go by unnoticed before the machine is taken to have slept

Step = Callable[[str], Awaitable[float | None]]


class Workers:
    """Runs `step(key)`, never twice at once. It returns the seconds until it wants to run again, or None.

    A step that fails, or whose request is cancelled under it, is run again.
    """

    def __init__(self, name: str, step: Step, retry_first: float, retry_max: float) -> None:
        self.name, self._step = name, step
        self._retry_first, self._retry_max = retry_first, retry_max
        self._running: dict[str, tuple[asyncio.Task[None], asyncio.Event]] = {}
        self._stepping_since: dict[str, float] = {}
        self._interrupted: set[str] = set()
        self._is_closed = False
        self.failures: dict[str, str] = {}

    def wake(self, key: str) -> None:
        """Run the key's step now, or again as soon as its present one ends."""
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
        """Return the keys whose present step has lasted longer than `seconds`."""
        return [key for key, since in self._stepping_since.items() if time.monotonic() - since > seconds]

    async def wait_until_idle(self, key: str) -> None:
        """Wait until the key has no more work."""
        if key in self._running:
            await asyncio.wait([self._running[key][0]])

    async def close(self) -> None:
        """Cancel every step, and start no more."""
        self._is_closed = True
        tasks = [task for task, _ in self._running.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(self, key: str, woken: asyncio.Event) -> None:
        pause = self._retry_first
        while not self._is_closed:  # in case a library has swallowed the cancellation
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
                pause = min(pause * 2, self._retry_max)
                continue
            self.failures.pop(key, None)
            pause = self._retry_first
            if woken.is_set() or delay == 0 or self._is_closed:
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


@dataclass(frozen=True, slots=True)
class Timings:
    """The timeouts, delays and retry intervals of the daemon's rules, in seconds. Tests pass shorter ones."""

    name_wait: float = 10  # for a new chat's name, before its prompt serves as the title
    workspace_wait: float = 65  # where the workspace picks the channel; the chat list lags by up to 60 s
    gap_wait: float = 35  # for a listed bubble's row; Cursor saves on a 30 s timer
    blank_wait: float = 10  # for an empty bubble's text once its turn is over, as some stay empty for good
    debounce: float = 5  # of quiet, before a turn is announced as over
    tool_pause: float = 60  # the same, where new bubbles are the only sign of a run and the last is no prose
    send_grace: float = 10  # a turn looks aborted on disk for up to 8 s after its prompt
    hook_trust: float = 60  # a hook's "running" outranks the disk this long, in case its `stop` is lost
    stall: float = 600
    desk_wait: float = 30  # before a wait pings someone who is at the desk
    idle_away: float = 120
    old_news: float = 3600  # an ending that reaches Discord later than this pings in a summary
    summary_wait: float = 15  # for more of those
    no_progress: float = 60  # before a post or reply that waits with no stated reason is a problem
    typing: float = 30  # a reply that comes this soon after a question was settled may still be an answer to it
    progress_every: float = 2
    explain_after: float = 5  # before a queued reply says why it waits
    receipt_wait: float = 45
    route_retry: float = 3  # before a route that sent nothing is tried again
    agent_start: float = 50  # for a headless agent to start and have a session, which takes Cursor's up to 11 s
    agent_cancel: float = 10  # for it to heed a stop, before its process is ended
    agent_quiet: float = 0.25  # after its answer, for updates that trail it
    agent_trailing: float = 1  # after a turn's end, in which more words still belong to that turn
    agent_settle: float = 8  # of silence that ends work which no prompt began, where nothing else marks its end
    agent_retry: float = 1  # before a start or a load that has failed is tried again
    paste_idle: float = 3  # of the user's own input, before we take the keyboard
    reaction_pause: float = 0.26  # between two reactions, whose shared limit discord.py would learn only from a 429
    join_window: float = 1  # in which the owner is added to only a few new threads
    audit_grace: float = 5  # an audit log entry can trail its event
    retry_first: float = 1
    retry_max: float = 30
    slow_retry: float = 120  # Discord blocks an address that collects too many 403s
    resume_wait: float = 90  # for discord.py to win a lost connection back, before a new client tries
    reconnect_max: float = 90  # Discord resets a token after 1,000 logins a day


class Clock:
    """The daemon's time, which tests replace."""

    def now(self) -> float:
        """Return the time in epoch seconds."""
        return time.time()

    def monotonic(self) -> float:
        """Return seconds for timing a wait, which must not end because the clock was set."""
        return time.monotonic()


class SleepWatch:
    """Notices that the machine has slept, which no platform tells a daemon in the same way."""

    def __init__(self, clock: Clock, checked_every: float) -> None:
        self._clock, self._longest_gap = clock, checked_every + SLEEP_GAP_SECONDS
        self._checked_at: float | None = None
        self.on_waking: list[Callable[[], None]] = []

    def check(self) -> None:
        """Notify the listeners if the machine has slept. Call it before acting on what was known a moment ago."""
        before, self._checked_at = self._checked_at, self._clock.now()
        if before is not None and self._checked_at - before > self._longest_gap:
            for listener in self.on_waking:
                listener()


def find_next_tick(interval: float) -> float:
    """Return the first multiple of `interval` on the monotonic clock that is at least half of it away."""
    return (time.monotonic() / interval + 1.5) // 1 * interval


async def wait_for_tick(interval: float) -> None:
    """Sleep until the next tick. Periodic jobs share it, since waking the process costs more than their work."""
    await asyncio.sleep(find_next_tick(interval) - time.monotonic())
