"""The server itself: its socket, and a test's ways to watch it."""

import asyncio
import inspect
import socket
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Self, TypeVar, overload

from aiohttp import web

from bridge.demo.discord import audit, threads
from bridge.demo.discord.clock import LoopbackClock
from bridge.demo.discord.faults import Faults, Request
from bridge.demo.discord.gateway import Gateway
from bridge.demo.discord.model import Change, Channel, Thread
from bridge.demo.discord.people import People, Where
from bridge.demo.discord.rest import Rest

T = TypeVar("T")

HOST = "127.0.0.1"


class LoopbackDiscord(People):
    """One server with a text channel, its owner, a stranger and the bot. Use it with `async with`."""

    def __init__(
        self,
        *,
        clock: LoopbackClock | None = None,
        joined: bool = True,
        message_content: bool = True,
        team: bool = False,
        rate_limits: bool = True,
        log_size: int = 5000,
    ) -> None:
        super().__init__(
            clock or LoopbackClock(), joined=joined, message_content=message_content, team=team, rate_limits=rate_limits
        )
        self.faults = Faults()
        self.requests: deque[Request] = deque(maxlen=log_size)
        self.gateway = Gateway(self)
        self.clock.on_advance += [lambda: threads.archive_idle(self), lambda: audit.release(self)]
        self._rest = Rest(self, self.faults, self.requests)
        self._listener: asyncio.Server | None = None
        self._crashes: list[Exception] = []

    async def __aenter__(self) -> Self:
        app = web.Application(client_max_size=1 << 30)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await self._runner.setup()
        self._socket = _bind(0)
        self._port: int = self._socket.getsockname()[1]
        self.origin = f"http://{HOST}:{self._port}"
        await self.outage(False)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.faults.clear()
        await self.outage(True)
        self._socket.close()
        await self._runner.cleanup()
        self._raise_crash()

    async def _handle(self, http: web.Request) -> web.StreamResponse:
        try:
            return await (self.gateway if http.path.rstrip("/") == "/gateway" else self._rest).handle(http)
        except web.HTTPException:
            raise
        except Exception as error:
            # A bug here or in a listener must fail the test, and not pass for a 500 that the client retries.
            self._crashes.append(error)
            raise

    def _raise_crash(self) -> None:
        if self._crashes:
            first, self._crashes = self._crashes[0], []
            raise first

    async def outage(self, on: bool = True) -> None:
        """Cut every connection and refuse new ones, or come back on the same port. People can still act."""
        server = self._runner.server
        assert server
        if on and self._listener:
            self._listener.close()
            self._listener = None
            self._socket = _bind(self._port)  # bound but not listening, so that nobody else is given the port
            for _ in range(3):  # a connection that was just accepted takes this many turns to be listed
                await asyncio.sleep(0)
            for connection in server.connections:
                if connection.transport:
                    connection.transport.abort()
        elif not on and not self._listener:
            self._listener = await asyncio.get_running_loop().create_server(server, sock=self._socket)

    def config(self) -> dict[str, object]:
        """Return the `[discord]` table that points a bridge here."""
        return {
            "token": self.token,
            "channel_id": self.channel_id,
            "allowed_user_ids": [self.owner_id],
            "api_url": self.api_url,
            "gateway_url": self.gateway_url,
        }

    def auto_archive(self, thread: Where, *, event: bool = True) -> None:
        """Archive as Discord does an idle thread: with no audit entry, and perhaps without telling the bot."""
        thread = self._thread(thread)
        if not thread.archived:
            threads.set_archived(self, thread, True)
            if event:
                threads.announce(self, thread)

    @property
    def channel(self) -> Channel:
        """The text channel that the server starts with."""
        return self.channels[self.channel_id]

    def thread(self, name: str) -> Thread | None:
        """Return the thread of exactly this name, or else the first whose name contains it."""
        found = [thread for thread in self.threads.values() if name in thread.name]
        return min(found, key=lambda thread: thread.name != name, default=None)

    def listen(self, listener: Callable[[Change], None]) -> None:
        """Call `listener` as each change happens."""
        self.listeners.append(listener)

    @overload
    async def until(self, condition: Callable[[], Awaitable[T | None]], timeout: float = 20) -> T: ...
    @overload
    async def until(self, condition: Callable[[], T | None], timeout: float = 20) -> T: ...
    async def until(self, condition: Callable[[], object], timeout: float = 20) -> object:
        """Wait for the condition's first truthy value. It may look at anything, and may be async."""
        now = asyncio.get_running_loop().time
        deadline = now() + timeout
        while True:
            self._raise_crash()
            began = now()
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            if began > deadline:
                raise AssertionError(f"Still waiting after {timeout} s for {_source(condition)}\n\n{self.describe()}")
            # A costly condition is asked less often, so that it cannot starve the server.
            await asyncio.sleep(min(0.5, max(0.02, 10 * (now() - began))))

    def describe(self, last: int = 20) -> str:
        """Describe the end of each channel and thread, and the latest requests that went wrong."""
        lines = [f"Gateway: {self.gateway.connections} connected, {self.identifies} identifies"]
        for channel in [*self.channels.values(), *self.dms.values(), *list(self.threads.values())[-last:]]:
            lines += [repr(channel), *(f"    {message!r}" for message in channel.messages[-last:])]
        failed = [request for request in self.requests if not request.status or request.status >= 400]
        lines += [
            f"{each.method} {each.path}: {each.status or 'no answer'} {each.response or ''}" for each in failed[-last:]
        ]
        return "\n".join(lines)


def _bind(port: int) -> socket.socket:
    bound = socket.socket()
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    bound.bind((HOST, port))
    return bound


def _source(condition: Callable[[], object]) -> str:
    try:
        return inspect.getsource(condition).strip()
    except (OSError, TypeError):
        return repr(condition)
