"""/chats"""

from typing import Any

import discord
from discord import app_commands

from bridge.cursor.heads import last_active
from bridge.discord.commands import naming
from bridge.discord.commands.answering import NOBODY, answer, defer, view_with
from bridge.discord.context import Context
from bridge.model import ChatHead, find_project_of
from bridge.sync.markdown import MESSAGE_LIMIT, clip
from bridge.sync.posts import shown
from bridge.sync.progress import ICONS
from bridge.sync.wording import counted, place_name

PAGE_SIZE = 8
NONE = "There are no chats to show. If Cursor has some, check `include` and `exclude` in the config, and `/status`."


def register(tree: app_commands.CommandTree, context: Context) -> None:
    @tree.command(description="Your chats and what each is doing, the most recent first")
    @app_commands.describe(project="Only this project's")
    @app_commands.autocomplete(project=naming.project_completer(context))
    async def chats(interaction: discord.Interaction, project: str | None = None) -> None:
        await defer(interaction)
        only = naming.key(naming.named_project(naming.workspaces(context), project)) if project else ""
        await answer(interaction, *_page(context, 0, only))


async def turn_page(context: Context, interaction: discord.Interaction, subject: str) -> None:
    number, _, only = subject.partition(":")
    text, view = _page(context, int(number), only)
    await interaction.response.edit_message(content=text, view=view, allowed_mentions=NOBODY)


def _page(context: Context, number: int, only: str) -> tuple[str, discord.ui.View | None]:
    chats = [chat for chat in context.agents.chats() if not only or naming.key(find_project_of(chat) or "") == only]
    if not chats:
        return NONE, None
    last = (len(chats) - 1) // PAGE_SIZE
    number = max(0, min(number, last))
    page = chats[number * PAGE_SIZE : (number + 1) * PAGE_SIZE]
    footer = f"-# Page {number + 1} of {last + 1} · {counted(len(chats), 'chat')}"
    options = [
        discord.SelectOption(
            label=shown(naming.title(context, chat), 100),
            description=shown(place_name(chat), 100),
            value=naming.key(chat.id),
        )
        for chat in page
    ]
    items: list[discord.ui.Item[Any]] = [
        discord.ui.Select(custom_id="open", placeholder="Open a chat", options=options)
    ]
    if last:
        items += [
            discord.ui.Button(label=label, custom_id=f"chats:{to}:{only}", disabled=not 0 <= to <= last)
            for label, to in (("Newer", number - 1), ("Older", number + 1))
        ]
    return clip("\n".join([*(_entry(context, chat) for chat in page), footer]), MESSAGE_LIMIT), view_with(items)


def _entry(context: Context, chat: ChatHead) -> str:
    binding = context.store.bindings.get(chat.id)
    phase = binding.mirror.phase if binding else None
    if binding is None or binding.thread_id is None:
        thread = "no thread"
    else:
        thread = "thread closed" if binding.state.closed_by else f"<#{binding.thread_id}>"
    when = f"<t:{int(last_active(chat))}:R>" if last_active(chat) else None
    kind = "headless" if chat.is_headless else "terminal" * chat.is_terminal
    facts = ["archived" if chat.is_archived else phase or "idle", kind, when, thread]
    return f"{ICONS[phase] if phase else '💬'} {naming.heading(context, chat)}\n-# {' · '.join(filter(None, facts))}"
