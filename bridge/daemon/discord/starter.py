"""A thread's starter message, by which it can be found again from Discord alone, and its name and forum tags."""

import asyncio
import contextlib
import logging
import re
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import TYPE_CHECKING, Final
from urllib.parse import quote, unquote

import discord

from bridge.base.head import ChatHead
from bridge.daemon.discord import api
from bridge.daemon.discord.access import format_for_starter, machine_name
from bridge.daemon.discord.api import MESSAGES_PER_PAGE, ParentChannel
from bridge.daemon.discord.poster import is_from_bot, require_history, send_recreatable
from bridge.daemon.mirror.binding import Binding, Mirror, MirrorNotice, MirrorPosition, thread_title, wanted_name
from bridge.daemon.mirror.posts import list_ending_hashes
from bridge.daemon.protocols import Phase
from bridge.daemon.wording import place_name

if TYPE_CHECKING:
    from bridge.daemon.app import App


log = logging.getLogger(__name__)


TAG_NAMES: dict[Phase, tuple[str, ...]] = {
    "running": ("running", "working"),
    "waiting": ("waiting",),
    "stalled": ("stalled", "waiting"),
    "finished": ("finished", "done"),
    "stopped": ("stopped", "done"),
    "failed": ("failed", "done"),
}
_STATUS_NAMES = {name for names in TAG_NAMES.values() for name in names}
MAX_TAGS = 5
SETTLE_SECONDS = 3


def tags_for(
    forum: discord.ForumChannel, phase: Phase | None, applied: list[discord.ForumTag] | None = None
) -> list[discord.ForumTag]:
    """Return a post's tags: the user's own, and the forum's tag for this phase. Never none if the forum needs one."""
    by_name = {tag.name.strip().casefold(): tag for tag in forum.available_tags}
    status = [by_name[name] for name in TAG_NAMES[phase or "running"] if name in by_name][:1]
    theirs = [tag for tag in applied or [] if tag.name.strip().casefold() not in _STATUS_NAMES]
    tags = (theirs + status)[:MAX_TAGS]
    if tags or not forum.flags.require_tag:
        return tags
    return applied or list(forum.available_tags[:1])


async def list_forum_posts(forum: discord.ForumChannel, max_archived: int) -> list[discord.Thread]:
    """Return a forum's active posts and its most recently archived ones, the oldest first."""
    posts = [post for post in await forum.guild.active_threads() if post.parent_id == forum.id]
    posts += [post async for post in forum.archived_threads(limit=max_archived)]
    return sorted(posts, key=lambda post: post.id)


