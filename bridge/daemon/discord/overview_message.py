"""Where a channel's overview is: one message, or in a forum one post. If there are ever two, the older one counts."""

import contextlib
import logging

import discord

from bridge.daemon.discord import codes
from bridge.daemon.discord.api import MESSAGES_PER_PAGE
from bridge.daemon.discord.commands.answering import NO_MENTIONS
from bridge.daemon.discord.context import Context
from bridge.daemon.discord.labels import list_forum_posts, tags_for
from bridge.daemon.discord.poster import is_from_bot, require_history, send_recreatable
from bridge.daemon.mirror.overview import MARK, OVERVIEW_POST

log = logging.getLogger(__name__)

OVERVIEW_LOOKBACK = 3000


def is_overview(context: Context, message: discord.Message) -> bool:
    """Return whether a message is an overview. None in a chat's thread is, since an agent could imitate one."""
    is_in_a_chat = context.store.bindings.of_thread(message.channel.id) is not None
    return is_from_bot(context, message) and message.content.endswith(MARK) and not is_in_a_chat


class OverviewMessage:
    """Finds, posts, edits and pins one channel's overview."""

    def __init__(self, context: Context, channel_id: int) -> None:
        self._context, self.channel_id = context, channel_id
        self._fact = f"overview:{channel_id}"
        # Of its channel or post, and of the message. Both are 0 before the first.
        self._place_id, self.id = map(int, (context.store.facts.get(self._fact) or "0 0").split())
        self._lookback = OVERVIEW_LOOKBACK  # after a search in vain, only a new message can be an overview

    @property
    def is_remembered(self) -> bool:
        """Whether this store has written to this message before."""
        return self._context.store.facts.get(self._fact) == f"{self._place_id} {self.id}"

    def depends_on(self, deleted_id: int) -> bool:
        """Return whether a deleted id is that of the overview, or of the post that holds it."""
        return deleted_id in (self._place_id, self.id)

    async def find(self) -> discord.Message | None:
        """Return the overview as it is now, whichever machine wrote it."""
        if self.id:
            with contextlib.suppress(discord.NotFound):
                return await self._context.link.place(self._place_id).fetch_message(self.id)
        if found := await self._search(self._lookback):
            self._follow(found)
        else:
            self._lookback = MESSAGES_PER_PAGE
        return found

    async def make(self, text: str) -> discord.Message | None:
        """Post a new overview. Return an older one if another machine has just done the same."""
        context = self._context
        channel = context.link.channel(self.channel_id)
        require_history(context, channel.id)
        place = channel if isinstance(channel, discord.TextChannel) else await self._find_own_post()
        if place is None:
            assert isinstance(channel, discord.ForumChannel)
            tags = tags_for(channel, None) if channel.flags.require_tag else []
            _, message = await channel.create_thread(
                name=OVERVIEW_POST, content=text, applied_tags=tags, auto_archive_duration=10080, silent=True
            )
        else:
            message = await send_recreatable(context, place, text, self._fact, self._place_id, self.id)
        self._follow(message)
        oldest = await self._search(MESSAGES_PER_PAGE)
        return oldest if oldest and oldest.id < message.id else None

    async def give_way_to(self, older: discord.Message, delete_own: bool) -> None:
        """Use an older overview from now on, and with `delete_own`, delete the one that we made."""
        link = self._context.link
        if delete_own and self.id > older.id:
            with contextlib.suppress(discord.NotFound, discord.Forbidden):
                await link.place(self._place_id).get_partial_message(self.id).delete()
                if self._place_id not in (self.channel_id, older.channel.id):
                    await link.client.http.delete_channel(self._place_id)
        self._follow(older)

    async def edit(self, text: str) -> bool:
        """Replace the overview's text, reopening its post if need be. Return False if there is no message to edit."""
        if not self.id:
            return False
        link = self._context.link
        message = link.place(self._place_id).get_partial_message(self.id)
        try:
            try:
                await message.edit(content=text, allowed_mentions=NO_MENTIONS)
            except discord.HTTPException as error:
                if error.code != codes.THREAD_ARCHIVED:
                    raise
                post = await link.client.fetch_channel(self._place_id)
                if isinstance(post, discord.Thread) and not post.locked:  # a lock is how the user puts it away
                    await post.edit(archived=False)
                    await message.edit(content=text, allowed_mentions=NO_MENTIONS)
        except discord.NotFound:
            return False
        return True

    async def remember_and_pin(self) -> None:
        """Store the overview's id, and pin it once. That is as soon as the bot may, and never after a user's unpin."""
        link, facts = self._context.link, self._context.store.facts
        await facts.set(self._fact, f"{self._place_id} {self.id}")
        is_post, pinned = self._place_id != self.channel_id, f"pinned:{self.channel_id}"
        may_pin = link.may(self.channel_id, "manage_threads" if is_post else "pin_messages")
        if not may_pin or facts.get(pinned) == str(self.id):
            return
        try:
            if is_post:
                await link.client.http.edit_channel(self._place_id, flags=discord.ChannelFlags(pinned=True).value)
            else:
                await link.place(self._place_id).get_partial_message(self.id).pin()
        except discord.HTTPException as error:
            if error.status >= 500:
                raise
            log.debug("The overview cannot be pinned: %s", error)  # a forum has room for one pinned post
        await facts.set(pinned, str(self.id))

    def _follow(self, message: discord.Message) -> None:
        """Take this message as the overview."""
        self._place_id, self.id = message.channel.id, message.id
        self._lookback = OVERVIEW_LOOKBACK

    async def _search(self, lookback: int) -> discord.Message | None:
        """Look for an overview among the channel's last `lookback` messages or archived posts."""
        context = self._context
        channel = context.link.channel(self.channel_id)
        require_history(context, channel.id)
        if isinstance(channel, discord.TextChannel):
            return await self._search_in(channel, lookback)
        for post in await list_forum_posts(channel, lookback):
            is_named_so = post.owner_id == context.link.bot_id and post.name == OVERVIEW_POST
            if (is_named_so or post.id == self._place_id) and (found := await self._search_in(post, MESSAGES_PER_PAGE)):
                return found
        return None

    async def _search_in(self, place: discord.TextChannel | discord.Thread, lookback: int) -> discord.Message | None:
        """Return the oldest overview among the latest page of messages, or else the first one beyond it."""
        found, seen = None, 0
        async for message in place.history(limit=lookback):
            seen += 1
            if is_overview(self._context, message):
                found = message
            if found and seen >= MESSAGES_PER_PAGE:
                break
        return found

    async def _find_own_post(self) -> discord.Thread | None:
        """Return the forum post whose overview message was deleted, if the post is still there."""
        if not self._place_id:
            return None
        try:
            post = await self._context.link.client.fetch_channel(self._place_id)
        except discord.NotFound:
            return None
        return post if isinstance(post, discord.Thread) else None
