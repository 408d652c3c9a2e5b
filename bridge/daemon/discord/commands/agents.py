"""Commands that start and control agents, with their buttons and forms: /new /continue /model /mode /stop."""

import asyncio
import contextlib
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import quote, unquote

import discord
from discord import app_commands

from bridge.base.head import ChatHead, find_project_of
from bridge.daemon.discord.commands.answering import (
    answer,
    defer,
    echo_prompt_on_error,
    make_view,
    read_form_text,
    wait_for_thread_link,
)
from bridge.daemon.discord.commands.naming import (
    LOOKUP_TIMEOUT_SECONDS,
    MAX_CHOICES,
    Completer,
    add_known_projects,
    chat_completer,
    has_words,
    opaque_key,
    project_choices,
    resolve_any_chat,
    resolve_chat,
    resolve_project,
)
from bridge.daemon.mirror.markdown import escape
from bridge.daemon.mirror.posts import shown
from bridge.daemon.protocols import Choice, Order, Setting
from bridge.daemon.wording import project_name
from bridge.errors import BridgeError, StopEndsReachError

if TYPE_CHECKING:
    from bridge.daemon.app import App


MAX_FORM_ID = 100  # characters
AGENT_KEY_LENGTH = 7  # in a form's id, where it follows an @ in place of `where`

WHICH_PROJECT = "Name the project to start the agent in."
EMPTY_PROMPT = "The prompt is empty, so no agent was started."
PROJECT_GONE = "That project is no longer open or included, so no agent was started."
AGENT_GONE = "That agent is no longer in the config, so none was started."
STARTED_IN = "🚀 Started an agent in **{project}**.\n{link}"

Where = Literal["editor", "headless"]


def register(tree: app_commands.CommandTree, app: "App") -> None:
    """Add this file's commands to the tree."""

    async def complete_project(interaction: discord.Interaction, typed: str) -> list[app_commands.Choice[str]]:
        offered, opened = await list_projects(app)
        return project_choices(offered, typed, opened)

    async def complete_agent(interaction: discord.Interaction, typed: str) -> list[app_commands.Choice[str]]:
        roster = await app.headless.refresh_roster()
        matching = [name for name in roster.installed if has_words(name, typed)]
        return [
            app_commands.Choice(name=f"{name} · default" if name == roster.default else name, value=name)
            for name in matching[:MAX_CHOICES]
        ]

    async def complete_option(interaction: discord.Interaction, typed: str) -> list[app_commands.Choice[str]]:
        return _complete_choices(_list_offers(app, interaction.namespace.agent or "", "option"), typed)

    @tree.command(description="Start an agent")
    @app_commands.describe(
        project="By default, this thread's, or the only one that is open",
        prompt="Leave it out to write several lines in a form",
        where="In the editor, or headless, where all of it can be driven from here",
        model="By default, the one last used",
        mode="Such as agent, plan or ask",
        worktree="Work on a new branch in a git worktree, apart from your own files",
        agent="Which agent to run, headless",
        option="Another of that agent's options, such as its effort",
    )
    @app_commands.autocomplete(
        option=complete_option,
        project=complete_project,
        model=_setting_completer(app, "model"),
        mode=_setting_completer(app, "mode"),
        agent=complete_agent,
    )
    async def new(
        interaction: discord.Interaction,
        project: str | None = None,
        prompt: str | None = None,
        where: Where | None = None,
        model: str = "",
        mode: str = "",
        worktree: bool = False,
        agent: str = "",
        option: str = "",
    ) -> None:
        if prompt:
            await defer(interaction)
        async with echo_prompt_on_error(interaction, prompt):
            workspace = await _choose_project(app, interaction, project)
            order = make_order(app, workspace, where, model, mode, worktree, agent, option)
            if prompt:
                await _start_and_answer(app, interaction, order, prompt)
                return
            with contextlib.suppress(TimeoutError):  # check before a prompt is typed in vain
                async with asyncio.timeout(LOOKUP_TIMEOUT_SECONDS / 2):
                    if obstacle := (await app.dispatch.choose_start(order))[1].obstacle:
                        raise BridgeError(obstacle)
            target = f"@{_hash_agent_name(agent)}" if order.draft.agent else where
            form_id = make_form_id(workspace, target or "", worktree, [model, mode, option])
            await interaction.response.send_modal(_make_prompt_form(workspace, form_id))

    @tree.command(name="continue", description="Carry a chat on in a new one, which is told all about it")
    @app_commands.describe(
        prompt="What to do next",
        where="By default headless, and for a headless chat the editor",
        chat="By default, this thread's",
        agent="Hand the chat to this agent",
    )
    @app_commands.autocomplete(chat=chat_completer(app, of_any_kind=True), agent=complete_agent)
    async def continue_(
        interaction: discord.Interaction,
        prompt: str = "",
        where: Where | None = None,
        chat: str | None = None,
        agent: str = "",
    ) -> None:
        await defer(interaction)
        async with echo_prompt_on_error(interaction, prompt):
            old = await resolve_any_chat(app, interaction, chat)
            new_id = await app.continuations.carry_on(
                old, prompt, where, str(interaction.id), agent=agent.strip(), user_id=interaction.user.id
            )
            await answer_continued(app, interaction, new_id)

    def add_setting_command(setting: Setting) -> None:
        @tree.command(name=setting, description=f"Choose this headless agent's {setting}")
        @app_commands.describe(name="Leave it out to see the present one")
        @app_commands.autocomplete(name=_setting_completer(app, setting, is_for_thread=True))
        async def configure(interaction: discord.Interaction, name: str | None = None) -> None:
            await defer(interaction)
            chat = resolve_chat(app, interaction, None)
            await answer(interaction, await app.presses.configure(chat.id, setting, name, interaction.user.id))

    add_setting_command("model")
    add_setting_command("mode")

    @tree.command(description="End the agent's turn")
    @app_commands.describe(chat="By default, this thread's")
    @app_commands.autocomplete(chat=chat_completer(app))
    async def stop(interaction: discord.Interaction, chat: str | None = None) -> None:
        await defer(interaction)
        await stop_turn(app, interaction, resolve_chat(app, interaction, chat).id, None)


