"""/search"""

from collections.abc import Iterable
from typing import Any

import discord
from discord import app_commands

from bridge.cursor.heads import last_active
from bridge.discord.commands import naming
from bridge.discord.commands.answering import answer, defer, view_with
from bridge.discord.context import Context
from bridge.discord.findings import Found, Hit
from bridge.model import ChatHead
from bridge.sync.markdown import escape
from bridge.sync.posts import shown
from bridge.sync.wording import counted

MOST_CHATS = 5  # one row of buttons
NOTHING = "No chat has any of those words. For signs, or the middle of a word, set `exact`."
NO_SUCH_TEXT = "No chat contains that text."
NEAREST = "No chat has every word. These are the nearest."
MORE = "-# More chats match. Add a word or name a project; `cursor-bridge {command}` shows more."


def register(tree: app_commands.CommandTree, context: Context) -> None:
    @tree.command(description="Find a chat by words that you remember")
    @app_commands.describe(
        query="Words in any order; quotes make a phrase",
        project="Only this project's chats",
        exact="Look for exactly this text, newest chat first",
    )
    @app_commands.autocomplete(project=naming.project_completer(context))
    async def search(
        interaction: discord.Interaction,
        query: app_commands.Range[str, 1, 200],
        project: str | None = None,
        exact: bool = False,
    ) -> None:
        await defer(interaction)
        workspace = naming.named_project(naming.workspaces(context), project) if project else None
        history, lines = context.agents.history, list[str]()
        if exact:
            entries = list(map(_describe_hit, await history.search(query, workspace, MOST_CHATS + 1)))
        else:
            found = await history.find(query, workspace, MOST_CHATS + 1)
            entries = list(map(_describe_found, found))
            lines += [NEAREST] if found and found[0].is_nearest else []
        buttons: list[discord.ui.Item[Any]] = []
        for number, (chat, details) in enumerate(entries[:MOST_CHATS], 1):
            lines += [f"`{number}` {naming.heading(context, chat)}", *details]
            buttons.append(discord.ui.Button(label=f"Open {number}", custom_id=f"open:{naming.key(chat.id)}"))
        if len(entries) > MOST_CHATS:
            lines.append(MORE.format(command="search" if exact else "find"))
        await answer(interaction, "\n".join(lines) or (NO_SUCH_TEXT if exact else NOTHING), view_with(buttons))


def _describe_hit(hit: Hit) -> tuple[ChatHead, list[str]]:
    before, match, _ = hit.excerpt
    excerpt = _with_bold("".join(hit.excerpt), [(len(before), len(before) + len(match))])
    return hit.chat, _details(hit.chat, excerpt, counted(hit.lines, "matching line"))


def _describe_found(found: Found) -> tuple[ChatHead, list[str]]:
    lacks = f"without {escape(shown(', '.join(found.missing), 60))}" if found.missing else ""
    return found.chat, _details(found.chat, _with_bold(found.excerpt, found.highlights), lacks)


def _details(chat: ChatHead, excerpt: str, remark: str) -> list[str]:
    facts = " · ".join(filter(None, [remark, f"<t:{int(last_active(chat))}:R>" if last_active(chat) else ""]))
    return [f"{mark} {text}" for mark, text in ((">", excerpt), ("-#", facts)) if text]


def _with_bold(text: str, highlights: Iterable[tuple[int, int]]) -> str:
    def plain(piece: str) -> str:
        words = escape(piece)  # which drops the spaces at its ends
        return " " * piece[:1].isspace() + words + " " * bool(words and piece[-1:].isspace())

    marked, done = "", 0
    for start, end in highlights:
        if words := escape(text[start:end]):
            marked += f"{plain(text[done:start])}**{words}**"
            done = end
    return (marked + plain(text[done:])).strip()
