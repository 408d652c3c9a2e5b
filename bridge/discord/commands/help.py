"""/help"""

import discord
from discord import app_commands

from bridge.discord.commands.answering import answer
from bridge.discord.context import Context

BASICS = (
    "**Each Cursor chat has a thread.** Write there, with pictures or files if you like, and its agent gets it. "
    "Write in the channel to start a new agent.\n"
    "-# ⏳ waiting, so you can still edit or delete it · ✅ delivered · ❓ may not have arrived · ❌ not delivered · "
    "➡️ went to a new chat"
)
AGENTS_FILES = "-# An agent can post a file in its own thread: ask it to run `cursor-bridge send FILE`."


def register(tree: app_commands.CommandTree, context: Context) -> None:
    @tree.command(description="How to use the bridge")
    async def help(interaction: discord.Interaction) -> None:
        commands = (each for each in tree.get_commands() if isinstance(each, app_commands.Command))
        lines = [f"`/{command.name}` {command.description}" for command in commands if command.name != "help"]
        await answer(interaction, "\n".join([BASICS, "", *lines, "", AGENTS_FILES]))
