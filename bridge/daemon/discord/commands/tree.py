"""The tree of all slash commands: who may use them, how a failure is reported, and publishing them to Discord."""

from typing import TYPE_CHECKING

import discord
from discord import app_commands

from bridge.daemon.discord.access import admit_interaction
from bridge.daemon.discord.commands import advertised, agents, chats, files, history, shipping, undo
from bridge.daemon.discord.commands.answering import answer_failure
from bridge.daemon.wording import digest

if TYPE_CHECKING:
    from bridge.daemon.app import App


class Tree(app_commands.CommandTree):
    """Holds every slash command, and checks access before each."""

    def __init__(self, client: discord.Client, app: "App") -> None:
        super().__init__(client)
        self._app = app
        for subject in (chats, agents, advertised, files, undo, shipping, history):  # in the order of `/help`
            subject.register(self, app)

    async def interaction_check(self, interaction: discord.Interaction, /) -> bool:
        """Return whether this user may use a command here."""
        return await admit_interaction(self._app, interaction)

    async def on_error(self, interaction: discord.Interaction, error: app_commands.AppCommandError, /) -> None:
        """Answer a command that has failed with the cause."""
        await answer_failure(interaction, error.__cause__ or error)

    async def publish(self, guild: discord.Guild) -> None:
        """Register the commands with a server if they have changed. Discord limits how many a day may be created."""
        facts, key = self._app.store.facts, f"commands:{self.client.application_id}:{guild.id}"
        joined_at = guild.me.joined_at  # leaving a server takes the commands with it
        commands_hash = digest(joined_at, [command.to_dict(self) for command in self.get_commands()])
        if facts.get(key) != commands_hash:
            self.copy_global_to(guild=guild)
            await self.sync(guild=guild)
            await facts.set(key, commands_hash)
