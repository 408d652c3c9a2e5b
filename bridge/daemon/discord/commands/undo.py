"""/undo, and its Undo and Redo buttons. `project/undo.py` does the work."""

from typing import TYPE_CHECKING

import discord
from discord import ButtonStyle, app_commands

from bridge.base.head import ChatHead
from bridge.daemon.discord.commands.answering import answer, defer, make_view
from bridge.daemon.discord.commands.naming import chat_completer, chat_heading, resolve_chat
from bridge.daemon.project.undo import SETTLED
from bridge.daemon.wording import digest
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App


def register(tree: app_commands.CommandTree, app: "App") -> None:
    """Add this file's command to the tree."""

    @tree.command(description="Take back what the last turn did to the files")
    @app_commands.describe(chat="By default, this thread's")
    @app_commands.autocomplete(chat=chat_completer(app))
    async def undo(interaction: discord.Interaction, chat: str | None = None) -> None:
        await defer(interaction)
        head = app.directory.find_head(resolve_chat(app, interaction, chat).id)
        offer = await app.undo.offer(head)
        view = _make_button("Undo", ButtonStyle.danger, f"undo:{digest(head.id)}:{offer.token}")
        await answer(interaction, f"{chat_heading(app, head)}\n{offer.text}", view if offer.token else None)


async def on_undo(app: "App", interaction: discord.Interaction, subject: str) -> None:
    """Handle Undo. Its answer has Redo too, unless the post that has it is in view."""
    await defer(interaction)
    head, token = _read_subject(app, subject)
    text, redo = await app.undo.undo(head, token)
    if _is_in_thread(app, interaction, head):
        await answer(interaction, "Undone. `/undo` again goes a turn further back.")
    else:
        await answer(interaction, text, _make_button("Redo", ButtonStyle.secondary, f"redo:{redo.subject}"))


async def on_redo(app: "App", interaction: discord.Interaction, subject: str) -> None:
    """Handle the Redo button: reverse an undo, and say so."""
    await defer(interaction)
    head, token = _read_subject(app, subject)
    text = await app.undo.redo(head, token)
    await answer(interaction, "Redone." if _is_in_thread(app, interaction, head) else text)


def _make_button(label: str, style: ButtonStyle, custom_id: str) -> discord.ui.View:
    return make_view([discord.ui.Button(label=label, style=style, custom_id=custom_id)])


def _read_subject(app: "App", subject: str) -> tuple[ChatHead, str]:
    """Return the chat that a button is for, and its token."""
    chat_key, _, token = subject.partition(":")
    chat_id = next((chat_id for chat_id in app.journal.chats if digest(chat_id) == chat_key), None)
    if chat_id is None:
        raise BridgeError(SETTLED)
    app.directory.check_included(chat_id)
    return app.directory.find_head(chat_id), token


def _is_in_thread(app: "App", interaction: discord.Interaction, head: ChatHead) -> bool:
    binding = app.store.bindings.get_bound(head.id)
    return binding is not None and binding.thread_id == interaction.channel_id
