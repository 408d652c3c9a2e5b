"""Where a channel's overview is: one message, or in a forum one post. It is looked for before it is ever made."""

import logging

import discord

from bridge.discord import codes
from bridge.discord.context import Context
from bridge.discord.labels import tags_for
from bridge.discord.poster import is_ours, require_history, send_lasting
from bridge.sync.overview import MARK

log = logging.getLogger(__name__)

POST_NAME = "Overview"
LOOKBACK = 3000
_NOBODY = discord.AllowedMentions.none()


class OverviewMessage:
    def __init__(self, context: Context, channel_id: int) -> None:
        self._context, self.channel_id = context, channel_id
        self._fact = f"overview:{channel_id}"

    def _ids(self) -> list[int]:
        """Of its channel or post, and of the message; empty before the first."""
        return [int(number) for number in self._context.store.facts.get(self._fact).split()]

    def depends_on(self, deleted_id: int) -> bool:
        return deleted_id in self._ids()

    async def show(self, text: str) -> None:
        if not await self.edit(text):
            await self._find_or_make(text)
        await self._pin_once()

    async def _find_or_make(self, text: str) -> None:
        context = self._context
        channel = context.link.channel(self.channel_id)
        require_history(context, channel.id)
        place = channel if isinstance(channel, discord.TextChannel) else await self._find_post(channel)
        if place is None:
            assert isinstance(channel, discord.ForumChannel)
            tags = tags_for(channel, None) if channel.flags.require_tag else []
            _, message = await channel.create_thread(
                name=POST_NAME, content=text, applied_tags=tags, auto_archive_duration=10080, silent=True
            )
            await self._remember(message)
        elif found := await self._find_message(place):
            await self._remember(found)
            await self.edit(text)
        else:
            message = await send_lasting(context, place, text, self._fact, *self._ids())
            await self._remember(message)

    async def edit(self, text: str) -> bool:
        """False if there is no message to edit."""
        if not self._ids():
            return False
        link, (place_id, message_id) = self._context.link, self._ids()
        message = link.place(place_id).get_partial_message(message_id)
        try:
            try:
                await message.edit(content=text, allowed_mentions=_NOBODY)
            except discord.HTTPException as error:
                if error.code != codes.THREAD_ARCHIVED:
                    raise
                post = await link.client.fetch_channel(place_id)
                if isinstance(post, discord.Thread) and not post.locked:  # a lock is how the user puts it away
                    await post.edit(archived=False)
                    await message.edit(content=text, allowed_mentions=_NOBODY)
        except discord.NotFound:
            return False
        return True

    async def _remember(self, message: discord.Message) -> None:
        await self._context.store.facts.set(self._fact, f"{message.channel.id} {message.id}")

    async def _pin_once(self) -> None:
        """As soon as the bot may, which can be long after it was made. One that the user unpins stays so."""
        link, facts, (place_id, message_id) = self._context.link, self._context.store.facts, self._ids()
        is_post, pinned = place_id != self.channel_id, f"pinned:{self.channel_id}"
        may_pin = link.may(self.channel_id, "manage_threads" if is_post else "pin_messages")
        if not may_pin or facts.get(pinned) == str(message_id):
            return
        try:
            if is_post:
                await link.client.http.edit_channel(place_id, flags=discord.ChannelFlags(pinned=True).value)
            else:
                await link.place(place_id).get_partial_message(message_id).pin()
        except discord.HTTPException as error:
            if error.status >= 500:
                raise
            log.debug("The overview cannot be pinned: %s", error)  # a forum has room for one pinned post
        await facts.set(pinned, str(message_id))

    async def _find_message(self, place: discord.TextChannel | discord.Thread) -> discord.Message | None:
        async for message in place.history(limit=LOOKBACK):
            if is_ours(self._context, message) and message.content.endswith(MARK):
                return message
        return None

    async def _find_post(self, forum: discord.ForumChannel) -> discord.Thread | None:
        context = self._context
        posts = [post for post in await forum.guild.active_threads() if post.parent_id == forum.id]
        posts += [post async for post in forum.archived_threads(limit=LOOKBACK)]
        for post in posts:
            if self.depends_on(post.id):
                return post
        for post in posts:
            is_candidate = post.owner_id == context.link.bot_id and not context.store.bindings.of_thread(post.id)
            if is_candidate and post.name == POST_NAME and await self._find_message(post):  # a chat may have that name
                return post
        return None