class Labels:
    """Renames threads and tags forum posts, with one worker for each chat."""

    def __init__(self, app: "App") -> None:
        self._app = app
        self.workers = app.make_discord_workers("Naming the thread", self._step)
        self._refused: dict[str, str] = {}
        self._rename_after: dict[str, float] = {}
        self._tagged: dict[int | None, Phase | None] = {}

    def wake(self, chat_id: str) -> None:
        """Start the chat's worker if its thread needs a new name or tags."""
        binding = self._app.store.bindings[chat_id]
        if self._new_name(binding) or self._needs_tags(binding):
            self.workers.wake(chat_id)

    async def settle(self, chat_id: str) -> None:
        """Wait briefly for a pending name or tag to be applied, since an archived thread takes none."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(SETTLE_SECONDS):
                await self.workers.wait_until_idle(chat_id)

    def _new_name(self, binding: Binding) -> str | None:
        """Return the name that the thread should be given, unless it has it or Discord has refused it."""
        name = wanted_name(binding)
        return name if name != self._refused.get(binding.chat_id) else None

    def _needs_tags(self, binding: Binding) -> bool:
        if not self._app.link.is_up or self._tagged.get(binding.thread_id) == binding.mirror.phase:
            return False
        forum = self._app.link.client.get_channel(binding.channel_id)
        return isinstance(forum, discord.ForumChannel) and bool(forum.available_tags)

    async def _step(self, chat_id: str) -> float | None:
        app = self._app
        binding = app.store.bindings[chat_id]
        if not (app.link.is_up and binding.thread_id) or binding.state.closed_by or binding.state.is_locked:
            return None
        hold = app.link.find_hold(binding.channel_id)
        if hold and binding.name not in binding.stale_titles:
            return None
        name = self._new_name(binding)
        if hold and name:  # its old name has to go, and its new one may not be shown yet
            name = thread_title(ChatHead(chat_id))
        try:
            if self._needs_tags(binding):
                await self._tag(binding, binding.thread_id)
            if name:
                if (wait := self._rename_after.get(chat_id, 0) - time.monotonic()) > 0:
                    return wait
                await self._rename(chat_id, binding.thread_id, name)
        except discord.RateLimited as limit:
            self._rename_after[chat_id] = time.monotonic() + limit.retry_after
            return limit.retry_after
        except discord.HTTPException as error:
            if api.is_transient(error):
                raise
            if error.code not in api.ABOUT_THE_THREAD:
                log.warning("Discord refused a new name or tag for thread %s: %s", binding.thread_id, error)
                self._refused[chat_id], self._tagged[binding.thread_id] = name or "", binding.mirror.phase
        return None

    async def _rename(self, chat_id: str, thread_id: int, name: str) -> None:
        """Rename a thread. The name is stored first, so that it is never taken for one that the user chose."""
        bindings = self._app.store.bindings

        def with_own_name(binding: Binding, name: str) -> Binding:
            return binding if name in binding.names else replace(binding, names=(*binding.names[-7:], name))

        await bindings.change(chat_id, lambda binding: with_own_name(binding, name))
        given = (await self._app.link.client.http.edit_channel(thread_id, name=name))["name"] or name
        if given != name:  # Discord tidied it, and would again
            self._refused[chat_id] = name
        await bindings.change(chat_id, lambda binding: replace(with_own_name(binding, given), name=given))

    async def _tag(self, binding: Binding, thread_id: int) -> None:
        client = self._app.link.client
        forum, thread = client.get_channel(binding.channel_id), await client.fetch_channel(thread_id)
        if isinstance(forum, discord.ForumChannel) and isinstance(thread, discord.Thread):
            tags = tags_for(forum, binding.mirror.phase, thread.applied_tags)
            if set(tags) != set(thread.applied_tags):
                await thread.edit(applied_tags=tags)
        self._tagged[thread_id] = binding.mirror.phase


HIDE_AFTER_MINUTES: Final = 4320
NEUTRAL_TITLE, NEUTRAL_HEADLESS_TITLE = "Cursor chat", "Agent chat"
RETRY_LOOKBACK = 300
ADOPTION_LOOKBACK = 3000
_CHAT_ID_LINE = re.compile(r"^-# chat `([^`\s]+)`$", re.MULTILINE)


def starter_text(binding: Binding, is_neutral: bool = False) -> str:
    """Return a thread's first message: its project, machine and agent, unless `is_neutral`, and its chat's id."""
    project, machine = format_for_starter(place_name(binding)), format_for_starter(machine_name())
    agent = f" · {format_for_starter(binding.agent)}" if binding.agent else ""
    heading = "" if is_neutral else f"📁 **{project}** on {machine}{agent}\n"
    return f"{heading}-# chat `{quote(binding.chat_id, safe='')}`"


async def create_thread(app: "App", binding: Binding) -> None:
    """Create a chat's thread, and store its id. If Discord blocks the title, a neutral one is used."""
    channel = app.link.channel(binding.channel_id)
    try:
        thread_id, name = await _create_or_find_thread(app, channel, binding, binding.title, starter_text(binding))
    except discord.HTTPException as error:
        if error.code not in api.BLOCKED_TEXT:
            raise
        log.warning("Discord blocked the title of chat %s, so its thread gets a neutral one.", binding.chat_id)
        binding = app.store.bindings[binding.chat_id]
        title = NEUTRAL_HEADLESS_TITLE if binding.agent else NEUTRAL_TITLE
        thread_id, name = await _create_or_find_thread(app, channel, binding, title, starter_text(binding, True))

    def bound(latest: Binding) -> Binding:
        return replace(latest, thread_id=thread_id, name=name, names=(name,), read_up_to=thread_id)

    await app.store.bindings.change(binding.chat_id, bound)
    log.info("Chat %s has thread %s.", binding.chat_id, thread_id)


