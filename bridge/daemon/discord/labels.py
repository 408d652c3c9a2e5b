"""Keeps a thread's name and forum tags current, apart from its posts: Discord allows two renames in ten minutes."""

import asyncio
import contextlib
import logging
import time
from dataclasses import replace

import discord

from bridge.base.model import ChatHead
from bridge.daemon.discord import codes
from bridge.daemon.discord.context import Context
from bridge.daemon.mirror.binding import Binding, thread_title, wanted_name
from bridge.daemon.turn import Phase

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

    def __init__(self, context: Context) -> None:
        self._context = context
        self.workers = context.workers("Naming the thread", self._step)
        self._refused: dict[str, str] = {}
        self._rename_after: dict[str, float] = {}
        self._tagged: dict[int | None, Phase | None] = {}

    def wake(self, chat_id: str) -> None:
        """Start the chat's worker if its thread needs a new name or tags."""
        binding = self._context.store.bindings[chat_id]
        if self._new_name(binding) or self._needs_tags(binding):
            self.workers.wake(chat_id)

    async def settle(self, chat_id: str) -> None:
        """Wait briefly for a pending name or tag to be applied, since an archived thread takes none."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(SETTLE_SECONDS):
                await self.workers.until_resting(chat_id)

    def _new_name(self, binding: Binding) -> str | None:
        """Return the name that the thread should be given, unless it has it or Discord has refused it."""
        name = wanted_name(binding)
        return name if name != self._refused.get(binding.chat_id) else None

    def _needs_tags(self, binding: Binding) -> bool:
        if not self._context.link.is_up or self._tagged.get(binding.thread_id) == binding.mirror.phase:
            return False
        forum = self._context.link.client.get_channel(binding.channel_id)
        return isinstance(forum, discord.ForumChannel) and bool(forum.available_tags)

    async def _step(self, chat_id: str) -> float | None:
        context = self._context
        binding = context.store.bindings[chat_id]
        if not (context.link.is_up and binding.thread_id) or binding.state.closed_by or binding.state.is_locked:
            return None
        hold = context.link.find_hold(binding.channel_id)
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
            if codes.is_transient(error):
                raise
            if error.code not in codes.ABOUT_THE_THREAD:
                log.warning("Discord refused a new name or tag for thread %s: %s", binding.thread_id, error)
                self._refused[chat_id], self._tagged[binding.thread_id] = name or "", binding.mirror.phase
        return None

    async def _rename(self, chat_id: str, thread_id: int, name: str) -> None:
        """Rename a thread. The name is stored first, so that it is never taken for one that the user chose."""
        bindings = self._context.store.bindings

        def with_own_name(binding: Binding, name: str) -> Binding:
            return binding if name in binding.names else replace(binding, names=(*binding.names[-7:], name))

        await bindings.change(chat_id, lambda binding: with_own_name(binding, name))
        given = (await self._context.link.client.http.edit_channel(thread_id, name=name))["name"] or name
        if given != name:  # Discord tidied it, and would again
            self._refused[chat_id] = name
        await bindings.change(chat_id, lambda binding: replace(with_own_name(binding, given), name=given))

    async def _tag(self, binding: Binding, thread_id: int) -> None:
        client = self._context.link.client
        forum, thread = client.get_channel(binding.channel_id), await client.fetch_channel(thread_id)
        if isinstance(forum, discord.ForumChannel) and isinstance(thread, discord.Thread):
            tags = tags_for(forum, binding.mirror.phase, thread.applied_tags)
            if set(tags) != set(thread.applied_tags):
                await thread.edit(applied_tags=tags)
        self._tagged[thread_id] = binding.mirror.phase
