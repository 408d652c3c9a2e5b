"""Rate limits, and the headers that describe them.

Discord publishes no route's number, so an observed one may have changed. Most are from
`hata/discord/http/rate_limit_groups.py` in HuyaneMatsu/hata. A window begins with its first request and refills all at
once, which is a guess.
"""

import hashlib
from dataclasses import dataclass

from bridge.demo.discord.clock import LoopbackClock
from bridge.demo.discord.refusals import RateLimited

Limit = tuple[int, float]  # so many requests in so many seconds

GENEROUS: Limit = (100_000, 1)


@dataclass(frozen=True, slots=True)
class Bucket:
    """An allowance that one or more routes draw on."""

    name: str
    limit: str  # the attribute of `RateLimits` that holds its size
    per: str | None = "channel_id"  # the part of the path that has a count of its own; None is one count for the bot

    @property
    def hash(self) -> str:
        """The bucket's opaque id in the rate limit headers."""
        return hashlib.blake2s(self.name.encode(), digest_size=16).hexdigest()


class RateLimits:
    """Only the rename limit holds while `enabled` is false."""

    def __init__(self, clock: LoopbackClock, *, enabled: bool) -> None:
        self.enabled = enabled
        # Documented, and counted for the whole bot.
        self.overall: Limit = (50, 1)  # all but answers to interactions
        self.invalid_requests: Limit = (10_000, 600)  # 401, 403 and unshared 429s; past it, all get a 429 page
        self.identifies: Limit = (1, 5)  # a gateway login that comes too soon gets Invalid Session
        self.daily_identifies: Limit = (1000, 24 * 3600)  # past it, the token is reset
        # Widely reported, and counted for each channel or thread.
        self.per_channel: Limit = (5, 5)  # sends, and separately edits
        self.old_edits: Limit = (3, 6)  # of messages over an hour old (code 30046)
        self.new_threads: Limit = (50, 300)  # hata counts these for the whole bot
        self.renames: Limit = (2, 600)  # no header warns of it
        # Observed by hata, and counted for each channel unless said otherwise.
        self.reactions: Limit = (1, 0.25)  # adding and removing together; JDA agrees
        self.deletes: Limit = (3, 1)  # Eris agrees
        self.history: Limit = (5, 5)  # pages, and separately single messages
        self.channel_edits: Limit = (5, 15)  # archiving, reopening, renaming and tagging
        self.pins: Limit = (5, 4)
        self.typing: Limit = (5, 5)
        self.command_syncs: Limit = (2, 60)  # for each server
        self.follow_ups: Limit = (5, 2)  # for each interaction
        # Observed by hata, and counted for the whole bot.
        self.thread_members: Limit = (5, 5)
        self.member_lists: Limit = (10, 10)
        self.guild_lists: Limit = (1, 1)
        self.users: Limit = (30, 30)
        self.gateway_lookups: Limit = (2, 5)
        # A guess, for each route whose number nobody has reported.
        self.others: Limit = (5, 1)
        self._clock = clock
        self._windows: dict[tuple[str, int | str], tuple[float, int]] = {}  # when each began, and its count

    def spend(self, bucket: str, key: int | str, limit: Limit, *, scope: str = "user", code: int = 0) -> None:
        """Count one request against a bucket, or raise RateLimited if its window is full."""
        began, count = self._window(bucket, key, limit)
        if count >= limit[0]:
            raise RateLimited(began + limit[1] - self._clock.now(), scope=scope, code=code)
        self._windows[bucket, key] = began, count + 1

    def admit(self, name: str) -> bool:
        """Count one against the whole bot's limit of that name, and return whether there was room."""
        if self.is_used_up(name):
            return False
        if self.enabled:
            self.spend(name, 0, getattr(self, name))
        return True

    def is_used_up(self, name: str) -> bool:
        """Return whether the named limit has no requests left in its window."""
        limit: Limit = getattr(self, name)
        return self.enabled and self._window(name, 0, limit)[1] >= limit[0]

    def refill(self, name: str) -> None:
        """Reset the named limit's window."""
        self._windows.pop((name, 0), None)

    def draw(self, bucket: Bucket, parts: dict[str, str], headers: dict[str, str]) -> None:
        """Spend one request of a route's bucket, and describe what is left in `headers`, even if it is refused."""
        key = parts.get(bucket.per or "", "")
        limit: Limit = getattr(self, bucket.limit) if self.enabled else GENEROUS
        try:
            self.spend(bucket.name, key, limit)
        finally:
            began, count = self._window(bucket.name, key, limit)
            end = began + limit[1]
            headers |= {
                "X-RateLimit-Bucket": bucket.hash,
                "X-RateLimit-Limit": str(limit[0]),
                "X-RateLimit-Remaining": str(max(0, limit[0] - count)),
                "X-RateLimit-Reset": f"{end:.3f}",
                # Rounded up, so that a client which waits this long is never early.
                "X-RateLimit-Reset-After": f"{end - self._clock.now() + 0.0005:.3f}",
            }

    def _window(self, bucket: str, key: int | str, limit: Limit) -> tuple[float, int]:
        now = self._clock.now()
        began, count = self._windows.get((bucket, key), (now, 0))
        return (began, count) if began + limit[1] > now else (now, 0)
