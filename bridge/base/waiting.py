"""Waiting and cancelling, so that no cancellation is lost."""

import asyncio
from collections.abc import Awaitable


async def wait_at_most(seconds: float, waiting: Awaitable[object]) -> bool:
    """Wait for something that cannot fail, such as an event or a process's exit. Return whether it came in time.

    Python 3.11's `asyncio.wait_for` swallows a cancellation that comes just as the wait ends.
    """
    task = asyncio.ensure_future(waiting)
    try:
        done, _ = await asyncio.wait([task], timeout=seconds)
    finally:
        task.cancel()
    return bool(done)


async def cancel_until_done(task: asyncio.Task[object], every_seconds: float) -> None:
    """Cancel a task and wait for its end. It is cancelled again at that interval, in case a library swallows one."""
    while task.cancel():
        await asyncio.wait([task], timeout=every_seconds)
