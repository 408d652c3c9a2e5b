"""Decides whose messages and interactions the bridge acts on. Checked before every command, button and form.

A message is judged as of when it was written, so the store keeps, for each allowed user, the Discord id after which
they have been allowed without a break.
"""

import re
import socket
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import discord
import msgspec

from bridge.base.redact import redact
from bridge.daemon.mirror.binding import Binding
from bridge.daemon.mirror.markdown import clip, escape
from bridge.daemon.mirror.overview import POST_NAMES
from bridge.daemon.store.database import ALLOWED_AFTER, HAD_OTHER_MACHINE

if TYPE_CHECKING:
    from bridge.daemon.app import App


NOT_ALLOWED = "Only the people in this bridge's `allowed_user_ids` can use it."
WRITTEN_TOO_EARLY = "It was written before this bridge allowed its author. Write it again if you still want it."
_MACHINE_IN_STARTER = re.compile(r"📁 \*\*.*\*\* on (.+)")  # as `starter.py` writes it


async def should_answer(app: "App", interaction: discord.Interaction) -> bool:
    """Return whether this bridge should answer. Another machine may share the bot, and only the first answer counts."""
    binding = app.store.bindings.of_thread(interaction.channel_id)
    if binding and _has_seen_chat(binding):
        return is_our_thread(app, binding)
    place = interaction.channel
    if not isinstance(place, discord.Thread):
        return interaction.channel_id in app.link.own_channels
    return place.parent_id in app.link.own_channels and not await _is_other_machines_thread(app, place)


async def _is_other_machines_thread(app: "App", thread: discord.Thread) -> bool:
    """Return whether a thread in our channel, whose chat we do not have, is known to be another machine's."""
    if thread.owner_id != app.link.bot_id or thread.name in POST_NAMES:
        return False
    if app.store.facts.get(f"{HAD_OTHER_MACHINE}{thread.parent_id}"):
        return True
    if thread.id not in app.made_elsewhere:
        app.made_elsewhere[thread.id] = await _names_another_machine(app, thread)
    return app.made_elsewhere[thread.id]


def machine_name() -> str:
    """Return this machine's host name, without its domain."""
    return socket.gethostname().partition(".")[0]


def format_for_starter(name: str) -> str:
    """Return a machine's or a project's name as a thread's starter has it."""
    return escape(clip(redact(name), 80))


async def _names_another_machine(app: "App", thread: discord.Thread) -> bool:
    """Return whether a thread's starter says that another machine made it. False if it cannot be read."""
    is_forum_post = isinstance(thread.parent, discord.ForumChannel)
    try:
        starter = await app.link.place(thread.id if is_forum_post else thread.parent_id).fetch_message(thread.id)
    except (discord.NotFound, discord.Forbidden):
        return False
    named = _MACHINE_IN_STARTER.match(starter.content)
    return named is not None and named[1] != format_for_starter(machine_name())


def is_our_thread(app: "App", binding: Binding) -> bool:
    """Return whether this bridge, and not another machine, works in a thread that the store has."""
    if binding.channel_id in app.settings.channel_ids:
        return binding.channel_id not in app.link.taken_channels
    return _has_seen_chat(binding)


def _has_seen_chat(binding: Binding) -> bool:
    """Return whether the chat was seen on this machine. That of an adopted thread may be on another."""
    return binding.mirror.position.recovered_post_hashes is None


def find_channel_id(message: discord.Message) -> int:
    """Return the id of the channel that a message is in, or that its thread is in."""
    return message.channel.parent_id if isinstance(message.channel, discord.Thread) else message.channel.id


def is_from_user(app: "App", message: discord.Message) -> bool:
    """Return whether a user who is allowed now wrote a message. Ask `was_allowed` too before acting on it."""
    is_plain = message.type in (discord.MessageType.default, discord.MessageType.reply)
    is_person = not (message.author.bot or message.webhook_id)
    return is_plain and is_person and app.is_allowed(message.author.id)


def was_allowed(app: "App", user_id: int, discord_id: int) -> bool:
    """Return whether the user has been allowed ever since the time of that id."""
    after = _decode_allowed_after(app, app.store.facts.get(ALLOWED_AFTER)).get(user_id)
    return app.is_allowed(user_id) and after is not None and discord_id > after


async def forget_removed_users(app: "App") -> None:
    """Record who is no longer allowed. This needs no connection, so that a removal during an outage counts."""

    def change(stored: str) -> str:
        kept = {
            user_id: after for user_id, after in _decode_allowed_after(app, stored).items() if app.is_allowed(user_id)
        }
        return msgspec.json.encode(kept).decode()

    await app.store.facts.change(ALLOWED_AFTER, change)


async def record_added_users(app: "App") -> None:
    """Allow new users from now on. Discord's newest message counts as past too, in case our clock is slow."""
    guilds = app.link.client.guilds
    in_channels = [channel.last_message_id or 0 for guild in guilds for channel in guild.text_channels]
    in_threads = [thread.last_message_id or 0 for guild in guilds for thread in guild.threads]
    now = discord.utils.time_snowflake(datetime.fromtimestamp(app.clock.now(), UTC))
    newest = max([now, *in_channels, *in_threads])

    def change(stored: str) -> str:
        known = _decode_allowed_after(app, stored)
        users = {user_id: known.get(user_id, newest) for user_id in app.settings.discord.allowed_user_ids}
        return msgspec.json.encode(users).decode()

    await app.store.facts.change(ALLOWED_AFTER, change)


def _decode_allowed_after(app: "App", stored: str) -> dict[int, int]:
    """Return the id after which each user has been allowed. With nobody stored yet, the config's users always were."""
    if not stored:
        return dict.fromkeys(app.settings.discord.allowed_user_ids, 0)
    return msgspec.json.decode(stored, type=dict[int, int])


async def admit_interaction(app: "App", interaction: discord.Interaction) -> bool:
    """Return whether to act on an interaction. A user who is not allowed is told so."""
    if not await should_answer(app, interaction):
        return False
    if app.is_allowed(interaction.user.id):
        return True
    if interaction.type is discord.InteractionType.autocomplete:
        await interaction.response.autocomplete([])
    else:
        await interaction.response.send_message(NOT_ALLOWED, ephemeral=True)
    return False
