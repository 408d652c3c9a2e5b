"""/stats"""

import discord
from discord import app_commands

from bridge.discord.commands import naming
from bridge.discord.commands.answering import answer, defer
from bridge.discord.context import Context
from bridge.discord.findings import Stats
from bridge.errors import BridgeError
from bridge.sync.markdown import escape, inline_code
from bridge.sync.posts import shown
from bridge.sync.wording import counted, project_name

MOST_LISTED = 5
BOTH = "Name a chat or a project, not both."


def register(tree: app_commands.CommandTree, context: Context) -> None:
    @tree.command(description="Prompts, tools, models and changes: of a chat, a project, or everything")
    @app_commands.describe(chat="By default, this thread's; outside a thread, all chats", project="All of its chats")
    @app_commands.autocomplete(
        chat=naming.chat_completer(context, of_any_kind=True), project=naming.project_completer(context)
    )
    async def stats(interaction: discord.Interaction, chat: str | None = None, project: str | None = None) -> None:
        await defer(interaction)
        heading, chat_id, workspace = "**All chats**", None, None
        if chat and project:
            raise BridgeError(BOTH)
        if project:
            workspace = naming.named_project(naming.workspaces(context), project)
            heading = f"**{escape(shown(project_name(workspace), 60))}**"
        elif chat or context.store.bindings.of_thread(interaction.channel_id):
            head = await naming.meant_in_history(context, interaction, chat)
            heading, chat_id = naming.heading(context, head), head.id
        found = await context.agents.history.stats(chat_id, workspace)
        await answer(interaction, "\n".join([f"📊 {heading}", *_lines(found)]))


def _lines(stats: Stats) -> list[str]:
    lines = [
        f"{counted(stats.prompts, 'prompt')} in {counted(stats.chats, 'chat')}",
        f"{counted(stats.calls, 'tool call')}, {stats.failures} failed",
        f"{counted(stats.files, 'file')} changed, +{stats.added} −{stats.removed}",
    ]
    if stats.tokens:
        lines.append(f"{stats.tokens[0]:,} tokens in and {stats.tokens[1]:,} out, as far as recorded")
    for heading, counts in (("Tools, by calls", stats.tools), ("Models, by prompts", stats.models)):
        top = [f"- {inline_code(shown(name, 40))} {count}" for name, count in list(counts.items())[:MOST_LISTED]]
        lines += [f"**{heading}**", *top] if top else []
    return lines
