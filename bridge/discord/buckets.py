"""Keeps discord.py from sleeping through a rate limit while other work waits behind the call.

discord.py 2.7 holds back the answer to the request that empties a bucket until the bucket's window ends, which for a
new thread is five minutes. Its own cure, `max_ratelimit_timeout`, refuses requests that a bucket still has room for.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import discord
import discord.http

LONGEST_WAIT_SECONDS = 30.0  # for a bucket or after a 429; discord.py takes no less. Past it comes `RateLimited`

_longest_wait = ContextVar("longest_wait", default=LONGEST_WAIT_SECONDS)
_refills: set[asyncio.Task[None]] = set()


class EmptyBucket(discord.RateLimited):
    """The request was never made."""


class _Bucket(discord.http.Ratelimit):
    def __init__(self, max_ratelimit_timeout: float | None) -> None:
        super().__init__(None)

    async def acquire(self) -> None:
        wait = (self.expires or 0) - asyncio.get_running_loop().time()
        if self.remaining <= 0 and wait > _longest_wait.get():
            raise EmptyBucket(wait)
        await super().acquire()

    async def __aexit__(self, *failure: Any) -> None:
        refill = asyncio.create_task(super().__aexit__(*failure))
        _refills.add(refill)
        refill.add_done_callback(_refills.discard)


@contextmanager
def prompt_buckets() -> Iterator[None]:
    """Inside, every client answers a request as soon as Discord has, and refuses one only if its bucket is empty."""
    usual, discord.http.Ratelimit = discord.http.Ratelimit, _Bucket  # type: ignore[misc]
    try:
        yield
    finally:
        discord.http.Ratelimit = usual  # type: ignore[misc]
        for refill in _refills:
            refill.cancel()


@contextmanager
def without_waiting() -> Iterator[None]:
    """Inside, an empty bucket raises `EmptyBucket` at once. For a request that would be out of date after a wait."""
    token = _longest_wait.set(0)
    try:
        yield
    finally:
        _longest_wait.reset(token)
