"""Notices that the machine has slept, which no platform tells a daemon in the same way."""

import time
from collections.abc import Callable

JUMP = 30


class SleepWatch:
    def __init__(self, checked_every: float) -> None:
        self._longest_gap = checked_every + JUMP
        self._checked_at: float | None = None
        self.on_waking: list[Callable[[], None]] = []

    def check(self) -> None:
        """Call before acting on what was known a moment ago, since that moment may have been hours."""
        before, self._checked_at = self._checked_at, time.time()
        if before is not None and self._checked_at - before > self._longest_gap:
            for listener in self.on_waking:
                listener()