async def list_projects(app: "App") -> tuple[list[str], list[str]]:
    """Return the projects in which an agent can be started, and those of them that are open in Cursor."""
    in_roots = asyncio.create_task(app.roots.list_projects(LOOKUP_TIMEOUT_SECONDS))
    opened: list[str] = []
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(LOOKUP_TIMEOUT_SECONDS):
            opened = await app.dispatch.list_workspaces()
    return add_known_projects(app, opened, await in_roots), opened


async def find_project_by_key(app: "App", key: str) -> str:
    """Return the project that a form or menu named, perhaps before a restart. Raise BridgeError if it is gone."""
    for project in add_known_projects(app, await app.dispatch.list_workspaces(), await app.roots.list_projects()):
        if opaque_key(project) == key:
            return project
    raise BridgeError(PROJECT_GONE)


async def filter_by_channel(app: "App", projects: list[str], channel_id: int | None) -> list[str]:
    """Return the projects whose threads go to that channel. It resolves their links, which reads the disk."""
    channel_ids = await asyncio.to_thread(list, map(app.settings.channel_for, projects))
    return [project for project, each in zip(projects, channel_ids, strict=True) if each == channel_id]


async def _choose_project(app: "App", interaction: discord.Interaction, given: str | None) -> str:
    """Return the project for `/new`: the one given, or else this thread's, or else this channel's only one."""
    offered, opened = await list_projects(app)
    if given:
        return resolve_project(offered, given)
    if here := app.store.bindings.of_thread(interaction.channel_id):
        project = find_project_of(here)
        if project and project in offered:
            return project
        channel_id: int | None = here.channel_id
    else:
        channel_id = getattr(interaction.channel, "parent_id", None) or interaction.channel_id
    candidates = await filter_by_channel(app, opened or offered, channel_id)
    if len(candidates) != 1:
        raise BridgeError(WHICH_PROJECT)
    return candidates[0]


