"""/continue, and the Continue buttons."""

import discord
from discord import app_commands

from bridge.discord.commands import naming
from bridge.discord.commands.answering import answer, defer, keeping_words, thread_link
from bridge.discord.context import Context


def register(tree: app_commands.CommandTree, context: Context) -> None:
    @tree.command(name="continue", description="Carry a chat on in a new one, which is told all about it")
    @app_commands.describe(
        prompt="What to do next",
        where="By default headless, and for a headless chat the editor",
        chat="By default, this thread's",
    )
    @app_commands.autocomplete(chat=naming.chat_completer(context, of_any_kind=True))
    async def carry_on(
        interaction: discord.Interaction, prompt: str = "", where: naming.Where | None = None, chat: str | None = None
    ) -> None:
        await defer(interaction)
        async with keeping_words(interaction, prompt):
            old = await naming.meant_in_history(context, interaction, chat)
            in_editor = where == "editor" if where else None
            new_id = await context.agents.continuations.carry_on(old, prompt, in_editor, str(interaction.id))
            await _tell(context, interaction, new_id)


async def pressed_in_thread(context: Context, interaction: discord.Interaction, chat_id: str, subject: str) -> None:
    await _tell(context, interaction, await context.agents.continuations.press(chat_id, subject))


async def pressed_for_old_chat(context: Context, interaction: discord.Interaction, key: str) -> None:
    """Under the last turns that `/open` shows of a chat with no thread."""
    await defer(interaction)
    old, occasion = (
        await naming.meant_in_history(context, interaction, key),
        str(interaction.message and interaction.message.id),
    )
    await _tell(context, interaction, await context.agents.continuations.carry_on(old, "", None, occasion))


async def _tell(context: Context, interaction: discord.Interaction, new_id: str) -> None:
    await answer(interaction, f"➡️ Continued in a new chat.\n{await thread_link(context, new_id)}")
