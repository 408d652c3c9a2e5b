"""`buckets.py` patches private parts of discord.py. These tests say whether another version still fits the patch."""

import asyncio
import hashlib
import inspect
from types import SimpleNamespace

import discord.http
import pytest

from bridge.daemon.discord.api import MAX_WAIT_SECONDS, EmptyBucket, patch_rate_limiter, without_waiting

# The limiter, and the two methods that make one and use it.
REVIEWED_SOURCES = {
    "Ratelimit": (discord.http.Ratelimit, "a34dc7506cda"),
    "get_ratelimit": (discord.http.HTTPClient.get_ratelimit, "122ea56c598a"),
    "request": (discord.http.HTTPClient.request, "02f1209000b1"),
}


def make_client():
    return discord.http.HTTPClient(asyncio.get_running_loop(), max_ratelimit_timeout=MAX_WAIT_SECONDS)


async def request(bucket, remaining, window):
    """Use the bucket as `HTTPClient.request` does, with an answer that leaves `remaining` for `window` seconds."""
    headers = {"X-Ratelimit-Limit": 5, "X-Ratelimit-Remaining": remaining, "X-Ratelimit-Reset-After": window}
    async with asyncio.timeout(20), bucket:
        bucket.update(SimpleNamespace(headers=headers))


@pytest.mark.parametrize("name", REVIEWED_SOURCES)
def test_the_patched_code_is_the_code_that_was_reviewed(name):
    code, reviewed = REVIEWED_SOURCES[name]
    assert hashlib.sha256(inspect.getsource(code).encode()).hexdigest()[:12] == reviewed, (
        f"discord.py has changed {name}. Check buckets.py against it, then update this hash and pyproject.toml's pin."
    )


async def test_the_client_takes_our_longest_wait_as_it_is():
    assert make_client().max_ratelimit_timeout == MAX_WAIT_SECONDS


async def test_a_long_window_holds_up_no_answer_and_refuses_only_once_it_is_empty():
    with patch_rate_limiter():
        bucket = make_client().get_ratelimit("threads")
        await request(bucket, remaining=1, window=300)
        await request(bucket, remaining=0, window=300)
        with pytest.raises(EmptyBucket):
            await bucket.acquire()


async def test_a_short_window_is_waited_out_unless_the_caller_declines():
    with patch_rate_limiter():
        bucket = make_client().get_ratelimit("messages")
        await request(bucket, remaining=0, window=0.2)
        with without_waiting(), pytest.raises(EmptyBucket):
            await bucket.acquire()
        await request(bucket, remaining=4, window=0.2)


async def test_without_the_patch_a_long_window_refuses_a_request_that_it_has_room_for():
    bucket = make_client().get_ratelimit("threads")
    await request(bucket, remaining=4, window=300)
    with pytest.raises(discord.RateLimited):
        await bucket.acquire()
