"""Keeps discord.py from sleeping through a rate limit while other work waits behind the call.

discord.py 2.7 holds back the answer to the request that empties a bucket until the bucket's window ends, which for a
new thread is five minutes. Its own cure, `max_ratelimit_timeout`, refuses requests that a bucket still has room for.
The patch relies on private code, so pyproject.toml pins the version, and `test_buckets.py` notices a change.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import discord
import discord.http

MAX_WAIT_SECONDS = 30.0  # for a bucket or after a 429; discord.py takes no less. Past it comes `RateLimited`

_max_wait = ContextVar("max_wait", default=MAX_WAIT_SECONDS)
_refills: set[asyncio.Task[None]] = set()


class EmptyBucket(discord.RateLimited):
    """A rate limit's bucket is empty for too long to wait, so the request was never made."""


class _PatchedRatelimit(discord.http.Ratelimit):
    """A bucket that refills in the background, and refuses a request only when it is empty."""

    def __init__(self, max_ratelimit_timeout: float | None) -> None:
        super().__init__(None)

    async def acquire(self) -> None:
        wait = (self.expires or 0) - asyncio.get_running_loop().time()
        if self.remaining <= 0 and wait > _max_wait.get():
            raise EmptyBucket(wait)
        await super().acquire()

    async def __aexit__(self, *failure: Any) -> None:
        refill = asyncio.create_task(super().__aexit__(*failure))
        _refills.add(refill)
        refill.add_done_callback(_refills.discard)


@contextmanager
def patch_rate_limiter() -> Iterator[None]:
    """Patch discord.py for the block: a request returns once Discord answers, and only an empty bucket refuses one."""
    usual, discord.http.Ratelimit = discord.http.Ratelimit, _PatchedRatelimit  # type: ignore[misc]
    try:
        yield
    finally:
        discord.http.Ratelimit = usual  # type: ignore[misc]
        for refill in _refills:
            refill.cancel()


@contextmanager
def without_waiting() -> Iterator[None]:
    """Make an empty bucket raise `EmptyBucket` at once in the block. For a request that a wait would make stale."""
    token = _max_wait.set(0)
    try:
        yield
    finally:
        _max_wait.reset(token)