def _setting_completer(app: "App", setting: Setting, is_for_thread: bool = False) -> Completer:
    """Return an autocomplete callback that offers models or modes: those of a new chat's agent, or this thread's."""

    async def complete(interaction: discord.Interaction, typed: str) -> list[app_commands.Choice[str]]:
        here = app.store.bindings.of_thread(interaction.channel_id) if is_for_thread else None
        offered = app.dispatch.list_choices(here.chat_id if here else None, setting)
        if agent := interaction.namespace.agent:
            offered = _list_offers(app, agent, setting)
        return _complete_choices(offered, typed)

    return complete


def _list_offers(app: "App", agent: str, setting: str) -> list[Choice]:
    """Return what the agent of that name, or with "" the default one, last offered for a setting."""
    try:
        return app.headless.library.list_offers(app.headless.roster.choose(agent).name, setting)
    except BridgeError:  # a name that is only half typed
        return []


def _complete_choices(offered: list[Choice], typed: str) -> list[app_commands.Choice[str]]:
    unique = {each.value: each for each in offered}.values()  # two routes can offer the same
    matching = (each for each in unique if has_words(f"{each.name} {each.value}", typed))
    choices = []
    for each in islice(matching, MAX_CHOICES):
        note = " · now" if each.is_current else ""
        choices.append(app_commands.Choice(name=shown(each.name, 90) + note, value=opaque_key(each.value)))
    return choices


def make_order(
    app: "App",
    workspace: str,
    where: str | None = None,
    model: str = "",
    mode: str = "",
    worktree: bool = False,
    agent: str = "",
    option: str = "",
) -> Order:
    """Turn the options of `/new` into an order for a new chat."""
    given: dict[Setting, str] = {"model": model, "mode": mode}
    settings = {setting: _resolve_setting(app, setting, typed) for setting, typed in given.items() if typed.strip()}
    prefers_editor = not (app.settings.headless.by_default or settings)  # only a headless agent checks a name
    draft = ChatHead("", workspace=workspace, is_draft=True, agent=agent.strip())
    return Order(draft, where or None, prefers_editor, settings, worktree, option.strip())


def _resolve_setting(app: "App", setting: Setting, typed: str) -> str:
    """Return the model or mode that a key from autocomplete or a form stands for. Other text is returned as it is."""
    values = (choice.value for choice in app.dispatch.list_choices(None, setting))
    return next((value for value in values if opaque_key(value) == typed), typed)


async def start_agent(app: "App", order: Order, prompt: str, idempotency_key: str) -> str:
    """Start an agent, and return its chat's id."""
    if not prompt.strip():
        raise BridgeError(EMPTY_PROMPT)
    return await app.new_chats.start(order.named(make_chat_name(prompt)), prompt, idempotency_key)


def make_chat_name(prompt: str) -> str:
    """Return the name that a new chat gets from its first prompt."""
    return shown(prompt, 80)


async def describe_start(app: "App", order: Order, chat_id: str) -> str:
    """Wait for a new chat's thread, and return the message that links to it."""
    project = escape(shown(project_name(order.draft.workspace), 60))
    return STARTED_IN.format(project=project, link=await wait_for_thread_link(app, chat_id))


async def _start_and_answer(app: "App", interaction: discord.Interaction, order: Order, prompt: str) -> None:
    order = replace(order, user_id=interaction.user.id)
    chat_id = await start_agent(app, order, prompt, str(interaction.id))
    await answer(interaction, await describe_start(app, order, chat_id))


def _hash_agent_name(name: str) -> str:
    """Return a short hash that stands for an agent's name in a form's id."""
    return opaque_key(name.strip().casefold())[:AGENT_KEY_LENGTH]


