"""A thread starts from a message that names its chat, so a thread can always be found again from Discord alone."""

import logging
import re
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Final
from urllib.parse import quote, unquote

import discord

from bridge.daemon.discord import codes
from bridge.daemon.discord.access import format_for_starter, machine_name
from bridge.daemon.discord.api import MESSAGES_PER_PAGE
from bridge.daemon.discord.context import Context
from bridge.daemon.discord.labels import list_forum_posts, tags_for
from bridge.daemon.discord.permissions import ParentChannel
from bridge.daemon.discord.poster import is_from_bot, require_history, send_recreatable
from bridge.daemon.mirror.binding import Binding, Mirror, MirrorNotice, MirrorPosition
from bridge.daemon.mirror.packs import list_ending_hashes
from bridge.daemon.wording import place_name

log = logging.getLogger(__name__)

HIDE_AFTER_MINUTES: Final = 4320
NEUTRAL_TITLE = "Cursor chat"
RETRY_LOOKBACK = 300
ADOPTION_LOOKBACK = 3000
_CHAT_ID_LINE = re.compile(r"^-# chat `([^`\s]+)`$", re.MULTILINE)


def starter_text(binding: Binding, is_neutral: bool = False) -> str:
    """Return a thread's first message: its project and machine, unless `is_neutral`, and its chat's id."""
    project, machine = format_for_starter(place_name(binding)), format_for_starter(machine_name())
    heading = "" if is_neutral else f"📁 **{project}** on {machine}\n"
    return f"{heading}-# chat `{quote(binding.chat_id, safe='')}`"


async def create_thread(context: Context, binding: Binding) -> None:
    """Create a chat's thread, and store its id. If Discord blocks the title, a neutral one is used."""
    channel = context.link.channel(binding.channel_id)
    try:
        thread_id, name = await _create_or_find_thread(context, channel, binding, binding.title, starter_text(binding))
    except discord.HTTPException as error:
        if error.code not in codes.BLOCKED_TEXT:
            raise
        log.warning("Discord blocked the title of chat %s, so its thread gets a neutral one.", binding.chat_id)
        binding = context.store.bindings[binding.chat_id]
        thread_id, name = await _create_or_find_thread(
            context, channel, binding, NEUTRAL_TITLE, starter_text(binding, True)
        )

    def bound(latest: Binding) -> Binding:
        return replace(latest, thread_id=thread_id, name=name, names=(name,), read_up_to=thread_id)

    await context.store.bindings.change(binding.chat_id, bound)
    log.info("Chat %s has thread %s.", binding.chat_id, thread_id)


async def _create_or_find_thread(
    context: Context, channel: ParentChannel, binding: Binding, name: str, text: str
) -> tuple[int, str]:
    """Create a thread, or find the one that an interrupted try made. Return its id and name."""
    starter_id = None
    if binding.was_starter_tried:
        async for message_id, chat_id in _list_unknown_starters(context, channel, RETRY_LOOKBACK):
            if chat_id == binding.chat_id and message_id > binding.posted_up_to:
                starter_id = message_id
                break
    else:
        await context.store.bindings.change(binding.chat_id, lambda latest: replace(latest, was_starter_tried=True))

    if isinstance(channel, discord.ForumChannel):
        if starter_id is None:
            tags = tags_for(channel, binding.mirror.phase)
            thread, _ = await channel.create_thread(
                name=name, content=text, applied_tags=tags, auto_archive_duration=HIDE_AFTER_MINUTES, silent=True
            )
            return thread.id, thread.name
    else:
        if starter_id is None:
            sent = await send_recreatable(context, channel, text, channel.id, binding.chat_id, binding.generation)
            starter_id = sent.id
        try:
            starter = channel.get_partial_message(starter_id)
            thread = await starter.create_thread(name=name, auto_archive_duration=HIDE_AFTER_MINUTES)
            return thread.id, thread.name
        except discord.HTTPException as error:
            if error.code != codes.ALREADY_HAS_THREAD:
                raise
    return starter_id, (await fetch_thread(context, starter_id)).name


async def fetch_thread(context: Context, thread_id: int) -> discord.Thread:
    """Fetch a thread from Discord, archived or not."""
    thread = await context.link.client.fetch_channel(thread_id)
    assert isinstance(thread, discord.Thread)
    return thread


async def _list_unknown_starters(
    context: Context, channel: ParentChannel, limit: int
) -> AsyncIterator[tuple[int, str]]:
    """Yield the message id and chat id of each of our starters whose thread the store lacks, newest first."""
    require_history(context, channel.id)
    async for message in _list_possible_starters(context, channel, limit):
        found = _CHAT_ID_LINE.search(message.content)
        if found and is_from_bot(context, message) and not context.store.bindings.of_thread(message.id):
            yield message.id, unquote(found[1])


async def _list_possible_starters(
    context: Context, channel: ParentChannel, limit: int
) -> AsyncIterator[discord.Message]:
    """Yield the messages that may be starters, newest first: a channel's, or the first of each unknown post of ours."""
    if isinstance(channel, discord.TextChannel):
        async for message in channel.history(limit=limit):
            yield message
        return
    for post in reversed(await list_forum_posts(channel, limit)):
        if post.owner_id == context.link.bot_id and not context.store.bindings.of_thread(post.id):
            try:
                yield await post.fetch_message(post.id)
            except discord.NotFound:
                continue


async def adopt_threads(context: Context, channel: ParentChannel) -> None:
    """Bind the threads of a lost store to their chats again. Nothing already written in them is ever delivered."""
    async for thread_id, chat_id in _list_unknown_starters(context, channel, ADOPTION_LOOKBACK):
        if context.store.bindings.get(chat_id):
            continue
        try:
            thread = await fetch_thread(context, thread_id)
        except discord.NotFound:
            continue
        messages = [message async for message in thread.history(limit=MESSAGES_PER_PAGE)]
        newest = max([thread_id, *(message.id for message in messages)])
        ours = (message.content for message in messages if is_from_bot(context, message))
        found = tuple(ending for text in ours for ending in list_ending_hashes(text))
        binding = Binding(chat_id, channel.id, thread.name, thread_id=thread_id, has_owner=True, name=thread.name)
        mirror = Mirror(MirrorPosition(recovered_post_hashes=found), notice=MirrorNotice(skips_ending=True))
        await context.store.bindings.add(replace(binding, read_up_to=newest, posted_up_to=newest, mirror=mirror))
        log.info("Picked up thread %s for chat %s.", thread_id, chat_id)
