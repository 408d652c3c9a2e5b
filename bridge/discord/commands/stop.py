"""/stop, and the Stop button."""

import discord
from discord import app_commands

from bridge.discord.commands import naming
from bridge.discord.commands.answering import answer, defer, view_with
from bridge.discord.context import Context
from bridge.errors import StopEndsReachError


def register(tree: app_commands.CommandTree, context: Context) -> None:
    @tree.command(description="End the agent's turn")
    @app_commands.describe(chat="By default, this thread's")
    @app_commands.autocomplete(chat=naming.chat_completer(context))
    async def stop(interaction: discord.Interaction, chat: str | None = None) -> None:
        await defer(interaction)
        await stop_turn(context, interaction, naming.meant_chat(context, interaction, chat).id, None)


async def stop_turn(context: Context, interaction: discord.Interaction, chat_id: str, subject: str | None) -> None:
    try:
        await answer(interaction, await context.agents.turns.stop(chat_id, subject))
    except StopEndsReachError as warning:
        custom_id, style = f"halt:{warning.subject}:{chat_id}", discord.ButtonStyle.danger
        await answer(
            interaction,
            str(warning),
            view_with([discord.ui.Button(label="Stop anyway", style=style, custom_id=custom_id)]),
        )


async def pressed_anyway(context: Context, interaction: discord.Interaction, subject: str) -> None:
    await defer(interaction)
    turn, _, chat_id = subject.partition(":")
    await answer(interaction, await context.agents.turns.stop(chat_id, turn, is_warned=True))
