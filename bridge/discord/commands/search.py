"""/search"""

from typing import Any

import discord
from discord import app_commands

from bridge.cursor.heads import last_active
from bridge.discord.commands import naming
from bridge.discord.commands.answering import answer, defer, view_with
from bridge.discord.context import Context
from bridge.discord.findings import Hit
from bridge.sync.markdown import escape
from bridge.sync.wording import counted

MOST_CHATS = 5  # one row of buttons
NOTHING = "No chat contains that text."
MORE = "-# Older chats match too. Add a word or name a project; `cursor-bridge search` shows them all."
IN_A_SECRET = "The match is inside a secret."


def register(tree: app_commands.CommandTree, context: Context) -> None:
    @tree.command(description="Find text in all your chats")
    @app_commands.describe(query="Exact text, in any case", project="Only this project's chats")
    @app_commands.autocomplete(project=naming.project_completer(context))
    async def search(
        interaction: discord.Interaction, query: app_commands.Range[str, 1, 200], project: str | None = None
    ) -> None:
        await defer(interaction)
        workspace = naming.named_project(naming.workspaces(context), project) if project else None
        hits = await context.agents.history.search(query, workspace, MOST_CHATS + 1)
        numbered = list(enumerate(hits[:MOST_CHATS], 1))
        lines = [_entry(context, number, hit) for number, hit in numbered]
        buttons: list[discord.ui.Item[Any]] = [
            discord.ui.Button(label=f"Open {number}", custom_id=f"open:{naming.key(hit.chat.id)}")
            for number, hit in numbered
        ]
        await answer(interaction, "\n".join(lines + [MORE] * (len(hits) > MOST_CHATS)) or NOTHING, view_with(buttons))


def _entry(context: Context, number: int, hit: Hit) -> str:
    before, match, after = hit.excerpt
    gaps = (" " * before[-1:].isspace(), " " * after[:1].isspace())  # escaping drops them
    excerpt = f"{escape(before)}{gaps[0]}**{escape(match)}**{gaps[1]}{escape(after)}" if match.strip() else IN_A_SECRET
    facts = [
        counted(hit.lines, "matching line"),
        f"<t:{int(last_active(hit.chat))}:R>" if last_active(hit.chat) else "",
    ]
    return f"`{number}` {naming.heading(context, hit.chat)}\n> {excerpt}\n-# {' · '.join(filter(None, facts))}"
