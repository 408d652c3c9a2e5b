"""What a token can see and do, asked over REST alone, and whether strangers can read a channel."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import aiohttp
import discord
from pydantic import SecretStr

from bridge.daemon.discord.api import (
    INVITE_PERMISSIONS,
    ParentChannel,
    explain_failure,
    make_client,
    missing_permissions,
    missing_recommended,
    use_endpoints,
)
from bridge.errors import BridgeError, SetupError

# Whether strangers can read a channel: it is open to everyone on a server that has members besides ours.
# Without the privileged members intent, Discord neither lists a server's members nor reports one who joins or leaves.
# It does give an approximate count, and says of any one user whether they are a member. So the count is polled.

EXPOSED = (
    "Everyone on the server can read {channel}, and the server has people or bots besides the allowed users, "
    "so no chat is posted there."
)
MAKE_PRIVATE = (
    "Make it private (Edit Channel > Permissions > Private Channel) and add the bot, "
    "or set `allow_public_channel = true` under `[discord]` in the config. The threads then catch up."
)


def is_public(channel: ParentChannel) -> bool:
    """Return whether everyone on the server can see a channel."""
    return channel.permissions_for(channel.guild.default_role).view_channel


def counts_strangers(server: discord.Guild, allowed_members: int) -> bool:
    """Return whether a fetched server has more members than the bot and these. With no count, assume that it has."""
    count = server.approximate_member_count
    return count is None or count > allowed_members + 1


class Audience:
    """What is known of the members of each server in which a channel of ours is public."""

    def __init__(self, allowed_user_ids: Collection[int]) -> None:
        self._allowed = set(allowed_user_ids)
        self.has_strangers: dict[int, bool] = {}  # by server, once it has been counted
        self._last_stranger: dict[int, int] = {}  # by server: the last stranger who wrote there, in case the count lags

    def note_author(self, message: discord.Message) -> bool:
        """Note a message's author. Return whether that calls for a new count."""
        server, author = message.guild, message.author
        if server is None or message.webhook_id or author.id in self._allowed or author.id == server.me.id:
            return False
        self._last_stranger[server.id] = author.id
        return self.has_strangers.get(server.id) is False

    async def count(self, client: discord.Client, channels: Iterable[ParentChannel]) -> bool:
        """Count the members of the public channels' servers again. Return whether `has_strangers` has changed."""
        servers = {channel.guild for channel in channels if is_public(channel)}
        counted = {server.id: await self._find_strangers(client, server) for server in servers}
        before, self.has_strangers = self.has_strangers, counted
        return counted != before

    async def _find_strangers(self, client: discord.Client, server: discord.Guild) -> bool:
        if stranger := self._last_stranger.get(server.id):
            if await _is_member(server, stranger):
                return True
            self._last_stranger.pop(server.id, None)
        allowed_members = sum([await _is_member(server, user_id) for user_id in self._allowed])
        return counts_strangers(await client.fetch_guild(server.id, with_counts=True), allowed_members)


async def _is_member(server: discord.Guild, user_id: int) -> bool:
    try:
        await server.fetch_member(user_id)
    except discord.NotFound:
        return False
    return True


PORTAL = "https://discord.com/developers/applications"
LOOKUP_TIMEOUT_SECONDS = 45


class BadTokenError(SetupError):
    """Discord refused the token."""


@dataclass(frozen=True, slots=True)
class ChannelInfo:
    """A text or forum channel that the bot can see."""

    id: int
    name: str
    server: str
    url: str
    is_forum: bool
    missing: tuple[str, ...]  # permissions that the bot lacks here
    missing_recommended: tuple[str, ...]
    is_public: bool  # everyone on the server can read it
    has_strangers: bool  # its server has members besides the bot and the users asked about
    readers: tuple[str, ...]  # otherwise, the roles and members let in besides the administrators
    shut_out: tuple[int, ...]  # those of the users asked about who cannot see it

    @property
    def label(self) -> str:
        """The channel and its server, as a user would name them."""
        return f"#{self.name} in {self.server}"


@dataclass(frozen=True, slots=True)
class Account:
    """The bot behind a token: its application, its owner, and the servers and channels that it can see."""

    application_id: int
    bot_name: str
    owner_id: int
    owner_name: str
    reads_messages: bool  # the message-content intent
    has_interactions_url: bool  # which would divert every command and button
    servers: tuple[str, ...]
    channels: tuple[ChannelInfo, ...]

    @property
    def bot_page(self) -> str:
        """The address of the bot's page in the Developer Portal."""
        return f"{PORTAL}/{self.application_id}/bot"

    @property
    def invite_url(self) -> str:
        """The address that adds the bot to a server, with all the permissions that it uses."""
        return discord.utils.oauth_url(self.application_id, permissions=INVITE_PERMISSIONS)

    @property
    def grant_advice(self) -> str:
        """The end of a sentence that says how to grant a missing permission."""
        return f"allow that under Edit Channel > Permissions, or invite the bot again: {self.invite_url}"


