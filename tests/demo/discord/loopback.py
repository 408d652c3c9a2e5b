"""Fixtures that put real discord.py in front of the loopback Discord."""

import asyncio
import contextlib

import discord
import pytest
import yarl

from bridge.demo.discord import LoopbackDiscord
from tests.demo.discord import openapi

INTENTS = 33281


class Bot(discord.Client):
    """A client that remembers its events."""

    def __init__(self, intents=INTENTS, **options):
        super().__init__(intents=discord.Intents._from_value(intents), guild_ready_timeout=0.01, **options)
        self.tree = discord.app_commands.CommandTree(self)
        self.events = []

    def dispatch(self, event, /, *args, **kwargs):
        self.events.append((event, args))
        super().dispatch(event, *args, **kwargs)

    async def before_identify_hook(self, shard_id, *, initial=False):
        """Skip the five-second pause before a second IDENTIFY."""

    def seen(self, name):
        return [args[-1] if args else None for event, args in self.events if event == name]

    def heard(self):
        return [message.content for message in self.seen("message")]


@pytest.fixture
async def server(monkeypatch):
    """Without rate limits, which would only slow the tests of other rules."""
    async with LoopbackDiscord(rate_limits=False) as server:
        point_at(server, monkeypatch)
        yield server
    # Without the sample the test still counts; test_discord_openapi.py is the one that reports a skip.
    with contextlib.suppress(pytest.skip.Exception):
        problems = openapi.problems(server.requests)
        assert not problems, "\n".join(problems)


def point_at(server, monkeypatch):
    monkeypatch.setattr(discord.http.Route, "BASE", server.api_url)
    monkeypatch.setattr(discord.gateway.DiscordWebSocket, "DEFAULT_GATEWAY", yarl.URL(server.gateway_url))
    monkeypatch.setattr(discord.client.ExponentialBackoff, "delay", lambda _: 0.01)


@contextlib.asynccontextmanager
async def connected(server, **options):
    async with Bot(**options) as bot:
        running = asyncio.create_task(bot.start(server.token))
        try:
            await server.until(lambda: bot.is_ready() or (running.done() and running.result()))
            yield bot
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)


@pytest.fixture
async def bot(server):
    async with connected(server) as bot:
        yield bot


@pytest.fixture
def channel(server, bot):
    return bot.get_channel(server.channel_id)


@pytest.fixture
async def thread(channel):
    starter = await channel.send("A chat")
    return await starter.create_thread(name="Fix the build")


@contextlib.contextmanager
def refused(code, status=None):
    with pytest.raises(discord.HTTPException) as caught:
        yield
    assert caught.value.code == code
    assert status in (None, caught.value.status)
