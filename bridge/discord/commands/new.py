"""/new"""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

import discord
from discord import app_commands

from bridge.discord.commands import naming
from bridge.discord.commands.answering import answer, defer, keeping_words, thread_link
from bridge.discord.commands.configure import choice_completer
from bridge.discord.context import Context
from bridge.errors import BridgeError
from bridge.live import Order, Setting
from bridge.model import ChatHead, find_project_of
from bridge.sync.markdown import escape
from bridge.sync.posts import shown
from bridge.sync.wording import digest, project_name

LONGEST_CARRIED = 30  # characters of a model or mode in a form's id, which has room for 100 in all

WHICH = "Name the project to start the agent in."
EMPTY = "The prompt is empty, so no agent was started."
GONE = "That project is no longer open or included, so no agent was started."
STARTED = "🚀 Started an agent in **{project}**.\n{link}"


def register(tree: app_commands.CommandTree, context: Context) -> None:
    async def complete(interaction: discord.Interaction, typed: str) -> list[app_commands.Choice[str]]:
        offered, opened = await list_projects(context)
        return naming.project_choices(offered, typed, lambda workspace: " · open" if workspace in opened else "")

    @tree.command(description="Start an agent")
    @app_commands.describe(
        project="By default, this thread's, or the only one that is open",
        prompt="Leave it out to write several lines in a form",
        where="In Cursor's editor, or headless, where all of it can be driven from here",
        model="By default, the one last used",
        mode="Such as agent, plan or ask",
        worktree="Work on a new branch in a git worktree, apart from your own files",
    )
    @app_commands.autocomplete(
        project=complete, model=choice_completer(context, "model"), mode=choice_completer(context, "mode")
    )
    async def new(
        interaction: discord.Interaction,
        project: str | None = None,
        prompt: str | None = None,
        where: naming.Where | None = None,
        model: str = "",
        mode: str = "",
        worktree: bool = False,
    ) -> None:
        if prompt:
            await defer(interaction)
        async with keeping_words(interaction, prompt):
            offered, opened = await list_projects(context)
            if project:
                workspace = naming.named_project(offered, project)
            else:
                workspace = await _usual(context, interaction, offered, opened)
            order = make_order(context, workspace, where, model, mode, worktree)
            if prompt:
                await answer(interaction, await start(context, order, prompt, str(interaction.id)))
                return
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(naming.PATIENCE / 2):
                    if obstacle := await context.agents.new_chats.obstacle(order):  # before a prompt is typed in vain
                        raise BridgeError(obstacle)
            carried = [naming.key(workspace), where or "", _shorten(model), _shorten(mode), "w" * worktree]
            await interaction.response.send_modal(_modal(workspace, ":".join(carried)))


def make_order(
    context: Context, workspace: str, where: str | None = None, model: str = "", mode: str = "", worktree: bool = False
) -> Order:
    given: dict[Setting, str] = {"model": model, "mode": mode}
    settings = {setting: _spell_out(context, setting, typed) for setting, typed in given.items() if typed.strip()}
    prefers_editor = not (context.settings.headless.by_default or settings)  # only a headless agent checks a name
    draft = ChatHead("", workspace=workspace, is_draft=True)
    return Order(draft, where == "editor" if where else None, prefers_editor, settings, worktree)


def _spell_out(context: Context, setting: Setting, typed: str) -> str:
    """The value that autocomplete or a form had to stand a key for."""
    values = (choice.value for choice in context.agents.new_chats.list_choices(None, setting))
    return next((value for value in values if naming.key(value) == typed), typed)


async def start(context: Context, order: Order, prompt: str, occasion: str) -> str:
    """Returns the answer for the user."""
    return await describe_start(context, order, await launch(context, order, prompt, occasion))


async def launch(context: Context, order: Order, prompt: str, occasion: str) -> str:
    """Start an agent, and return its chat's id."""
    if not prompt.strip():
        raise BridgeError(EMPTY)
    return await context.agents.new_chats.start(order.named(make_name(prompt)), prompt, occasion)


def make_name(prompt: str) -> str:
    return shown(prompt, 80)


async def describe_start(context: Context, order: Order, chat_id: str) -> str:
    project = escape(shown(project_name(order.draft.workspace), 60))
    return STARTED.format(project=project, link=await thread_link(context, chat_id))


async def list_projects(context: Context) -> tuple[list[str], list[str]]:
    """All that can be named, and those of them that are open."""
    opened: list[str] = []
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(naming.PATIENCE):
            opened = await context.agents.new_chats.open_projects()
    return naming.add_known_projects(context, opened), opened


async def find_project(context: Context, key: str) -> str:
    """The one that a form or menu named, perhaps before a restart."""
    offered = naming.add_known_projects(context, await context.agents.new_chats.open_projects())
    if workspace := next((place for place in offered if naming.key(place) == key), None):
        return workspace
    raise BridgeError(GONE)


async def list_in_channel(context: Context, projects: list[str], channel_id: int | None) -> list[str]:
    """Return the projects whose threads go to that channel. It resolves their links, which reads the disk."""
    channel_ids = await asyncio.to_thread(list, map(context.settings.channel_for, projects))
    return [project for project, each in zip(projects, channel_ids, strict=True) if each == channel_id]


async def _usual(context: Context, interaction: discord.Interaction, offered: list[str], opened: list[str]) -> str:
    here = context.store.bindings.of_thread(interaction.channel_id)
    if here and (project := find_project_of(here)) and project in offered:
        return project
    channel_id = here.channel_id if here else getattr(interaction.channel, "parent_id", None) or interaction.channel_id
    candidates = await list_in_channel(context, opened or offered, channel_id)
    if len(candidates) != 1:
        raise BridgeError(WHICH)
    return candidates[0]


def _shorten(typed: str) -> str:
    quoted = quote(typed.strip(), safe=" []=,")
    return quoted if len(quoted) <= LONGEST_CARRIED else digest(typed.strip())


def _modal(workspace: str, subject: str) -> discord.ui.Modal:
    title = f"New agent in {shown(project_name(workspace), 30)}"
    modal = discord.ui.Modal(title=title, custom_id=f"new:{subject}")
    prompt: discord.ui.TextInput[Any] = discord.ui.TextInput(custom_id="prompt", style=discord.TextStyle.long)
    modal.add_item(discord.ui.Label(text="Prompt", component=prompt))
    modal.stop()  # `buttons.pressed` dispatches it, so that a prompt typed across a restart is not lost
    return modal


async def submitted(context: Context, interaction: discord.Interaction, subject: str) -> None:
    await defer(interaction)
    data: Mapping[str, Any] = interaction.data or {}
    prompt: str = data["components"][0]["component"]["value"]
    key, where, model, mode, worktree, *_ = map(unquote, [*subject.split(":"), "", "", "", ""])
    async with keeping_words(interaction, prompt.strip() and prompt):
        order = make_order(context, await find_project(context, key), where, model, mode, bool(worktree))
        await answer(interaction, await start(context, order, prompt, str(interaction.id)))
