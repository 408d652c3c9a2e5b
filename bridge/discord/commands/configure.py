"""/model and /mode"""

from itertools import islice

import discord
from discord import app_commands

from bridge.discord.commands import naming
from bridge.discord.commands.answering import answer, defer
from bridge.discord.context import Context
from bridge.live import Setting
from bridge.sync.posts import shown


def register(tree: app_commands.CommandTree, context: Context) -> None:
    for setting in ("model", "mode"):
        _register_one(tree, context, setting)


def _register_one(tree: app_commands.CommandTree, context: Context, setting: Setting) -> None:
    @tree.command(name=setting, description=f"Choose this headless agent's {setting}")
    @app_commands.describe(name="Leave it out to see the present one")
    @app_commands.autocomplete(name=choice_completer(context, setting, is_for_thread=True))
    async def configure(interaction: discord.Interaction, name: str | None = None) -> None:
        await defer(interaction)
        chat = naming.meant_chat(context, interaction, None)
        await answer(interaction, await context.agents.turns.configure(chat.id, setting, name))


def choice_completer(context: Context, setting: Setting, is_for_thread: bool = False) -> naming.Completer:
    async def complete(interaction: discord.Interaction, typed: str) -> list[app_commands.Choice[str]]:
        here = context.store.bindings.of_thread(interaction.channel_id) if is_for_thread else None
        offered = context.agents.new_chats.list_choices(here.chat_id if here else None, setting)
        once_each = {each.value: each for each in offered}.values()  # two routes can offer the same
        matching = (each for each in once_each if naming.has_words(f"{each.name} {each.value}", typed))
        return [
            app_commands.Choice(name=shown(each.name, 90) + " · now" * each.is_current, value=naming.key(each.value))
            for each in islice(matching, naming.MOST_CHOICES)
        ]

    return complete
