"""Commands that read the history of all chats: /open /search /export /stats."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import discord
from discord import app_commands

from bridge.base.head import ChatHead
from bridge.base.redact import redact
from bridge.cursor.heads import last_active
from bridge.daemon.discord.commands.answering import answer, defer, make_view, read_menu_choice, wait_for_thread_link
from bridge.daemon.discord.commands.naming import (
    chat_completer,
    chat_heading,
    list_chat_projects,
    opaque_key,
    project_completer,
    resolve_any_chat,
    resolve_project,
)
from bridge.daemon.discord.history.runner import ExactMatch, Exchange, Format, RankedMatch, Stats
from bridge.daemon.mirror.markdown import escape, inline_code, split
from bridge.daemon.mirror.markdown.reflow import reflow_start
from bridge.daemon.mirror.posts import shown
from bridge.daemon.wording import counted, project_name
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App


MAX_PROMPT_LENGTH = 300
MAX_ANSWER_LENGTH = 1800
MAX_SEARCH_RESULTS = 5  # one row of buttons
MAX_STATS_ROWS = 5

READ_ONLY = (
    "🔒 **You cannot reply to this chat**, so it has no thread. Cursor's editor does not hold it: it is from the "
    "command line, another ACP client or an early Cursor, or only its transcript is left.\n"
    "-# Its last turns are above. `/export chat:{id}` gives all of it, and Continue carries it on in a new chat."
)
NO_SUCH_WORDS = "No chat has any of those words. For signs, or the middle of a word, set `exact`."
NO_SUCH_TEXT = "No chat contains that text."
NEAREST = "No chat has every word. These are the nearest."
MORE_MATCHES = "-# More chats match. Add a word or name a project; `cursor-bridge {command}` shows more."
EXPORT_NOTE = (
    "-# Known secrets and private files are left out. It holds code and tool output, so read it before you share it."
)
CHAT_OR_PROJECT = "Name a chat or a project, not both."


def register(tree: app_commands.CommandTree, app: "App") -> None:
    """Add this file's commands to the tree."""

    @tree.command(description="Open any chat in your history: its thread, or else its last turns")
    @app_commands.describe(chat="Type part of its name or its project's")
    @app_commands.autocomplete(chat=chat_completer(app, of_any_kind=True))
    async def open(interaction: discord.Interaction, chat: str) -> None:
        await on_open_chat(app, interaction, chat)

    @tree.command(description="Find a chat by words that you remember")
    @app_commands.describe(
        query="Words in any order; quotes make a phrase",
        project="Only this project's chats",
        exact="Look for exactly this text, newest chat first",
    )
    @app_commands.autocomplete(project=project_completer(app))
    async def search(
        interaction: discord.Interaction,
        query: app_commands.Range[str, 1, 200],
        project: str | None = None,
        exact: bool = False,
    ) -> None:
        await defer(interaction)
        workspace = resolve_project(list_chat_projects(app), project) if project else None
        await answer(interaction, *await _search_chats(app, query, workspace, exact))

    @tree.command(description="A whole chat as a file")
    @app_commands.describe(format="By default, markdown", chat="By default, this thread's")
    @app_commands.autocomplete(chat=chat_completer(app, of_any_kind=True))
    async def export(interaction: discord.Interaction, format: Format = "markdown", chat: str | None = None) -> None:
        await defer(interaction)
        head = await resolve_any_chat(app, interaction, chat)
        file = await app.history.export(head.id, format)
        await answer(interaction, f"{chat_heading(app, head)}\n{EXPORT_NOTE}", file=file)

    @tree.command(description="Prompts, tools, models and changes: of a chat, a project, or everything")
    @app_commands.describe(chat="By default, this thread's; outside a thread, all chats", project="All of its chats")
    @app_commands.autocomplete(chat=chat_completer(app, of_any_kind=True), project=project_completer(app))
    async def stats(interaction: discord.Interaction, chat: str | None = None, project: str | None = None) -> None:
        await defer(interaction)
        heading, chat_id, workspace = "**All chats**", None, None
        if chat and project:
            raise BridgeError(CHAT_OR_PROJECT)
        if project:
            workspace = resolve_project(list_chat_projects(app), project)
            heading = f"**{escape(shown(project_name(workspace), 60))}**"
        elif chat or app.store.bindings.of_thread(interaction.channel_id):
            head = await resolve_any_chat(app, interaction, chat)
            heading, chat_id = chat_heading(app, head), head.id
        totals = await app.history.stats(chat_id, workspace)
        await answer(interaction, f"📊 {heading}\n{_describe_stats(totals)}")


