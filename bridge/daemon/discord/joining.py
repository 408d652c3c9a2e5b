"""Adds the owner to a thread without a ping.

Discord pings whoever is added to a thread, but is reported to add quietly whoever is mentioned in an edit. Should that
stop, the mention in the thread's first ping adds them.
"""

import contextlib
import logging
from dataclasses import replace

import discord

from bridge.daemon.discord import codes
from bridge.daemon.discord.context import Context
from bridge.daemon.discord.poster import is_from_bot, send_recreatable
from bridge.daemon.mirror.binding import Binding

log = logging.getLogger(__name__)

JOINING = "-# Adding you to this thread"
JOIN_LOOKBACK = 20


async def add_owner(context: Context, binding: Binding, thread: discord.PartialMessageable) -> None:
    """Add the owner to a thread by sending a message, editing a mention into it, and deleting it."""
    bindings, owner = context.store.bindings, discord.Object(context.settings.owner_id)
    messages: list[discord.Message] = []
    if binding.was_join_tried:
        recent = thread.history(limit=JOIN_LOOKBACK)
        messages = [each async for each in recent if is_from_bot(context, each) and each.content.startswith(JOINING)]
    else:
        await bindings.change(binding.chat_id, lambda latest: replace(latest, was_join_tried=True))
    try:
        messages = messages or [await send_recreatable(context, thread, JOINING, thread.id, "join")]
        await messages[0].edit(
            content=f"{JOINING}, <@{owner.id}>", allowed_mentions=discord.AllowedMentions(users=[owner])
        )
    except discord.HTTPException as error:
        if not codes.is_refusal(error) or codes.is_about_access(error):
            raise
        log.warning("The owner cannot be added to thread %s (%s). Its first ping will do that.", thread.id, error.text)
    for message in messages:
        with contextlib.suppress(discord.NotFound):
            await message.delete()
    await bindings.change(binding.chat_id, lambda latest: replace(latest, has_owner=True))
