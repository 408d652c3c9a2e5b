"""/diff"""

from typing import Literal

import discord
from discord import app_commands

from bridge.discord.commands import naming
from bridge.discord.commands.answering import answer, defer
from bridge.discord.context import Context
from bridge.discord.findings import ChangedFile
from bridge.sync.markdown import MESSAGE_LIMIT, code_block, escape, inline_code, length
from bridge.sync.posts import shown
from bridge.sync.wording import counted

MOST_LISTED = 12
NOTHING = {
    "turn": "The last turn has changed no file with Cursor's edit tools. `/diff of:chat` covers the whole chat.",
    "chat": "This chat has changed no file with Cursor's edit tools.",
}


def register(tree: app_commands.CommandTree, context: Context) -> None:
    @tree.command(description="What the agent changed")
    @app_commands.describe(of="The last turn (the default), or the whole chat", chat="By default, this thread's")
    @app_commands.autocomplete(chat=naming.chat_completer(context, of_any_kind=True))
    async def diff(
        interaction: discord.Interaction, of: Literal["turn", "chat"] = "turn", chat: str | None = None
    ) -> None:
        await defer(interaction)
        head = await naming.meant_in_history(context, interaction, chat)
        changes = await context.agents.history.changes(head.id, of == "turn")
        files, patch = changes.files, changes.patch
        if not files:
            await answer(interaction, NOTHING[of])
            return
        total = f"+{sum(file.added for file in files)} −{sum(file.removed for file in files)}"
        lines = [
            naming.heading(context, head),
            f"{counted(len(files), 'file')} changed in {'the last turn' if of == 'turn' else 'this chat'}, {total}",
            *map(_line, files[:MOST_LISTED]),
            *([f"-# and {len(files) - MOST_LISTED} more"] if len(files) > MOST_LISTED else []),
        ]
        summary = "\n".join(lines)
        is_short = patch.name.endswith(".diff") and len(patch.data) < MESSAGE_LIMIT
        if is_short and length(whole := f"{summary}\n{code_block(patch.data.decode(), 'diff')}") <= MESSAGE_LIMIT:
            await answer(interaction, whole if patch.data else summary)
        else:
            await answer(interaction, summary, file=patch if patch.data else None)


def _line(file: ChangedFile) -> str:
    path = file.path if len(file.path) <= 60 else f"…{file.path[-59:]}"
    note = f" ({escape(shown(file.note, 60))})" if file.note else ""
    return f"- {inline_code(path)} +{file.added} −{file.removed}{note}"
