"""/export"""

import discord
from discord import app_commands

from bridge.discord.commands import naming
from bridge.discord.commands.answering import answer, defer
from bridge.discord.context import Context
from bridge.discord.findings import Format

NOTE = "-# Known secrets and private files are left out. It holds code and tool output, so read it before you share it."


def register(tree: app_commands.CommandTree, context: Context) -> None:
    @tree.command(description="A whole chat as a file")
    @app_commands.describe(format="By default, markdown", chat="By default, this thread's")
    @app_commands.autocomplete(chat=naming.chat_completer(context, of_any_kind=True))
    async def export(interaction: discord.Interaction, format: Format = "markdown", chat: str | None = None) -> None:
        await defer(interaction)
        head = await naming.meant_in_history(context, interaction, chat)
        file = await context.agents.history.export(head.id, format)
        await answer(interaction, f"{naming.heading(context, head)}\n{NOTE}", file=file)
