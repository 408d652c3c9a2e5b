"""The whole daemon in this process, between chats in memory and the loopback Discord, on a clock that a test moves."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

from bridge.daemon.app import App
from bridge.daemon.protocols import AgentKind
from bridge.daemon.settings.loading import load_settings
from bridge.daemon.workers import Clock
from bridge.demo.discord import LoopbackDiscord
from tests.simulators.memory.chats import MemoryChats
from tests.simulators.memory.ports import MemoryRoute, MemorySource
from tests.simulators.rig import Rig


class MovableClock(Clock):
    ahead = 0

    def now(self):
        return super().now() + self.ahead

    def monotonic(self):
        return super().monotonic() + self.ahead


class MemoryRig(Rig):
    """`cursor` holds the chats, and `route` is the only way to them. `kinds` are the daemon's."""

    def __init__(self, home, discord):
        super().__init__(home, discord, SimpleNamespace(user_dir=home / "No Cursor"))
        self.clock = MovableClock()
        self.cursor = MemoryChats(self.clock)
        self.route = MemoryRoute(self.cursor)
        routes = {"memory": lambda app: self.route}
        self.kinds = [AgentKind("memory", "", lambda app: MemorySource(app, self.cursor), routes)]
        self._serving = None

    async def start(self):
        self.discord.rate_limits.refill("identifies")
        settings = load_settings(self.write_config())
        self._serving = asyncio.create_task(App(settings, self.timings, self.clock, self.kinds).serve())

        async def is_connected():
            return self._serving.result() if self._serving.done() else (await self.status()).get("connected")

        await self.discord.until(is_connected)

    async def stop(self):
        serving, self._serving = self._serving, None
        if serving:
            serving.cancel()
            await asyncio.wait([serving])
            assert serving.cancelled(), serving.exception()


@asynccontextmanager
async def open_memory_rig(home):
    async with LoopbackDiscord() as discord:
        rig = MemoryRig(home, discord)
        try:
            yield rig
        finally:
            await rig.stop()
