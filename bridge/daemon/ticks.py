"""One beat for all that the daemon does each second. Waking a process costs more than most of that work does."""

import asyncio
import time


def find_next_tick(interval: float) -> float:
    """The first multiple of `interval` on the monotonic clock that is at least half of it away."""
    return (time.monotonic() / interval + 1.5) // 1 * interval


async def wait_for_tick(interval: float) -> None:
    await asyncio.sleep(find_next_tick(interval) - time.monotonic())
