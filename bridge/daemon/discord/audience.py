"""Whether strangers can read a channel: it is open to everyone on a server that has members besides ours.

Without the privileged members intent, Discord neither lists a server's members nor reports one who joins or leaves.
It does give an approximate count, and says of any one user whether they are a member. So the count is polled.
"""

from collections.abc import Collection, Iterable

import discord

from bridge.daemon.discord.permissions import ParentChannel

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
