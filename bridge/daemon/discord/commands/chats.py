"""Commands that show and manage the bridge and its threads: /status /chats /close /verbosity /away /resume /help."""

from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import discord
from discord import app_commands

from bridge.base.head import ChatHead, find_project_of
from bridge.base.model import Verbosity
from bridge.cursor.heads import last_active
from bridge.daemon.discord.commands.answering import NO_MENTIONS, answer, defer, make_page_buttons, make_view
from bridge.daemon.discord.commands.naming import (
    chat_completer,
    chat_heading,
    chat_title,
    list_chat_projects,
    opaque_key,
    project_completer,
    resolve_project,
    resolve_thread,
)
from bridge.daemon.mirror.binding import apply_thread_event
from bridge.daemon.mirror.markdown import MESSAGE_LIMIT, clip, escape
from bridge.daemon.mirror.overview import thread_lines
from bridge.daemon.mirror.posts import shown
from bridge.daemon.mirror.progress import ICONS
from bridge.daemon.store.database import AWAY, PASTE_PAUSED
from bridge.daemon.wording import counted, place_name

if TYPE_CHECKING:
    from bridge.daemon.app import App


CHATS_PER_PAGE = 8
NO_CHATS = "There are no chats to show. If you have some, check `include` and `exclude` in the config, and `/status`."

CLOSING = "Closing <#{thread}>. It stays closed until you write there, use `/open`, or start a new turn."
KEEPS_WORKING = " The agent goes on working; `/stop` ends its turn."
LOCKED = "<#{thread}> is locked, so the bridge leaves it alone. Unlock it first."

VERBOSITY_SHOWS: dict[Verbosity, str] = {
    "final": "only each turn's answer",
    "normal": "prompts, the agent's prose and its progress",
    "full": "prompts, prose, progress, thinking and tool output",
}

AWAY_ON = "🚶 **Away.** You are pinged whenever a turn finishes, fails, stalls or needs you, until `/away state:off`."
AWAY_OFF = "🪑 **Back.** At the desk you are pinged only for turns begun in Discord, and for waits that go unanswered."
ALL_IN_REACH = "No open thread is stuck, or will be once the screen locks."
OUT_OF_REACH = "These are stuck, or will be once the screen locks:"
LID_ADVICE = "-# Leave a laptop's lid open: closing it stops the agents and the bridge."
REACH_ADVICE = (
    "-# Before you go, answer those marked ✋ and start a turn in the others: a chat stays in reach for hours after "
    "each turn, once `cursor-bridge install` has been run."
)

RESUMED = "▶️ Pasting is on again, and waiting replies will go now."
NOT_PAUSED = "Pasting was not paused, so nothing was done. `/status` says what each route lacks."

HELP_BASICS = (
    "**Each chat has a thread.** Write there, with pictures or files if you like, and its agent gets it. "
    "Write in the channel to start a new agent.\n"
    "-# ⏳ waiting, so you can still edit or delete it · ✅ delivered · ❓ may not have arrived · ❌ not delivered · "
    "➡️ went to a new chat"
)
HELP_SENDING_FILES = "-# An agent can post a file in its own thread: ask it to run `cursor-bridge send FILE`."


