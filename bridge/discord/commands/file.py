"""/file"""

import asyncio
from pathlib import Path

import discord
from discord import app_commands

from bridge.discord.commands import naming
from bridge.discord.commands.answering import answer, defer
from bridge.discord.context import Context
from bridge.discord.findings import Upload
from bridge.errors import BridgeError
from bridge.files.browsing import find_files
from bridge.files.places import Places, find_places
from bridge.files.reading import ProjectFile, fetch_file, is_binary, show_path
from bridge.sync.markdown import MESSAGE_LIMIT, code_block, inline_code, length

LONGEST_CHOICE = 100
MOST_REMEMBERED = 1000
NOT_SENT = "{path} was not sent. {reason}"


def register(tree: app_commands.CommandTree, context: Context) -> None:
    offered: dict[str, str] = {}  # the paths that a choice could not spell out, by the keys that stood for them

    def offer(places: Places, path: Path) -> app_commands.Choice[str]:
        short = places.shorten(path)
        name = show_path(short, LONGEST_CHOICE if short.isascii() else LONGEST_CHOICE // 2)
        if name == short and path.is_relative_to(places.folders[0]) and len(places.folders) == 1:
            return app_commands.Choice(name=name, value=name)
        offered[key := naming.key(str(path))] = str(path)
        if len(offered) > MOST_REMEMBERED:
            del offered[next(iter(offered))]
        return app_commands.Choice(name=name or "…", value=key)

    async def complete(interaction: discord.Interaction, typed: str) -> list[app_commands.Choice[str]]:
        try:
            workspace = naming.meant_chat(context, interaction, interaction.namespace.chat).workspace
            async with asyncio.timeout(naming.PATIENCE * 2):  # a folder can be on a disk that hangs
                places = await asyncio.to_thread(find_places, context.settings, workspace)
                found = await asyncio.to_thread(find_files, places, typed, naming.MOST_CHOICES, naming.PATIENCE)
        except (BridgeError, TimeoutError):
            return []
        return [offer(places, path) for path in found]

    @tree.command(description="Fetch a picture or a file from a chat's project")
    @app_commands.describe(path="From the project's folder; the newest come first", chat="By default, this thread's")
    @app_commands.autocomplete(path=complete, chat=naming.chat_completer(context))
    async def file(interaction: discord.Interaction, path: str, chat: str | None = None) -> None:
        await defer(interaction)
        workspace = naming.meant_chat(context, interaction, chat).workspace
        places = await asyncio.to_thread(find_places, context.settings, workspace)
        typed = path.strip().strip("`")
        try:
            found = await asyncio.to_thread(fetch_file, places, offered.get(typed, typed))
        except BridgeError as why:
            raise BridgeError(NOT_SENT.format(path=inline_code(show_path(typed, 100)), reason=why).strip()) from None
        await answer(interaction, _describe(found), file=Upload(found.name, found.data))


def _describe(found: ProjectFile) -> str:
    """With a short text in full, since a phone shows nothing of an attached one."""
    title = f"📎 {inline_code(found.path)}"
    if not found.data or len(found.data) > MESSAGE_LIMIT or is_binary(found.data):
        return title
    whole = f"{title}\n{code_block(found.data.decode(errors='replace'), Path(found.name).suffix[1:])}"
    return whole if length(whole) <= MESSAGE_LIMIT else title
