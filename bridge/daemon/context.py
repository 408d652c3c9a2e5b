"""What every part of the core works with."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

from bridge.daemon.directory import Directory
from bridge.daemon.settings import Settings
from bridge.daemon.status.problems import Problems
from bridge.daemon.store.store import Store
from bridge.daemon.timings import Timings
from bridge.daemon.workers import Clock


@dataclass(frozen=True, slots=True)
class CoreContext:
    settings: Settings
    timings: Timings
    clock: Clock
    problems: Problems
    store: Store
    directory: Directory

    async def while_saves_lag(self) -> AsyncIterator[None]:
        """Yield now, and then about once a poll, for as long as what a route has done may take to show."""
        deadline = self.clock.monotonic() + self.timings.gap_wait
        yield
        while self.clock.monotonic() < deadline:
            await asyncio.sleep(min(self.settings.sync.poll_interval, 1))
            yield
