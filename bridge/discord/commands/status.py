"""/status"""

import discord
from discord import app_commands

from bridge.discord.context import Context
from bridge.redact import redact
from bridge.sync.markdown import clip


def register(tree: app_commands.CommandTree, context: Context) -> None:
    @tree.command(description="Is the bridge well, and can a reply get through?")
    async def status(interaction: discord.Interaction) -> None:
        await interaction.response.defer(ephemeral=True)
        lines = await context.agents.status_lines()
        await interaction.followup.send(clip(redact("\n".join(lines)), 2000), ephemeral=True)
