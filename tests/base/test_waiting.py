"""Waiting and cancelling."""

import asyncio
import contextlib

import pytest

from bridge.base.waiting import cancel_until_done, wait_at_most


async def test_it_says_whether_the_wait_ended_in_time():
    event = asyncio.Event()
    assert not await wait_at_most(0, event.wait())
    event.set()
    assert await wait_at_most(60, event.wait())


async def test_a_cancellation_just_as_the_wait_ends_is_not_lost():
    ending = asyncio.Future()
    waiter = asyncio.create_task(wait_at_most(60, ending))
    await asyncio.sleep(0)
    ending.set_result(None)
    waiter.cancel()
    with pytest.raises(asyncio.CancelledError):
        await waiter


async def test_a_task_that_swallows_a_cancellation_is_cancelled_again():
    async def swallow_one():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Future()
        await asyncio.Future()

    task = asyncio.create_task(swallow_one())
    await asyncio.sleep(0)
    await cancel_until_done(task, 0.01)
    assert task.cancelled()
