"""/open"""

from collections.abc import Mapping
from typing import Any

import discord
from discord import app_commands

from bridge.discord.commands import naming
from bridge.discord.commands.answering import answer, defer, thread_link, view_with
from bridge.discord.context import Context
from bridge.discord.findings import Exchange
from bridge.errors import BridgeError
from bridge.redact import redact
from bridge.sync.markdown import escape, reflow_start, split
from bridge.sync.posts import shown

LONGEST_PROMPT = 300
LONGEST_ANSWER = 1800
READ_ONLY = (
    "🔒 **You cannot reply to this chat**, so it has no thread. Cursor's editor does not hold it: it is from the "
    "command line, another ACP client or an early Cursor, or only its transcript is left.\n"
    "-# Its last turns are above. `/export chat:{id}` gives all of it, and Continue carries it on in a new chat."
)


def register(tree: app_commands.CommandTree, context: Context) -> None:
    @tree.command(description="Open any chat in your history: its thread, or else its last turns")
    @app_commands.describe(chat="Type part of its name or its project's")
    @app_commands.autocomplete(chat=naming.chat_completer(context, of_any_kind=True))
    async def open(interaction: discord.Interaction, chat: str) -> None:
        await chosen(context, interaction, chat)


async def chosen(context: Context, interaction: discord.Interaction, given: str) -> None:
    """By the command, a search hit's button, or the menu of `/chats`, whose id names no chat."""
    await defer(interaction)
    data: Mapping[str, Any] = interaction.data or {}
    chat = await naming.meant_in_history(context, interaction, given or data["values"][0])
    view = None
    try:
        await context.agents.open(chat.id)
    except BridgeError:
        if (turns := await context.agents.history.ending(chat.id)) is None:
            raise
        body = "\n\n".join([*map(_turn, turns), READ_ONLY.format(id=chat.id)])
        if chat.workspace:
            view = view_with([discord.ui.Button(label="Continue", custom_id=f"revive:{naming.key(chat.id)}")])
    else:
        body = await thread_link(context, chat.id)
    await answer(interaction, f"{naming.heading(context, chat)}\n{body}", view)


def _turn(turn: Exchange) -> str:
    prompt = [f"> {escape(shown(turn.prompt, LONGEST_PROMPT))}"] if turn.prompt else []
    start, is_whole = reflow_start(redact(turn.answer))
    parts = split(start, LONGEST_ANSWER)
    return "\n".join([*prompt, *parts[:1], *["…"] * (len(parts) > 1 or not is_whole)])
