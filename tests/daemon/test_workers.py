"""A worker outlives whatever happens to its step, and ends only when it is closed."""

import asyncio
import contextlib

import pytest

from bridge.daemon.workers import Workers


def workers_whose_first_step_awaits(request):
    steps, has_begun = [], asyncio.Event()

    async def step(key):
        steps.append(key)
        has_begun.set()
        if len(steps) == 1:
            await request

    return Workers("Test", step, 0, 0), steps, has_begun


@pytest.mark.parametrize("fate", ["its request is cancelled", "interrupted", "interrupted twice", "it fails"])
async def test_step_that_is_cut_off_runs_again(fate):
    request = asyncio.Future()
    workers, steps, has_begun = workers_whose_first_step_awaits(request)
    workers.wake("a")
    await has_begun.wait()
    assert (workers.stuck(-1), workers.stuck(60)) == (["a"], [])
    if fate == "its request is cancelled":
        request.cancel()
    elif fate == "it fails":
        request.set_exception(OSError())
    for _ in range({"interrupted": 1, "interrupted twice": 2}.get(fate, 0)):
        workers.interrupt()
    await workers.wait_until_idle("a")
    assert (steps, workers.failures, workers.stuck(-1)) == (["a", "a"], {}, [])


@pytest.mark.parametrize("is_interrupted", [False, True])
async def test_closing_ends_a_step_for_good(is_interrupted):
    workers, steps, has_begun = workers_whose_first_step_awaits(asyncio.Future())
    workers.wake("a")
    await has_begun.wait()
    if is_interrupted:
        workers.interrupt()
    await workers.close()
    workers.wake("a")
    await workers.wait_until_idle("a")
    assert steps == ["a"]


@pytest.mark.parametrize("delay", [0, 600])
async def test_closing_ends_a_worker_whose_step_swallows_the_cancellation(delay):
    has_begun = asyncio.Event()

    async def step(_):
        has_begun.set()
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Future()
        return delay

    workers = Workers("A step", step, 1, 1)
    workers.wake("key")
    await has_begun.wait()
    closing = asyncio.create_task(workers.close())
    assert (await asyncio.wait([closing], timeout=30))[0] == {closing}
