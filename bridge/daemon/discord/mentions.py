"""Recognises and strips mentions of the bot, which people use to learn what it does. They mean nothing to agents."""

import re

import discord

MENTION_IN_THREAD = (
    "There is no need to mention me: all that you write here goes to this chat's agent. `/help` lists the rest."
)
MENTION_ELSEWHERE = "Write in a chat's thread to answer its agent, or use `/new` to start one. `/help` lists the rest."
MENTION_BESIDE_OFFER = "-# There is no need to mention me. `/help` lists what I can do."

_NO_TASK = re.compile(r"[\s?!.,/]*+(?:help|hi|hello|hey)?[\s?!.]*+", re.IGNORECASE)


def strip_mention(message: discord.Message, bot_id: int) -> str:
    """Return a message's text without mentions of the bot, or of its role, which Discord offers under the same name."""
    guilds = message._state.guilds  # a message from a thread's history does not know its own
    names = [f"!?{bot_id}", *(f"&{guild.self_role.id}" for guild in guilds if guild.self_role)]
    return re.sub(rf"<@(?:{'|'.join(names)})>[,:]? ?", "", message.content)


def is_mentioned(message: discord.Message, bot_id: int) -> bool:
    """Return whether a message mentions the bot or its role."""
    return strip_mention(message, bot_id) != message.content


def only_calls_bot(message: discord.Message, bot_id: int) -> bool:
    """Return whether a message mentions the bot, and has nothing in it for an agent."""
    has_no_task = not message.attachments and bool(_NO_TASK.fullmatch(strip_mention(message, bot_id)))
    return has_no_task and is_mentioned(message, bot_id)
