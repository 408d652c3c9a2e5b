"""Notices when a message that began a chat is edited or deleted, so that its words leave that chat's thread too."""

import contextlib

import discord

from bridge.discord import mentions
from bridge.discord.context import Context
from bridge.model import ChatHead
from bridge.store.take_backs import Origin
from bridge.sync.binding import thread_title

MAX_CHECKED_AFTER_GAP = 20  # of the latest origins


class Origins:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._workers = context.workers("Reading the message that began a chat", self._step)
        context.on_deleted.append(self.hear_change)

    def hear_change(self, message_id: int) -> None:
        take_backs = self._context.store.take_backs
        if message_id in take_backs.launching:
            take_backs.launching[message_id] = True
        if self._find(message_id):
            self._workers.wake(str(message_id))

    def catch_up(self) -> None:
        for origin in self._context.store.take_backs.list_origins()[-MAX_CHECKED_AFTER_GAP:]:
            self._workers.wake(str(origin.message_id))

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
    return message.edited_at.timestamp() if message.edited_at else 0


async def check_origin(context: Context, origin: Origin) -> None:
    """Read the message that began a chat, and take its words back if it has changed."""
    try:
        message = await context.link.place(origin.channel_id).fetch_message(origin.message_id)
    except discord.NotFound:
        await context.store.take_backs.take_back_origin(origin, thread_title(ChatHead(origin.chat_id)), None)
        return
    if read_edit_time(message) > origin.edited_at:
        title = thread_title(ChatHead(origin.chat_id), mentions.strip_mention(message, context.link.bot_id))
        await context.store.take_backs.take_back_origin(origin, title, read_edit_time(message))
