"""/verbosity"""

from dataclasses import replace
from typing import Literal

import discord
from discord import app_commands

from bridge.discord.commands import naming
from bridge.discord.commands.answering import answer, defer
from bridge.discord.context import Context
from bridge.model import Verbosity

SHOWS: dict[Verbosity, str] = {
    "final": "only each turn's answer",
    "normal": "prompts, the agent's prose and its progress",
    "full": "prompts, prose, progress, thinking and tool output",
}


def register(tree: app_commands.CommandTree, context: Context) -> None:
    @tree.command(description="How much of its chat a thread shows from now on")
    @app_commands.describe(level="Leave it out to see the present level", chat="By default, this thread's")
    @app_commands.autocomplete(chat=naming.chat_completer(context))
    async def verbosity(
        interaction: discord.Interaction,
        level: Literal["final", "normal", "full", "default"] | None = None,
        chat: str | None = None,
    ) -> None:
        await defer(interaction)
        binding = naming.meant_thread(context, interaction, chat)
        if level:
            own = None if level == "default" else level
            binding = await context.store.bindings.change(binding.chat_id, lambda now: replace(now, verbosity=own))
        current = binding.verbosity or context.settings.sync.verbosity
        source = "" if binding.verbosity else ", as in the config"
        await answer(interaction, f"<#{binding.thread_id}> is at **{current}**{source}: it shows {SHOWS[current]}.")