def _find_agent_by_key(app: "App", key: str) -> str:
    """Return the agent that a form named, perhaps before a config edit. Raise BridgeError if it is gone."""
    for name in app.headless.roster.agents:
        if _hash_agent_name(name) == key:
            return name
    raise BridgeError(AGENT_GONE)


def _make_prompt_form(workspace: str, form_id: str) -> discord.ui.Modal:
    """Build the form that asks for the prompt of `/new`."""
    title = f"New agent in {shown(project_name(workspace), 30)}"
    modal = discord.ui.Modal(title=title, custom_id=form_id)
    prompt: discord.ui.TextInput[Any] = discord.ui.TextInput(custom_id="prompt", style=discord.TextStyle.long)
    modal.add_item(discord.ui.Label(text="Prompt", component=prompt))
    modal.stop()  # `dispatch_component` handles it, so that a prompt typed across a restart is not lost
    return modal


def make_form_id(workspace: str, where: str, worktree: bool, typed: list[str]) -> str:
    """Return the id of the form of `/new`, which carries its options. `typed` has the model, the mode and the option.

    Those are URL-quoted, and the longest go as their keys until the id fits.
    """
    parts = [quote(each.strip(), safe=" []=,") for each in typed]

    def join() -> str:
        model, mode, option = parts
        return ":".join(["new", opaque_key(workspace), where, model, mode, "w" if worktree else "", option])

    for place in sorted(range(len(parts)), key=lambda place: -len(parts[place])):
        if len(join()) > MAX_FORM_ID:
            parts[place] = opaque_key(typed[place].strip())
    return join()


async def on_prompt_form(app: "App", interaction: discord.Interaction, subject: str) -> None:
    """Start an agent with the prompt that was submitted in the form of `/new`."""
    await defer(interaction)
    prompt = read_form_text(interaction)
    key, where, model, mode, worktree, option, *_ = map(unquote, [*subject.split(":"), "", "", "", "", ""])
    async with echo_prompt_on_error(interaction, prompt if prompt.strip() else None):
        where, _, agent_key = where.partition("@")
        agent = _find_agent_by_key(app, agent_key) if agent_key else ""
        workspace = await find_project_by_key(app, key)
        order = make_order(app, workspace, where, model, mode, bool(worktree), agent, option)
        await _start_and_answer(app, interaction, order, prompt)


async def on_continue_old_chat(app: "App", interaction: discord.Interaction, key: str) -> None:
    """Handle the Continue button that `/open` shows for a chat that cannot have a thread."""
    await defer(interaction)
    old = await resolve_any_chat(app, interaction, key)
    idempotency_key = str(interaction.message and interaction.message.id)
    new_id = await app.continuations.carry_on(old, "", None, idempotency_key, user_id=interaction.user.id)
    await answer_continued(app, interaction, new_id)


async def answer_continued(app: "App", interaction: discord.Interaction, new_id: str) -> None:
    """Answer with a link to the thread of the chat that continues an old one."""
    await answer(interaction, f"➡️ Continued in a new chat.\n{await wait_for_thread_link(app, new_id)}")


async def stop_turn(app: "App", interaction: discord.Interaction, chat_id: str, subject: str | None) -> None:
    """Stop a chat's turn, or ask first if that would put the chat out of reach. `subject` is the Stop button's."""
    try:
        await answer(interaction, await app.presses.stop(chat_id, subject, user_id=interaction.user.id))
    except StopEndsReachError as warning:
        button = discord.ui.Button[discord.ui.View](
            label="Stop anyway", style=discord.ButtonStyle.danger, custom_id=f"halt:{warning.subject}:{chat_id}"
        )
        await answer(interaction, str(warning), make_view([button]))


async def on_stop_anyway(app: "App", interaction: discord.Interaction, subject: str) -> None:
    """Stop the turn that the Stop anyway button names, with no further warning."""
    await defer(interaction)
    turn, _, chat_id = subject.partition(":")
    await answer(interaction, await app.presses.stop(chat_id, turn, is_warned=True, user_id=interaction.user.id))
