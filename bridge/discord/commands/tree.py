"""The slash commands together: who may use them, what a failure looks like, and when Discord is told of them."""

import discord
from discord import app_commands

from bridge.discord.access import admit
from bridge.discord.commands import (
    away,
    carry_on,
    chats,
    close,
    configure,
    diff,
    export,
    file,
    help,
    new,
    open,
    resume,
    search,
    stats,
    status,
    stop,
    verbosity,
)
from bridge.discord.commands.answering import answer_failure
from bridge.discord.context import Context
from bridge.sync.wording import digest

COMMANDS = (
    status,
    chats,
    open,
    new,
    carry_on,
    configure,
    stop,
    close,
    away,
    verbosity,
    diff,
    file,
    search,
    export,
    stats,
    resume,
    help,
)


class Tree(app_commands.CommandTree):
    def __init__(self, client: discord.Client, context: Context) -> None:
        super().__init__(client)
        self._context = context
        for command in COMMANDS:
            command.register(self, context)

    async def interaction_check(self, interaction: discord.Interaction, /) -> bool:
        return await admit(self._context, interaction)

    async def on_error(self, interaction: discord.Interaction, error: app_commands.AppCommandError, /) -> None:
        await answer_failure(interaction, error.__cause__ or error)

    async def publish(self, guild: discord.Guild) -> None:
        """Only when they have changed, since Discord limits how many a day may be created."""
        facts, key = self._context.store.facts, f"commands:{self.client.application_id}:{guild.id}"
        joined_at = guild.me.joined_at  # leaving a server takes the commands with it
        mark = digest(joined_at, [command.to_dict(self) for command in self.get_commands()])
        if facts.get(key) != mark:
            self.copy_global_to(guild=guild)
            await self.sync(guild=guild)
            await facts.set(key, mark)
