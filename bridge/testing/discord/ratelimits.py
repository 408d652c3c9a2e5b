"""Rate limits, and the headers that describe them."""

from bridge.testing.discord.clock import Clock
from bridge.testing.discord.refusals import RateLimited

Limit = tuple[int, float]  # so many requests in so many seconds

GENEROUS: Limit = (100_000, 1)


class RateLimits:
    """Only the rename limit holds while `enabled` is false."""

    def __init__(self, clock: Clock, *, enabled: bool) -> None:
        self.enabled = enabled
        self.per_channel: Limit = (5, 5)  # sends, and separately edits
        self.old_edits: Limit = (3, 6)
        self.overall: Limit = (50, 1)
        self.renames: Limit = (2, 600)
        self._clock = clock
        self._windows: dict[tuple[str, int], tuple[float, int]] = {}  # when each ends, and its count

    def spend(self, bucket: str, key: int, limit: Limit, *, scope: str = "user", code: int = 0) -> None:
        end, count = self._window(bucket, key, limit)
        if count >= limit[0]:
            raise RateLimited(end - self._clock.now(), scope=scope, code=code)
        self._windows[bucket, key] = end, count + 1

    def headers(self, bucket: str, key: int, limit: Limit) -> dict[str, str]:
        end, count = self._window(bucket, key, limit)
        return {
            "X-RateLimit-Bucket": bucket,
            "X-RateLimit-Limit": str(limit[0]),
            "X-RateLimit-Remaining": str(max(0, limit[0] - count)),
            "X-RateLimit-Reset": f"{end:.3f}",
            # Rounded up, so that a client which waits this long is never early.
            "X-RateLimit-Reset-After": f"{end - self._clock.now() + 0.0005:.3f}",
        }

    def _window(self, bucket: str, key: int, limit: Limit) -> tuple[float, int]:
        now = self._clock.now()
        end, count = self._windows.get((bucket, key), (now, 0))
        return (end, count) if end > now else (now + limit[1], 0)
