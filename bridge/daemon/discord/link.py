"""The connection to Discord: keeps one up, and turns the failures that only the user can fix into one sentence."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

import aiohttp
import discord

from bridge.base.waiting import cancel_until_done
from bridge.daemon.discord.account import EXPOSED, MAKE_PRIVATE, Audience, is_public
from bridge.daemon.discord.api import (
    MAX_WAIT_SECONDS,
    ParentChannel,
    explain_failure,
    make_client,
    missing_permissions,
    patch_rate_limiter,
    use_endpoints,
)
from bridge.daemon.settings import Settings
from bridge.daemon.status.report import Problem
from bridge.daemon.workers import Timings
from bridge.errors import SetupError

log = logging.getLogger(__name__)

CLOSE_SECONDS = 10  # for a client to close, before it is cancelled again

BAD_TOKEN = (
    "Discord refused the bot token: reset it on the Bot page of the Developer Portal, then run `cursor-bridge setup`."
)
NO_INTENT = (
    "The bot may not read messages: turn on Message Content Intent on the Bot page of Discord's Developer Portal."
)
NO_CHANNEL = (
    "The bot cannot find channel {id}: invite it to that server and give it View Channel there, "
    "or run `cursor-bridge setup` to pick another channel."
)
WRONG_KIND = "Channel {id} cannot hold threads: run `cursor-bridge setup` to pick a text or forum channel."
LACKS = "The bot lacks {names} in #{channel}: grant that in the channel's permission settings."
NOT_COUNTED = "The bridge has yet to learn from Discord who can read #{channel}."
LEFT_BEHIND = "Or delete its threads: each chat then gets a new one, in the config's channel, at its next prompt."


class DiscordLink:
    """Owns the discord.py client, replaces it when it fails, and knows in which channels the bridge may post."""

    client: discord.Client

    def __init__(self, settings: Settings, timings: Timings) -> None:
        self._settings, self._timings = settings, timings
        self._fatal: asyncio.Future[SetupError] = asyncio.get_running_loop().create_future()
        # Connected, and the threads' states compared with Discord's. A post before that could undo a user's Close.
        self.is_up = False
        self.has_been_up = False  # so Discord has accepted these settings
        self.detail = "Connecting."
        self.audience = Audience(settings.discord.allowed_user_ids)
        self.own_channels: set[int] = set()  # those of the config in which no other machine was found
        self.taken_channels: dict[int, str] = {}  # the others, each with what to tell the user
        self.on_client_closed: list[Callable[[], None]] = []
        self._deadline: asyncio.Timeout | None = None
        discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False

    async def run(self, wire: Callable[[discord.Client], None], stop_using: Callable[[], Awaitable[None]]) -> None:
        """Stay connected until cancelled, or raise a SetupError that only the user can fix.

        `wire` gets each client. `stop_using` is awaited before the last one closes, so that no request finds it closed.
        """
        use_endpoints(self._settings.discord.api_url, self._settings.discord.gateway_url)
        connecting = asyncio.create_task(self._keep_connected(wire))
        try:
            with patch_rate_limiter():
                await asyncio.wait([connecting, self._fatal], return_when=asyncio.FIRST_COMPLETED)
            raise self._fatal.result() if self._fatal.done() else connecting.result()
        finally:
            self.is_up = False
            try:
                await stop_using()
            finally:
                await cancel_until_done(connecting, CLOSE_SECONDS)
                await asyncio.gather(connecting, return_exceptions=True)

    def find_problems(self) -> list[Problem]:
        """Return what is wrong with the connection, and with the bot's access to the config's channels."""
        access_problems = map(self.find_access_problem, self._settings.channel_ids) if self.is_up else ()
        return [Problem(text) for text in (self.detail, *access_problems) if text]

    def give_up(self, error: SetupError) -> None:
        """Make `run` raise this error."""
        if not self._fatal.done():
            self._fatal.set_result(error)

    def reconnect(self, after: float = 0) -> None:
        """Replace the client in `after` seconds, unless `cancel_reconnect` comes first.

        discord.py's own pauses between tries reach 17 minutes.
        """
        if self._deadline and not self._deadline.expired() and (self._deadline.when() is None or not after):
            self._deadline.reschedule(asyncio.get_running_loop().time() + after)

    def cancel_reconnect(self) -> None:
        """Keep the present client, calling off a `reconnect` that is still pending."""
        if self._deadline and not self._deadline.expired():
            self._deadline.reschedule(None)

    def check_token(self, error: discord.HTTPException) -> None:
        """Give up if the error means that Discord no longer accepts the token."""
        if error.status == 401:
            self.give_up(SetupError(BAD_TOKEN))

    async def _keep_connected(self, wire: Callable[[discord.Client], None]) -> SetupError:
        """Run one client after another, with backoff, and return the error that makes that pointless.

        discord.py reconnects by itself, but only once a first connection has succeeded.
        """
        pause = self._timings.retry_first
        while True:
            self.client = make_client(
                allowed_mentions=discord.AllowedMentions.none(),
                max_messages=None,
                max_ratelimit_timeout=MAX_WAIT_SECONDS,  # safe only with `patch_rate_limiter`
                guild_ready_timeout=0.1,
            )
            wire(self.client)
            began = time.monotonic()
            try:
                await self._run_client()
                cause = "it closed the connection"
            except discord.PrivilegedIntentsRequired:
                return SetupError(NO_INTENT)
            except discord.LoginFailure:
                return SetupError(BAD_TOKEN)
            except discord.ConnectionClosed as error:
                if error.code == 4004:
                    return SetupError(BAD_TOKEN)
                cause = f"it closed the connection with code {error.code}"
            except AttributeError:  # how discord.py 2.7 reports that its first gateway connection failed
                cause = "its gateway did not answer"
            except TimeoutError:
                cause = "the connection has gone quiet"
            except (OSError, aiohttp.ClientError, discord.DiscordException) as error:
                cause = explain_failure(error) or str(error)[:200] or type(error).__name__
            if time.monotonic() - began > self._timings.reconnect_max:
                pause = self._timings.retry_first
            self.is_up, self.detail = False, f"Cannot reach Discord: {cause}."
            log.warning("%s Trying again in %g s.", self.detail, pause)
            for listener in self.on_client_closed:
                listener()
            await asyncio.sleep(pause)
            pause = min(pause * 2, self._timings.reconnect_max)

    async def _run_client(self) -> None:
        async with self.client, asyncio.timeout(None) as self._deadline:
            try:
                await self.client.start(self._settings.discord.token.get_secret_value())
            finally:
                self._deadline = None

    @property
    def bot_id(self) -> int:
        """The bot's user id, or 0 before it has logged in."""
        return self.client.user.id if self.client.user else 0

    def place(self, channel_id: int) -> discord.PartialMessageable:
        """Return a handle to a channel or thread. It bypasses discord.py's cache, which drops archived threads."""
        return self.client.get_partial_messageable(channel_id)

    def channel(self, channel_id: int) -> ParentChannel:
        """Return a text or forum channel. Raise SetupError if the bot cannot see it, or it is of another kind."""
        channel = self.client.get_channel(channel_id)
        if channel is None:
            raise SetupError(NO_CHANNEL.format(id=channel_id))
        if not isinstance(channel, ParentChannel):
            raise SetupError(WRONG_KIND.format(id=channel_id))
        return channel

    def may(self, channel_id: int, permission: str) -> bool:
        """Return whether the bot has a permission in a channel, by discord.py's name for it."""
        channel = self.client.get_channel(channel_id)
        return isinstance(channel, ParentChannel) and bool(
            getattr(channel.permissions_for(channel.guild.me), permission)
        )

    def find_access_problem(self, channel_id: int) -> str | None:
        """Return what keeps the bot from working in a channel, as a sentence for the user, or None."""
        try:
            channel = self.channel(channel_id)
        except SetupError as error:
            return str(error)
        missing = missing_permissions(channel, channel.guild.me)
        return LACKS.format(names=", ".join(missing), channel=channel.name) if missing else None

    def find_hold(self, channel_id: int) -> str | None:
        """Return why nothing of any chat may be posted in a channel now, or None if posting is allowed."""
        if channel_id in self.taken_channels:
            return self.taken_channels[channel_id]
        channel = self.client.get_channel(channel_id)
        if (
            self._settings.discord.allow_public_channel
            or not isinstance(channel, ParentChannel)
            or not is_public(channel)
        ):
            return None
        has_strangers = self.audience.has_strangers.get(channel.guild.id)
        if has_strangers is None:
            return NOT_COUNTED.format(channel=channel.name)
        if not has_strangers:
            return None
        why = f"{EXPOSED.format(channel=f'#{channel.name}')} {MAKE_PRIVATE}"
        return why if channel_id in self._settings.channel_ids else f"{why} {LEFT_BEHIND}"

    def is_counting(self, channel_id: int) -> bool:
        """Return whether a channel is held only until its server's members have been counted."""
        channel = self.client.get_channel(channel_id)
        is_counted = not isinstance(channel, ParentChannel) or channel.guild.id in self.audience.has_strangers
        return not is_counted and channel_id not in self.taken_channels and self.find_hold(channel_id) is not None
