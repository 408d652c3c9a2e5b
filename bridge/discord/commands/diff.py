"""/diff"""

import asyncio
from contextlib import suppress
from typing import Literal

import discord
from discord import app_commands

from bridge.discord.commands import naming, working_tree
from bridge.discord.commands.answering import answer, defer
from bridge.discord.commands.working_tree import MOST_LISTED
from bridge.discord.context import Context
from bridge.discord.findings import ChangedFile, Changes
from bridge.errors import BridgeError
from bridge.files.reading import show_path
from bridge.files.working_tree import WorkingTree
from bridge.model import ChatHead
from bridge.sync.markdown import escape, inline_code
from bridge.sync.posts import shown
from bridge.sync.wording import counted

GIT_ASIDE_SECONDS = 10  # for the branch and the menu, where something else was asked for
NOTHING = {
    "turn": "The last turn has changed no file with Cursor's edit tools. `/diff of:chat` covers the whole chat.",
    "chat": "This chat has changed no file with Cursor's edit tools.",
}


def register(tree: app_commands.CommandTree, context: Context) -> None:
    @tree.command(description="What the agent changed, and what is not committed yet")
    @app_commands.describe(
        of="The last turn, the whole chat, or all that is uncommitted. By default, the last turn with an edit",
        chat="By default, this thread's",
    )
    @app_commands.autocomplete(chat=naming.chat_completer(context, of_any_kind=True))
    async def diff(
        interaction: discord.Interaction, of: Literal["turn", "chat", "git"] | None = None, chat: str | None = None
    ) -> None:
        await defer(interaction)
        head = await naming.meant_in_history(context, interaction, chat)
        heading = naming.heading(context, head)
        if of == "git":
            await working_tree.show_tree(interaction, heading, head, await working_tree.read_tree(context, head))
            return
        reading = context.agents.history.changes(head.id, of or "edited turn")
        changes, uncommitted = await asyncio.gather(reading, _find_tree(context, head))
        footer = working_tree.describe_branches(uncommitted) if uncommitted else ""
        menu = working_tree.make_menu(head, uncommitted) if uncommitted else None
        if changes.files:
            summary = f"{heading}\n{_summarise(changes, is_of_chat=of == 'chat')}"
            await working_tree.answer_with_patch(interaction, summary, changes.patch, menu, footer)
        elif of is None and uncommitted and uncommitted.changes:
            await working_tree.show_tree(interaction, heading, head, uncommitted)
        else:
            await answer(interaction, f"{NOTHING[of or 'chat']}\n{footer}", menu)


async def _find_tree(context: Context, chat: ChatHead) -> WorkingTree | None:
    """None where git has nothing to say, which `of:git` would explain."""
    with suppress(BridgeError, TimeoutError):
        return await asyncio.wait_for(working_tree.read_tree(context, chat), GIT_ASIDE_SECONDS)
    return None


def _summarise(changes: Changes, is_of_chat: bool) -> str:
    files, ago = changes.files, changes.turns_ago
    when = "in this chat" if is_of_chat else f"{counted(ago, 'turn')} before the last" if ago else "in the last turn"
    total = f"+{sum(file.added for file in files)} −{sum(file.removed for file in files)}"
    more = [f"-# and {len(files) - MOST_LISTED} more"] if len(files) > MOST_LISTED else []
    return "\n".join(
        [f"{counted(len(files), 'file')} changed {when}, {total}", *map(_line, files[:MOST_LISTED]), *more]
    )


def _line(file: ChangedFile) -> str:
    note = f" ({escape(shown(file.note, 60))})" if file.note else ""
    return f"- {inline_code(show_path(file.path, 60))} +{file.added} −{file.removed}{note}"
