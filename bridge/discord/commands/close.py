"""/close"""

import discord
from discord import app_commands

from bridge.discord.commands import naming
from bridge.discord.commands.answering import answer
from bridge.discord.context import Context
from bridge.sync.binding import told

CLOSING = "Closing <#{thread}>. It stays closed until you write there, use `/open`, or start a new turn in Cursor."
KEEPS_WORKING = " The agent goes on working; `/stop` ends its turn."
LOCKED = "<#{thread}> is locked, so the bridge leaves it alone. Unlock it first."


def register(tree: app_commands.CommandTree, context: Context) -> None:
    @tree.command(description="Close a chat's thread. The chat stays as it is in Cursor")
    @app_commands.describe(chat="By default, this thread's")
    @app_commands.autocomplete(chat=naming.chat_completer(context))
    async def close(interaction: discord.Interaction, chat: str | None = None) -> None:
        binding = naming.meant_thread(context, interaction, chat)
        if binding.state.is_locked:
            await answer(interaction, LOCKED.format(thread=binding.thread_id))
            return
        # The answer goes first, since a closed thread may not take one.
        busy = KEEPS_WORKING if binding.mirror.phase == "running" else ""
        await answer(interaction, CLOSING.format(thread=binding.thread_id) + busy)
        await context.store.bindings.change(binding.chat_id, lambda latest: told(latest, "user_closes"))