async def _create_or_find_thread(
    app: "App", channel: ParentChannel, binding: Binding, name: str, text: str
) -> tuple[int, str]:
    """Create a thread, or find the one that an interrupted try made. Return its id and name."""
    starter_id = None
    if binding.was_starter_tried:
        async for message_id, chat_id in _list_unknown_starters(app, channel, RETRY_LOOKBACK):
            if chat_id == binding.chat_id and message_id > binding.posted_up_to:
                starter_id = message_id
                break
    else:
        await app.store.bindings.change(binding.chat_id, lambda latest: replace(latest, was_starter_tried=True))

    if isinstance(channel, discord.ForumChannel):
        if starter_id is None:
            tags = tags_for(channel, binding.mirror.phase)
            thread, _ = await channel.create_thread(
                name=name, content=text, applied_tags=tags, auto_archive_duration=HIDE_AFTER_MINUTES, silent=True
            )
            return thread.id, thread.name
    else:
        if starter_id is None:
            sent = await send_recreatable(app, channel, text, channel.id, binding.chat_id, binding.generation)
            starter_id = sent.id
        try:
            starter = channel.get_partial_message(starter_id)
            thread = await starter.create_thread(name=name, auto_archive_duration=HIDE_AFTER_MINUTES)
            return thread.id, thread.name
        except discord.HTTPException as error:
            if error.code != api.ALREADY_HAS_THREAD:
                raise
    return starter_id, (await fetch_thread(app, starter_id)).name


async def fetch_thread(app: "App", thread_id: int) -> discord.Thread:
    """Fetch a thread from Discord, archived or not."""
    thread = await app.link.client.fetch_channel(thread_id)
    assert isinstance(thread, discord.Thread)
    return thread


async def _list_unknown_starters(app: "App", channel: ParentChannel, limit: int) -> AsyncIterator[tuple[int, str]]:
    """Yield the message id and chat id of each of our starters whose thread the store lacks, newest first."""
    require_history(app, channel.id)
    async for message in _list_possible_starters(app, channel, limit):
        found = _CHAT_ID_LINE.search(message.content)
        if found and is_from_bot(app, message) and not app.store.bindings.of_thread(message.id):
            yield message.id, unquote(found[1])


async def _list_possible_starters(app: "App", channel: ParentChannel, limit: int) -> AsyncIterator[discord.Message]:
    """Yield the messages that may be starters, newest first: a channel's, or the first of each unknown post of ours."""
    if isinstance(channel, discord.TextChannel):
        async for message in channel.history(limit=limit):
            yield message
        return
    for post in reversed(await list_forum_posts(channel, limit)):
        if post.owner_id == app.link.bot_id and not app.store.bindings.of_thread(post.id):
            try:
                yield await post.fetch_message(post.id)
            except discord.NotFound:
                continue


async def adopt_threads(app: "App", channel: ParentChannel) -> None:
    """Bind the threads of a lost store to their chats again. Nothing already written in them is ever delivered."""
    async for thread_id, chat_id in _list_unknown_starters(app, channel, ADOPTION_LOOKBACK):
        if app.store.bindings.get(chat_id):
            continue
        try:
            thread = await fetch_thread(app, thread_id)
        except discord.NotFound:
            continue
        messages = [message async for message in thread.history(limit=MESSAGES_PER_PAGE)]
        newest = max([thread_id, *(message.id for message in messages)])
        ours = (message.content for message in messages if is_from_bot(app, message))
        found = tuple(ending for text in ours for ending in list_ending_hashes(text))
        binding = Binding(chat_id, channel.id, thread.name, thread_id=thread_id, has_owner=True, name=thread.name)
        mirror = Mirror(MirrorPosition(recovered_post_hashes=found), notice=MirrorNotice(skips_ending=True))
        await app.store.bindings.add(replace(binding, read_up_to=newest, posted_up_to=newest, mirror=mirror))
        log.info("Picked up thread %s for chat %s.", thread_id, chat_id)
