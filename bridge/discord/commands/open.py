"""/open"""

from collections.abc import Mapping
from typing import Any

import discord
from discord import app_commands

from bridge.discord.commands import naming
from bridge.discord.commands.answering import answer, defer, thread_link
from bridge.discord.context import Context

NO_THREAD = (
    "That chat cannot have a thread: the bridge can follow and reply to only the chats in the editor's present list, "
    "not those of Cursor's command line, its oldest layout or a subagent. `/export chat:{id}` shows it."
)


def register(tree: app_commands.CommandTree, context: Context) -> None:
    @tree.command(description="Give any of the editor's chats a thread, or reopen the one it has")
    @app_commands.describe(chat="Type part of its name or its project's")
    @app_commands.autocomplete(chat=naming.chat_completer(context))
    async def open(interaction: discord.Interaction, chat: str) -> None:
        await chosen(context, interaction, chat)


async def chosen(context: Context, interaction: discord.Interaction, given: str) -> None:
    """By the command, a search hit's button, or the menu of `/chats`, whose id names no chat."""
    await defer(interaction)
    data: Mapping[str, Any] = interaction.data or {}
    if other := await naming.only_in_history(context, given):
        await answer(interaction, f"{naming.heading(context, other)}\n{NO_THREAD.format(id=other.id)}")
        return
    chat = naming.named_chat(context, given or data["values"][0])
    await context.agents.open(chat.id)
    await answer(interaction, f"{naming.heading(context, chat)}\n{await thread_link(context, chat.id)}")
