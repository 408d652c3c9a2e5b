"""Stages a wake from sleep: requests are left hanging, the gateway dies unannounced, and every clock jumps.

No process is suspended, and hook processes keep the real time.
"""

import contextlib
import math
import os
import time
from collections.abc import AsyncIterator, Callable
from typing import Literal

from bridge.daemon.workers import SLEEP_GAP_SECONDS
from tests.simulators.rig import Rig
from tests.simulators.soak import laptop

# What the daemon's requests are waiting for as the machine sleeps.
Snag = Literal["DNS", "a connection", "an answer"]
SNAGS: tuple[Snag, ...] = ("DNS", "a connection", "an answer")

SLEEP_SECONDS = SLEEP_GAP_SECONDS + 2
RECONNECT_SECONDS = 60
# By its path, so that the daemon does not import the simulators at every start.
PRELUDE = f"import runpy; runpy.run_path({laptop.__file__!r})['install']()"


class Wakes:
    """Make this before the daemon starts, and start that with `PRELUDE`."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._slept = 0
        (rig.home / laptop.SLEPT).touch()
        rig.cursor.clock = lambda: time.time() + self._slept
        rig.config["discord"]["api_url"] = rig.discord.api_url.replace("127.0.0.1", "localhost")

    @contextlib.asynccontextmanager
    async def sleep(self, snag: Snag) -> AsyncIterator[Callable[[], bool]]:
        """Requests hang from the start of the block, and the machine wakes at its end.

        Yields a function that says whether a request is caught in the snag.
        """
        discord, home = self._rig.discord, self._rig.home
        stuck, dns_down = home / laptop.STUCK, home / laptop.DNS_DOWN
        stuck.unlink(missing_ok=True)
        # Requests that are never answered hold every connection. Only those of the last kind have taken effect.
        held = discord.faults.cut("*", "/channels/**", stored=snag == "an answer", seconds=math.inf, times=math.inf)
        if snag == "DNS":
            held.end()
            dns_down.touch()
        try:
            yield (lambda: held.hits > 0) if snag == "an answer" else stuck.exists
            identifies = discord.identifies
            held.times = held.hits
            dns_down.unlink(missing_ok=True)
            self._jump()
            await discord.until(lambda: discord.identifies > identifies, RECONNECT_SECONDS)
        finally:
            held.end()

    def _jump(self) -> None:
        """Hook processes keep the real time, which only shortens the wait of one that outlives a daemon."""
        self._slept += SLEEP_SECONDS
        self._rig.discord.gateway.go_silent()
        self._rig.discord.clock.advance(SLEEP_SECONDS)
        os.truncate(self._rig.home / laptop.SLEPT, self._slept)
