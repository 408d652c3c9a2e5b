"""/status"""

import discord
from discord import app_commands

from bridge.discord.commands.answering import answer, defer
from bridge.discord.context import Context


def register(tree: app_commands.CommandTree, context: Context) -> None:
    @tree.command(description="Is the bridge well, and can a reply get through?")
    async def status(interaction: discord.Interaction) -> None:
        await defer(interaction)
        await answer(interaction, await context.agents.status_text())