def look_up_account(token: SecretStr, api_url: str = "", user_ids: Sequence[int] = ()) -> Account:
    """Ask Discord about a token's bot. Raise BadTokenError if it is refused, or BridgeError if Discord fails.

    `user_ids` are the people who must be able to see a channel; with none, the application's owner.
    """
    return asyncio.run(_fetch_account(token, api_url, user_ids))


@asynccontextmanager
async def _logged_in(token: SecretStr, api_url: str) -> AsyncIterator[discord.Client]:
    """Yield a client that is logged in over REST, and turn its failures into sentences for the user."""
    use_endpoints(api_url, "")
    discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
    try:
        async with make_client() as client, asyncio.timeout(LOOKUP_TIMEOUT_SECONDS):
            await client.login(token.get_secret_value())
            yield client
    except discord.LoginFailure:
        raise BadTokenError(
            f"Discord does not accept the token; get a new one with Reset Token on the Bot page at {PORTAL}"
        ) from None
    except discord.HTTPException as error:
        raise BridgeError(f"Discord answered with error {error.status}; try again in a minute.") from None
    except (aiohttp.ClientError, OSError) as error:
        if explanation := explain_failure(error):
            raise BridgeError(f"Discord cannot be reached: {explanation}.") from None
        raise BridgeError(f"Discord cannot be reached ({type(error).__name__}); check the network.") from None


async def _fetch_account(token: SecretStr, api_url: str, user_ids: Sequence[int]) -> Account:
    async with _logged_in(token, api_url) as client:
        application, bot = client.application, client.user
        assert application and bot
        # A team's application is "owned" by a stand-in that nobody can log in as.
        team = application.team
        owner = await client.fetch_user(team.owner_id) if team and team.owner_id else application.owner
        servers = [server async for server in client.fetch_guilds(limit=None)]
        channels: list[ChannelInfo] = []
        for server in servers:
            with suppress(discord.Forbidden, discord.NotFound):  # the bot has just been removed
                channels += await _list_channels(await client.fetch_guild(server.id), bot.id, user_ids or [owner.id])
        return Account(
            application_id=application.id,
            bot_name=bot.name,
            owner_id=owner.id,
            owner_name=owner.name,
            reads_messages=application.flags.gateway_message_content
            or application.flags.gateway_message_content_limited,
            has_interactions_url=bool(application.interactions_endpoint_url),
            servers=tuple(server.name for server in servers),
            channels=tuple(channels),
        )


async def _list_channels(server: discord.Guild, bot_id: int, user_ids: Sequence[int]) -> list[ChannelInfo]:
    bot = await server.fetch_member(bot_id)
    users: dict[int, discord.Member | None] = dict.fromkeys(user_ids)
    for user_id in users:
        with suppress(discord.NotFound):
            users[user_id] = await server.fetch_member(user_id)
    return [
        _describe_channel(channel, bot, users)
        for channel in sorted(await server.fetch_channels(), key=lambda channel: channel.position)
        if isinstance(channel, discord.TextChannel | discord.ForumChannel)
        and channel.type in (discord.ChannelType.text, discord.ChannelType.forum)
        and channel.permissions_for(bot).view_channel
    ]


def _describe_channel(
    channel: discord.TextChannel | discord.ForumChannel, bot: discord.Member, users: dict[int, discord.Member | None]
) -> ChannelInfo:
    server = channel.guild
    roles = [role for role in server.roles if not (role.managed and role in bot.roles)]
    guests = [
        target.id
        for target, overwrite in channel.overwrites.items()
        if overwrite.view_channel and not isinstance(target, discord.Role) and target.id not in (bot.id, *users)
    ]
    readers = [f"the role {role.name}" for role in roles if channel.permissions_for(role).view_channel]
    readers += [f"the user {guest}" for guest in guests]
    shut_out = [user_id for user_id, user in users.items() if not (user and channel.permissions_for(user).view_channel)]
    return ChannelInfo(
        id=channel.id,
        name=channel.name,
        server=server.name,
        url=channel.jump_url,
        is_forum=isinstance(channel, discord.ForumChannel),
        missing=tuple(missing_permissions(channel, bot)),
        missing_recommended=tuple(missing_recommended(channel, bot)),
        is_public=is_public(channel),
        has_strangers=counts_strangers(server, sum(user is not None for user in users.values())),
        readers=tuple(readers),
        shut_out=tuple(shut_out),
    )
