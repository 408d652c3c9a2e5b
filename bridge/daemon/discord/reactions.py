"""Shows a reply's state as a reaction on its message."""

import logging
from dataclasses import replace

import discord

from bridge.daemon.discord import codes
from bridge.daemon.discord.buckets import without_waiting
from bridge.daemon.discord.context import Context
from bridge.daemon.mirror.posts import Item, Post
from bridge.daemon.replies.notes import DELIVERED, outdated_reactions, reaction_for
from bridge.daemon.replies.states import Reply

log = logging.getLogger(__name__)

REACTION_PAUSE_SECONDS = 0.26  # between two requests, whose shared limit discord.py would learn only from a 429
DELIVERED_UNMARKED = f"{DELIVERED} Delivered.\n-# Discord refuses the bot's reaction here. Have you blocked the bot?"


class Reactions:
    """Updates reactions one request at a time, since Discord takes four a second and posts should go in between."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._begun: dict[int, tuple[str, list[str]]] = {}  # by reply: what has been added, and what is yet to go

    async def step(self, thread: discord.PartialMessageable, reply: Reply) -> bool:
        """Add a reply's reaction, or remove one outdated reaction. Return whether the message is now up to date."""
        context, message, reaction = self._context, thread.get_partial_message(reply.id), reaction_for(reply)
        added, outdated = self._begun.get(reply.id, ("", []))
        try:
            with without_waiting():
                if added == reaction:
                    await message.remove_reaction(outdated[0], discord.Object(context.link.bot_id))
                    outdated = outdated[1:]
                else:
                    await message.add_reaction(reaction)
                    outdated = outdated_reactions(reply)
        except discord.HTTPException as error:
            if not codes.is_refusal(error) or codes.is_about_access(error):
                raise
            log.debug("Message %s takes no reaction: %s", reply.id, error)
            if reaction == DELIVERED and error.status != 404:  # every other outcome has a note of its own
                note = Post(DELIVERED_UNMARKED, reply_to=reply.id)
                await context.store.outbox.add(reply.chat_id, Item(f"reply:{reply.id}:unmarked", (note,)))
            outdated = []
        if outdated:
            self._begun[reply.id] = reaction, outdated
            return False
        self._begun.pop(reply.id, None)
        await context.store.inbox.change(reply.id, lambda latest: replace(latest, reaction=reaction))
        return True
