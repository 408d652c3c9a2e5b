"""The daemon's time, which tests replace, and the machine's sleep, which shows as a jump in it."""

import time
from collections.abc import Callable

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