async def on_open_chat(app: "App", interaction: discord.Interaction, given: str) -> None:
    """Open a chat's thread, or show its last turns if it cannot have one.

    `/open` and the buttons of `/search` give the chat. With the menu of `/chats`, it is the menu's choice.
    """
    await defer(interaction)
    chat = await resolve_any_chat(app, interaction, given or read_menu_choice(interaction))
    view = None
    try:
        await app.chats.open(chat.id)
    except BridgeError:
        turns = await app.history.last_turns(chat.id)
        if turns is None:
            raise
        body = "\n\n".join([*map(_describe_turn, turns), READ_ONLY.format(id=chat.id)])
        if chat.workspace:
            view = make_view([discord.ui.Button(label="Continue", custom_id=f"revive:{opaque_key(chat.id)}")])
    else:
        body = await wait_for_thread_link(app, chat.id)
    await answer(interaction, f"{chat_heading(app, chat)}\n{body}", view)


def _describe_turn(turn: Exchange) -> str:
    """Return a turn's prompt as a quote, and the start of its answer."""
    lines = [f"> {escape(shown(turn.prompt, MAX_PROMPT_LENGTH))}"] if turn.prompt else []
    start, is_whole = reflow_start(redact(turn.answer))
    parts = split(start, MAX_ANSWER_LENGTH)
    lines += parts[:1]
    if len(parts) > 1 or not is_whole:
        lines.append("…")
    return "\n".join(lines)


async def _search_chats(app: "App", query: str, workspace: str | None, exact: bool) -> tuple[str, discord.ui.View]:
    """Run `/search`, and return its results with a button to open each."""
    history = app.history
    lines = []
    if exact:
        entries = list(map(_describe_exact_match, await history.search(query, workspace, MAX_SEARCH_RESULTS + 1)))
    else:
        matches = await history.find(query, workspace, MAX_SEARCH_RESULTS + 1)
        entries = list(map(_describe_ranked_match, matches))
        if matches and matches[0].is_nearest:
            lines.append(NEAREST)
    buttons: list[discord.ui.Item[Any]] = []
    for number, (chat, details) in enumerate(entries[:MAX_SEARCH_RESULTS], 1):
        lines += [f"`{number}` {chat_heading(app, chat)}", *details]
        buttons.append(discord.ui.Button(label=f"Open {number}", custom_id=f"open:{opaque_key(chat.id)}"))
    if len(entries) > MAX_SEARCH_RESULTS:
        lines.append(MORE_MATCHES.format(command="search" if exact else "find"))
    if not entries:
        lines.append(NO_SUCH_TEXT if exact else NO_SUCH_WORDS)
    return "\n".join(lines), make_view(buttons)


def _describe_exact_match(match: ExactMatch) -> tuple[ChatHead, list[str]]:
    before, matched, _ = match.excerpt
    excerpt = _embolden("".join(match.excerpt), [(len(before), len(before) + len(matched))])
    return match.chat, _list_match_details(match.chat, excerpt, counted(match.lines, "matching line"))


def _describe_ranked_match(match: RankedMatch) -> tuple[ChatHead, list[str]]:
    remark = f"without {escape(shown(', '.join(match.missing), 60))}" if match.missing else ""
    return match.chat, _list_match_details(match.chat, _embolden(match.excerpt, match.highlights), remark)


def _list_match_details(chat: ChatHead, excerpt: str, remark: str) -> list[str]:
    """Return the lines under a search result's heading: its excerpt, then the remark and the chat's age."""
    lines = [f"> {excerpt}"] if excerpt else []
    age = f"<t:{int(last_active(chat))}:R>" if last_active(chat) else ""
    if facts := " · ".join(filter(None, [remark, age])):
        lines.append(f"-# {facts}")
    return lines


def _embolden(text: str, highlights: Iterable[tuple[int, int]]) -> str:
    """Escape text for Discord, with the given spans in bold."""

    def escape_keeping_spaces(piece: str) -> str:
        words = escape(piece)  # which drops the spaces at its ends
        before = " " if piece[:1].isspace() else ""
        after = " " if words and piece[-1:].isspace() else ""
        return before + words + after

    marked, done = "", 0
    for start, end in highlights:
        if words := escape(text[start:end]):
            marked += f"{escape_keeping_spaces(text[done:start])}**{words}**"
            done = end
    return (marked + escape_keeping_spaces(text[done:])).strip()


def _describe_stats(stats: Stats) -> str:
    lines = [
        f"{counted(stats.prompts, 'prompt')} in {stats.scope}",
        f"{counted(stats.calls, 'tool call')}, {stats.failures} failed",
        f"{counted(stats.files, 'file')} changed, +{stats.added} −{stats.removed}",
    ]
    if stats.tokens:
        lines.append(f"{stats.tokens[0]:,} tokens in and {stats.tokens[1]:,} out, {stats.tokens_note or 'as recorded'}")
    if stats.context:
        lines.append(f"Context: {stats.context}")
    if stats.cost:
        lines.append(f"Cost: {stats.cost}")
    for heading, counts in (("Tools, by calls", stats.tools), ("Models, by prompts", stats.models)):
        if counts:
            lines.append(f"**{heading}**")
        for name, count in list(counts.items())[:MAX_STATS_ROWS]:
            lines.append(f"- {inline_code(shown(name, 40))} {count}")
    return "\n".join(lines)
