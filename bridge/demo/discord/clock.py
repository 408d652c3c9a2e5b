"""Discord's idea of the time, which a test can move."""

import time
from collections.abc import Callable

DISCORD_EPOCH_MS = 1_420_070_400_000


class LoopbackClock:
    """Runs with `source`, `offset` seconds ahead. Start with a negative offset to make messages that are old."""

    def __init__(self, source: Callable[[], float] = time.time, *, offset: float = 0) -> None:
        self._source = source
        self._offset = offset
        self._last_id = 0
        self.on_advance: list[Callable[[], None]] = []

    def now(self) -> float:
        """Return the server's time, in seconds since the Unix epoch."""
        return self._source() + self._offset

    def advance(self, seconds: float) -> None:
        """Move the time forward, and run the `on_advance` callbacks."""
        if seconds < 0:
            raise ValueError("The clock only goes forward. To start in the past, use LoopbackClock(offset=-seconds).")
        self._offset += seconds
        for callback in self.on_advance:
            callback()

    def snowflake(self) -> int:
        """Return a new id, which holds the time and is greater than every earlier one."""
        self._last_id = max(self._last_id + 1, (int(self.now() * 1000) - DISCORD_EPOCH_MS) << 22)
        return self._last_id


def created_at(snowflake: int) -> float:
    """Return the Unix time that an id holds."""
    return ((snowflake >> 22) + DISCORD_EPOCH_MS) / 1000
