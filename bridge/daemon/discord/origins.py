"""Notices when a message that began a chat is edited or deleted, so that its words leave that chat's thread too."""

import contextlib
from collections.abc import Mapping

import discord

from bridge.base.model import ChatHead
from bridge.daemon.discord.api import MESSAGES_PER_PAGE
from bridge.daemon.discord.context import Context
from bridge.daemon.discord.mentions import strip_mention
from bridge.daemon.mirror.binding import thread_title
from bridge.daemon.store.take_backs import Origin


class Origins:
    """Watches the messages that chats were started with."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._workers = context.workers("Reading the message that began a chat", self._step)
        self._checkers = context.workers("Looking for changes to messages that began chats", self._check_channel)
        context.on_deleted.append(self.note_change)

    def note_change(self, message_id: int) -> None:
        """Have an edited or deleted message checked, if it began a chat or is beginning one."""
        take_backs = self._context.store.take_backs
        if message_id in take_backs.launching:
            take_backs.launching[message_id] = True
        if self._find(message_id):
            self._workers.wake(str(message_id))

    def catch_up(self) -> None:
        """Look for what was edited or deleted during a gap."""
        for origin in self._context.store.take_backs.list_origins():
            self._checkers.wake(str(origin.channel_id))

    async def _check_channel(self, key: str) -> float | None:
        context, channel_id = self._context, int(key)
        if not context.link.is_up:
            return context.timings.retry_first
        origins = [each for each in context.store.take_backs.list_origins() if each.channel_id == channel_id]
        edit_times = {origin.message_id: origin.edited_at for origin in origins}
        try:
            changed = await find_changed(context.link.place(channel_id), edit_times)
        except discord.Forbidden:
            return None  # getting access back is a gap too
        except discord.NotFound:
            changed = set(edit_times)
        for message_id in changed:
            self._workers.wake(str(message_id))
        return None

    def _find(self, message_id: int) -> Origin | None:
        origins = self._context.store.take_backs.list_origins()
        return next((origin for origin in origins if origin.message_id == message_id), None)

    async def _step(self, key: str) -> float | None:
        if not self._context.link.is_up:
            return self._context.timings.retry_first
        if origin := self._find(int(key)):
            with contextlib.suppress(discord.Forbidden):  # getting access back is a gap, after which it is read again
                await check_origin(self._context, origin)
        return None


def read_edit_time(message: discord.Message) -> float:
    """Return when a message was last edited, or 0 if it never was."""
    return message.edited_at.timestamp() if message.edited_at else 0


async def find_changed(place: discord.PartialMessageable, edit_times: Mapping[int, float]) -> set[int]:
    """Return the messages that were edited after the times given, or are missing from a channel's history.

    Each request starts at the next message that is asked about, so long stretches between them cost nothing.
    Fetch a message before taking it for deleted: a bot that may not read the history is given an empty one.
    """
    changed = set(edit_times)
    read_up_to = 0
    for message_id in sorted(edit_times):
        if message_id <= read_up_to:
            continue
        history = place.history(limit=MESSAGES_PER_PAGE, after=discord.Object(message_id - 1))
        page = [message async for message in history]
        for message in page:
            if message.id in edit_times and read_edit_time(message) <= edit_times[message.id]:
                changed.discard(message.id)
        if len(page) < MESSAGES_PER_PAGE:
            break
        read_up_to = page[-1].id
    return changed


async def check_origin(context: Context, origin: Origin) -> None:
    """Read the message that began a chat, and take its words back if it has changed."""
    try:
        message = await context.link.place(origin.channel_id).fetch_message(origin.message_id)
    except discord.NotFound:
        await context.store.take_backs.take_back_origin(origin, thread_title(ChatHead(origin.chat_id)), None)
        return
    if read_edit_time(message) > origin.edited_at:
        title = thread_title(ChatHead(origin.chat_id), strip_mention(message, context.link.bot_id))
        await context.store.take_backs.take_back_origin(origin, title, read_edit_time(message))
