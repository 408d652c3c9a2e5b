"""Adds the owner to a thread without a ping.

Discord pings whoever is added to a thread, but is reported to add quietly whoever is mentioned in an edit. Should that
stop, the mention in the thread's first ping adds them.
"""

import contextlib
import logging
from dataclasses import replace

import discord

from bridge.discord import codes
from bridge.discord.context import Context
from bridge.discord.poster import is_ours, send_lasting
from bridge.sync.binding import Binding

log = logging.getLogger(__name__)

JOINING = "-# Adding you to this thread"
LOOKBACK = 20


async def add_owner(context: Context, binding: Binding, thread: discord.PartialMessageable) -> None:
    """By a message that is sent, given a mention, and deleted."""
    bindings, owner = context.store.bindings, discord.Object(context.settings.owner_id)
    left: list[discord.Message] = []
    if binding.was_join_tried:
        recent = thread.history(limit=LOOKBACK)
        left = [each async for each in recent if is_ours(context, each) and each.content.startswith(JOINING)]
    else:
        await bindings.change(binding.chat_id, lambda latest: replace(latest, was_join_tried=True))
    try:
        left = left or [await send_lasting(context, thread, JOINING, thread.id, "join")]
        await left[0].edit(content=f"{JOINING}, <@{owner.id}>", allowed_mentions=discord.AllowedMentions(users=[owner]))
    except discord.HTTPException as error:
        if not codes.is_refusal(error) or codes.is_about_access(error):
            raise
        log.warning("The owner cannot be added to thread %s (%s). Its first ping will do that.", thread.id, error.text)
    for message in left:
        with contextlib.suppress(discord.NotFound):
            await message.delete()
    await bindings.change(binding.chat_id, lambda latest: replace(latest, has_owner=True))
