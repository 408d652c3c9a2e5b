"""Compares all our threads with Discord's lists, since it promises no event for a thread that it archives."""

from collections.abc import Collection

import discord

from bridge.daemon.discord.context import Context
from bridge.daemon.discord.intake import Intake
from bridge.daemon.discord.permissions import ParentChannel
from bridge.daemon.discord.threads import Threads


def channels_in_use(context: Context) -> list[ParentChannel]:
    """Return the channels that the config names or that hold a thread of ours, if the bot can see them."""
    ids = {*context.settings.channel_ids, *(binding.channel_id for binding in context.store.bindings.all())}
    return [channel for channel in map(context.link.client.get_channel, ids) if isinstance(channel, ParentChannel)]


async def _fetch_active_threads(channels: list[ParentChannel]) -> dict[int, discord.Thread]:
    guilds = {channel.guild for channel in channels}
    return {thread.id: thread for guild in guilds for thread in await guild.active_threads()}


async def survey_after_gap(context: Context, threads: Threads) -> list[str]:
    """Compare every thread, archived or not, with the store. Return the chats that may have unread messages."""
    channels = channels_in_use(context)
    listed = await _fetch_active_threads(channels)
    bindings = [binding for binding in context.store.bindings.all() if binding.thread_id]
    for channel in channels:
        if any(binding.channel_id == channel.id and binding.thread_id not in listed for binding in bindings):
            try:
                listed |= {thread.id: thread async for thread in channel.archived_threads(limit=None)}
            except (discord.Forbidden, discord.NotFound):
                continue  # each of its threads is asked about by itself
    unread = []
    for binding in bindings:
        thread = listed.get(binding.thread_id or 0)
        if thread is None:
            threads.mark_stale(binding.chat_id)
        else:
            threads.compare(binding, thread.archived, thread.locked, thread.name)
        if thread is None or not thread.archived or (thread.last_message_id or 0) > binding.read_up_to:
            unread.append(binding.chat_id)
    return unread


async def survey_active_threads(
    context: Context, threads: Threads, intake: Intake, keep_active: Collection[str]
) -> None:
    """Compare the active threads with the store, and have those of `keep_active` reopened if Discord closed them."""
    bindings = [binding for binding in context.store.bindings.all() if binding.thread_id]
    guilds = {channel.guild for channel in channels_in_use(context)} if bindings else ()
    # The raw JSON: making objects of them would be most of what an idle daemon with many threads does.
    answers = [await context.link.client.http.get_active_threads(guild.id) for guild in guilds]
    active = {int(thread["id"]): thread for answer in answers for thread in answer["threads"]}
    for binding in bindings:
        if thread := active.get(binding.thread_id or 0):
            threads.compare(binding, False, thread["thread_metadata"].get("locked", False), thread["name"])
            intake.read_through(binding, int(thread.get("last_message_id") or 0))
            intake.wake(binding.chat_id)
            continue
        if binding.state.closed_by is None:
            threads.mark_stale(binding.chat_id)
        if binding.chat_id in keep_active and binding.state.closed_by in (None, "unknown", "discord"):
            threads.keep_active(binding.chat_id)
