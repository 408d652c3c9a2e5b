"""Commands that finish a chat's work, with their buttons and form: /run, /ship, and Send to agent."""

import asyncio
from typing import TYPE_CHECKING, Any

import discord
from discord import app_commands

from bridge.daemon.discord.commands.answering import (
    NO_MENTIONS,
    answer,
    defer,
    read_form_text,
    wait_for_thread_link,
)
from bridge.daemon.discord.commands.naming import chat_completer, chat_title, resolve_chat
from bridge.daemon.mirror.posts import Button, shown
from bridge.daemon.project.run_output import write_failure_prompt
from bridge.daemon.project.runs import find_chat_folder
from bridge.daemon.project.ship import STEP_NAMES
from bridge.daemon.replies.states import MAX_QUEUED_REPLIES, Reply, ReplyContent
from bridge.daemon.wording import digest
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App

FOR_THE_AGENT = "📨 For the agent: this failure, to be fixed."
SENT_ALREADY = "That has been sent to the agent already."
TOO_MANY_WAITING = "Too many replies are waiting for this chat, so nothing was sent. Press again when they have gone."


def register(tree: app_commands.CommandTree, app: "App") -> None:
    """Add this file's commands to the tree."""

    @tree.command(description="Run a shell command in a chat's folder")
    @app_commands.describe(command="It gets no input, and at most 30 minutes", chat="By default, this thread's")
    @app_commands.autocomplete(chat=chat_completer(app))
    async def run(interaction: discord.Interaction, command: str, chat: str | None = None) -> None:
        await defer(interaction)
        chat_id = await _open_local_chat(app, interaction, chat)
        await app.runs.start(chat_id, command, str(interaction.id), interaction.user.id)
        await app.teammates.announce(chat_id, interaction.user.id, "used `/run`.")
        await answer(interaction, f"▶️ Started. Its output is in {await wait_for_thread_link(app, chat_id)}")

    @tree.command(description="Commit, merge and push a chat's work, or open a pull request")
    @app_commands.describe(
        message="For the commit. Leave it out to write it in a form", chat="By default, this thread's"
    )
    @app_commands.autocomplete(chat=chat_completer(app))
    async def ship(interaction: discord.Interaction, message: str = "", chat: str | None = None) -> None:
        await defer(interaction)
        chat_id = await _open_local_chat(app, interaction, chat)
        await app.shipping.show(chat_id, message, str(interaction.id))
        await answer(interaction, f"🚢 The card is in {await wait_for_thread_link(app, chat_id)}")


async def _open_local_chat(app: "App", interaction: discord.Interaction, given: str | None) -> str:
    """Return the id of the chat that a command is for, once it has an open thread. It must have a local folder."""
    chat_id = resolve_chat(app, interaction, given).id
    await asyncio.to_thread(find_chat_folder, app.settings, app.directory.find_head(chat_id))
    binding = app.store.bindings.get_bound(chat_id)
    if binding is None or binding.thread_id != interaction.channel_id:
        await app.chats.open(chat_id)
    return chat_id


async def on_project_button(app: "App", interaction: discord.Interaction, button: Button) -> None:
    """Handle the Stop of a `/run`, Send to agent, or a step on the card of `/ship`."""
    chat = resolve_chat(app, interaction, None)
    card = app.shipping.find_card(chat.id)
    if button.action == "commit" and card and not (card.message or card.step):
        await interaction.response.send_modal(_make_commit_form(chat_title(app, chat), button.subject))
        return
    await interaction.response.defer()
    if step := next((step for step in STEP_NAMES if step == button.action), None):
        await app.shipping.press(chat.id, step, button.subject, str(interaction.id), interaction.user.id)
    elif button.action == "stop_run":
        app.runs.stop(chat.id, button.subject)
    else:
        await _send_to_agent(app, interaction, chat.id, button)


def _make_commit_form(title: str, subject: str) -> discord.ui.Modal:
    """Build the form that asks for a commit's message, filled in with the chat's title."""
    modal = discord.ui.Modal(title="Commit", custom_id=f"commit_form:{subject}")
    field: discord.ui.TextInput[Any] = discord.ui.TextInput(
        custom_id="message", style=discord.TextStyle.long, default=shown(title, 200)
    )
    modal.add_item(discord.ui.Label(text="Message", component=field))
    modal.stop()  # `dispatch_component` handles it
    return modal


async def on_commit_form(app: "App", interaction: discord.Interaction, subject: str) -> None:
    """Commit with the message that was submitted in the form."""
    await interaction.response.defer()
    chat_id = resolve_chat(app, interaction, None).id
    message = read_form_text(interaction)
    await app.shipping.press(chat_id, "commit", subject, str(interaction.id), interaction.user.id, message)


async def _send_to_agent(app: "App", interaction: discord.Interaction, chat_id: str, button: Button) -> None:
    """Queue a failure's post as a reply, once. A message of the bot's stands for that reply, and gets its ⏳ and ✅."""
    key, failure = button.subject, interaction.message
    post = await app.store.outbox.find_post(chat_id, key)
    if post is None or button not in post.buttons or failure is None:
        raise BridgeError(SENT_ALREADY)
    if len(app.store.inbox.open(chat_id)) >= MAX_QUEUED_REPLIES:
        raise BridgeError(TOO_MANY_WAITING)
    message = await app.link.place(failure.channel.id).send(
        FOR_THE_AGENT,
        reference=failure.to_reference(fail_if_not_exists=False),
        nonce=digest("to agent", failure.id),  # so that two presses at once make one message
        allowed_mentions=NO_MENTIONS,
        silent=True,
    )
    content = ReplyContent(write_failure_prompt(post))
    reply = Reply(message.id, chat_id, content, app.clock.now(), author_id=interaction.user.id)
    if not await app.store.take_in_offer(key, reply):
        raise BridgeError(SENT_ALREADY)