def register(tree: app_commands.CommandTree, app: "App") -> None:
    """Add this file's commands to the tree."""

    @tree.command(description="Is the bridge well, and can a reply get through?")
    async def status(interaction: discord.Interaction) -> None:
        await defer(interaction)
        await answer(interaction, await app.health.describe())

    @tree.command(description="Your chats and what each is doing, the most recent first")
    @app_commands.describe(project="Only this project's")
    @app_commands.autocomplete(project=project_completer(app))
    async def chats(interaction: discord.Interaction, project: str | None = None) -> None:
        await defer(interaction)
        project_key = ""
        if project:
            project_key = opaque_key(resolve_project(list_chat_projects(app), project))
        await answer(interaction, *_render_page(app, 0, project_key))

    @tree.command(description="Close a chat's thread. The chat itself stays as it is")
    @app_commands.describe(chat="By default, this thread's")
    @app_commands.autocomplete(chat=chat_completer(app))
    async def close(interaction: discord.Interaction, chat: str | None = None) -> None:
        binding = resolve_thread(app, interaction, chat)
        if binding.state.is_locked:
            await answer(interaction, LOCKED.format(thread=binding.thread_id))
            return
        # The answer goes first, since a closed thread may not take one.
        busy = KEEPS_WORKING if binding.mirror.phase == "running" else ""
        await answer(interaction, CLOSING.format(thread=binding.thread_id) + busy)
        await app.store.bindings.change(binding.chat_id, lambda latest: apply_thread_event(latest, "user_closes"))

    @tree.command(description="How much of its chat a thread shows from now on")
    @app_commands.describe(level="Leave it out to see the present level", chat="By default, this thread's")
    @app_commands.autocomplete(chat=chat_completer(app))
    async def verbosity(
        interaction: discord.Interaction,
        level: Literal["final", "normal", "full", "default"] | None = None,
        chat: str | None = None,
    ) -> None:
        await defer(interaction)
        binding = resolve_thread(app, interaction, chat)
        if level:
            own = None if level == "default" else level
            binding = await app.store.bindings.change(binding.chat_id, lambda now: replace(now, verbosity=own))
        current = binding.verbosity or app.settings.sync.verbosity
        source = "" if binding.verbosity else ", as in the config"
        text = f"<#{binding.thread_id}> is at **{current}**{source}: it shows {VERBOSITY_SHOWS[current]}."
        await answer(interaction, text)

    @tree.command(description="Get pinged for every agent, and see which chats will be out of reach")
    @app_commands.describe(state="By default, on")
    async def away(interaction: discord.Interaction, state: Literal["on", "off"] = "on") -> None:
        await defer(interaction)
        await app.store.facts.set(AWAY, "yes" if state == "on" else "")
        if state == "off":
            await answer(interaction, AWAY_OFF)
            return
        unreachable = await app.dispatch.list_out_of_reach()
        reach = [OUT_OF_REACH, *thread_lines(unreachable, 15), REACH_ADVICE] if unreachable else [ALL_IN_REACH]
        await answer(interaction, "\n".join([AWAY_ON, *reach, LID_ADVICE]))

    @tree.command(description="Allow pasting again, after a paste landed in the wrong chat")
    async def resume(interaction: discord.Interaction) -> None:
        await defer(interaction)
        was_paused = bool(app.store.facts.get(PASTE_PAUSED))
        await app.store.facts.set(PASTE_PAUSED, "")
        await answer(interaction, RESUMED if was_paused else NOT_PAUSED)

    @tree.command(description="How to use the bridge")
    async def help(interaction: discord.Interaction) -> None:
        commands = (each for each in tree.get_commands() if isinstance(each, app_commands.Command))
        lines = [f"`/{command.name}` {command.description}" for command in commands if command.name != "help"]
        await answer(interaction, "\n".join([HELP_BASICS, "", *lines, "", HELP_SENDING_FILES]))


async def on_chats_page(app: "App", interaction: discord.Interaction, subject: str) -> None:
    """Handle Newer or Older under `/chats`, by showing that page in the same message."""
    number, _, project_key = subject.partition(":")
    text, view = _render_page(app, int(number), project_key)
    await interaction.response.edit_message(content=text, view=view, allowed_mentions=NO_MENTIONS)


def _render_page(app: "App", number: int, project_key: str) -> tuple[str, discord.ui.View | None]:
    """Return the text and controls of one page of `/chats`. An empty `project_key` means every project."""
    chats = app.directory.list_chats()
    if project_key:
        chats = [chat for chat in chats if opaque_key(find_project_of(chat) or "") == project_key]
    if not chats:
        return NO_CHATS, None
    last = (len(chats) - 1) // CHATS_PER_PAGE
    number = max(0, min(number, last))
    page = chats[number * CHATS_PER_PAGE : (number + 1) * CHATS_PER_PAGE]
    lines = [_describe_chat(app, chat) for chat in page]
    lines.append(f"-# Page {number + 1} of {last + 1} · {counted(len(chats), 'chat')}")
    options = [
        discord.SelectOption(
            label=shown(chat_title(app, chat), 100),
            description=shown(place_name(chat), 100),
            value=opaque_key(chat.id),
        )
        for chat in page
    ]
    menu = discord.ui.Select[discord.ui.View](custom_id="open", placeholder="Open a chat", options=options)
    buttons = make_page_buttons("Newer", "Older", number, last, lambda target: f"chats:{target}:{project_key}")
    return clip("\n".join(lines), MESSAGE_LIMIT), make_view([menu, *buttons])


def _describe_chat(app: "App", chat: ChatHead) -> str:
    """Return a chat's two lines in `/chats`: its heading, then its state, kind, age and thread."""
    binding = app.store.bindings.get(chat.id)
    phase = binding.mirror.phase if binding else None
    facts: list[str] = ["archived" if chat.is_archived else phase or "idle"]
    if label := app.kinds[chat.kind].label:
        facts.append(label)
    if chat.agent:
        facts.append(escape(chat.agent))
    if last_active(chat):
        facts.append(f"<t:{int(last_active(chat))}:R>")
    if binding is None or binding.thread_id is None:
        facts.append("no thread")
    elif binding.state.closed_by:
        facts.append("thread closed")
    else:
        facts.append(f"<#{binding.thread_id}>")
    icon = ICONS[phase] if phase else "💬"
    return f"{icon} {chat_heading(app, chat)}\n-# {' · '.join(facts)}"
