"""Shows a reply's state as a reaction on its message."""

import logging
from dataclasses import replace

import discord

from bridge.discord import codes
from bridge.discord.buckets import without_waiting
from bridge.discord.context import Context
from bridge.sync.inbox import Reply
from bridge.sync.posts import Item, Post
from bridge.sync.reply_notes import DELIVERED, outdated_reactions, reaction_for

log = logging.getLogger(__name__)

DELIVERED_UNMARKED = f"{DELIVERED} Delivered.\n-# Discord refuses the bot's reaction here. Have you blocked the bot?"


async def react(context: Context, thread: discord.PartialMessageable, reply: Reply) -> None:
    message, reaction = thread.get_partial_message(reply.id), reaction_for(reply)
    try:
        with without_waiting():  # Discord takes four a second, and posts can go in between
            await message.add_reaction(reaction)
        for outdated in outdated_reactions(reply):
            await message.remove_reaction(outdated, discord.Object(context.link.bot_id))
    except discord.HTTPException as error:
        is_about_the_message = error.status in (400, 404) or error.code == codes.REACTION_BLOCKED
        if not is_about_the_message or error.code in codes.ABOUT_THE_THREAD:
            raise
        log.debug("Message %s takes no reaction: %s", reply.id, error)
        if reaction == DELIVERED and error.status != 404:  # every other outcome has a note of its own
            note = Post(DELIVERED_UNMARKED, reply_to=reply.id)
            await context.store.outbox.add(reply.chat_id, Item(f"reply:{reply.id}:unmarked", (note,)))
    await context.store.inbox.change(reply.id, lambda latest: replace(latest, reaction=reaction))
