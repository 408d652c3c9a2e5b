"""/stop"""

import discord
from discord import app_commands

from bridge.discord.commands import naming
from bridge.discord.commands.answering import answer, defer
from bridge.discord.context import Context


def register(tree: app_commands.CommandTree, context: Context) -> None:
    @tree.command(description="End the agent's turn")
    @app_commands.describe(chat="By default, this thread's")
    @app_commands.autocomplete(chat=naming.chat_completer(context))
    async def stop(interaction: discord.Interaction, chat: str | None = None) -> None:
        await defer(interaction)
        await answer(
            interaction, await context.agents.turns.stop(naming.meant_chat(context, interaction, chat).id, None)
        )
