"""/resume"""

import discord
from discord import app_commands

from bridge.discord.commands.answering import answer, defer
from bridge.discord.context import Context

RESUMED = "▶️ Pasting is on again, and waiting replies will go now."
NOT_PAUSED = "Pasting was not paused, so nothing was done. `/status` says what each route lacks."


def register(tree: app_commands.CommandTree, context: Context) -> None:
    @tree.command(description="Allow pasting again, after a paste landed in the wrong chat")
    async def resume(interaction: discord.Interaction) -> None:
        await defer(interaction)
        await answer(interaction, RESUMED if await context.agents.resume_paste() else NOT_PAUSED)
