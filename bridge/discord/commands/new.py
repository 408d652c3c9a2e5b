"""/new"""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import Any

import discord
from discord import app_commands

from bridge.discord.commands import naming
from bridge.discord.commands.answering import answer, defer, thread_link
from bridge.discord.context import Context
from bridge.discord.findings import Upload
from bridge.errors import BridgeError
from bridge.redact import redact
from bridge.sync.markdown import code_block, escape
from bridge.sync.posts import shown
from bridge.sync.wording import project_name

LONGEST_QUOTED = 1500

WHICH = "Name the project to start the agent in."
EMPTY = "The prompt is empty, so no agent was started."
GONE = "That project is no longer open or included, so no agent was started."


def register(tree: app_commands.CommandTree, context: Context) -> None:
    async def complete(interaction: discord.Interaction, typed: str) -> list[app_commands.Choice[str]]:
        offered, opened = await _projects(context)
        return naming.project_choices(offered, typed, lambda workspace: "" if workspace in opened else " · not open")

    @tree.command(description="Start an agent")
    @app_commands.describe(project="By default, this thread's, or the only one that is open")
    @app_commands.autocomplete(project=complete)
    async def new(interaction: discord.Interaction, project: str | None = None) -> None:
        offered, opened = await _projects(context)
        workspace = naming.named_project(offered, project) if project else _usual(context, interaction, offered, opened)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(naming.PATIENCE / 2):
                if obstacle := await context.agents.new_chats.obstacle(workspace):  # before a prompt is typed in vain
                    raise BridgeError(obstacle)
        await interaction.response.send_modal(_modal(workspace))


async def _projects(context: Context) -> tuple[list[str], list[str]]:
    """All that can be named, and those of them that are open."""
    opened: list[str] = []
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(naming.PATIENCE):
            opened = await context.agents.new_chats.open_projects()
    return list(dict.fromkeys([*opened, *naming.workspaces(context)])), opened


def _usual(context: Context, interaction: discord.Interaction, offered: list[str], opened: list[str]) -> str:
    here = context.store.bindings.of_thread(interaction.channel_id)
    if here and here.workspace and here.workspace in offered:
        return here.workspace
    channel_id = here.channel_id if here else getattr(interaction.channel, "parent_id", None) or interaction.channel_id
    candidates = [place for place in opened or offered if context.settings.channel_for(place) == channel_id]
    if len(candidates) != 1:
        raise BridgeError(WHICH)
    return candidates[0]


def _modal(workspace: str) -> discord.ui.Modal:
    title = f"New agent in {shown(project_name(workspace), 30)}"
    modal = discord.ui.Modal(title=title, custom_id=f"new:{naming.key(workspace)}")
    prompt: discord.ui.TextInput[Any] = discord.ui.TextInput(custom_id="prompt", style=discord.TextStyle.long)
    modal.add_item(discord.ui.Label(text="Prompt", component=prompt))
    modal.stop()  # `buttons.pressed` dispatches it, so that a prompt typed across a restart is not lost
    return modal


async def submitted(context: Context, interaction: discord.Interaction, subject: str) -> None:
    await defer(interaction)
    data: Mapping[str, Any] = interaction.data or {}
    prompt: str = data["components"][0]["component"]["value"]
    if not prompt.strip():
        raise BridgeError(EMPTY)
    try:
        offered = [*await context.agents.new_chats.open_projects(), *naming.workspaces(context)]
        workspace = next((place for place in offered if naming.key(place) == subject), None)
        if workspace is None:
            raise BridgeError(GONE)
        chat_id = await context.agents.new_chats.start(workspace, prompt)
    except BridgeError as error:
        await _hand_back(interaction, str(error), redact(prompt))
        return
    project = escape(shown(project_name(workspace), 60))
    await answer(interaction, f"🚀 Started an agent in **{project}**.\n{await thread_link(context, chat_id)}")


async def _hand_back(interaction: discord.Interaction, why: str, prompt: str) -> None:
    """Discord keeps nothing of a modal."""
    if len(prompt) > LONGEST_QUOTED:
        await answer(interaction, f"{why}\nYour prompt is attached.", file=Upload("prompt.txt", prompt.encode()))
    else:
        await answer(interaction, f"{why}\nYour prompt:\n{code_block(prompt)}")
