"""Gives chats their threads, by the rule in `decide_admission`."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

from bridge.base.live import ChatView
from bridge.base.model import ChatHead, find_project_of
from bridge.daemon.context import CoreContext
from bridge.daemon.mirror.binding import (
    Binding,
    Mirror,
    MirrorNotice,
    MirrorPosition,
    backfill_start,
    decide_admission,
    thread_title,
)
from bridge.daemon.protocols import Snapshot
from bridge.daemon.replies import briefing
from bridge.daemon.store.facts import FIRST_START
from bridge.daemon.turn import is_long_ended, written_bubbles

ReadChat = Callable[[str, int], Awaitable[Snapshot | None]]


class Admission:
    """Decides whether a chat gets a thread, now or once it has a name, and how much of its past the thread shows."""

    def __init__(self, context: CoreContext, read: ReadChat) -> None:
        self._context, self._read = context, read
        self._first_start = float(context.store.facts.get(FIRST_START))
        self.pending_since: dict[str, float] = {}  # new chats that wait for their name or workspace

    def may_have_missed(self, head: ChatHead) -> bool:
        """Return whether a chat with no thread may have earned one while the bridge was not running."""
        is_since = max(head.created_at or 0, head.updated_at or 0) >= self._first_start
        return is_since and not self._context.store.bindings.get(head.id)

    async def consider(self, snapshot: Snapshot) -> Binding | None:
        """Give the chat a thread if it has earned one, and return its binding or None."""
        context, view, turn = self._context, snapshot.view, snapshot.turn
        since = self.pending_since.get(view.head.id, context.clock.monotonic())
        verdict = decide_admission(
            view,
            turn,
            context.store.bindings.get(view.head.id),
            was_seen_to_grow=bool(snapshot.grew_at),
            first_start=self._first_start,
            waited=context.clock.monotonic() - since,
            needs_workspace=bool(context.settings.projects),
            timings=context.timings,
        )
        if verdict == "pending":
            self.pending_since[view.head.id] = since
            return None
        binding = None
        if verdict != "none":
            floor = 0 if verdict == "whole" else backfill_start(view)
            is_old = is_long_ended(turn.ended_at, context.clock.now(), context.timings)
            binding = await self._bind(view, Mirror(MirrorPosition(floor)), defers_owner_join=is_old)
        self.pending_since.pop(view.head.id, None)
        return binding

    async def open(self, view: ChatView) -> None:
        """Give the chat a thread because the user has asked for one."""
        mirror = Mirror(MirrorPosition(backfill_start(view)), notice=MirrorNotice(skips_ending=True))
        await self._bind(view, mirror, defers_owner_join=False)
        self.pending_since.pop(view.head.id, None)

    async def _bind(self, view: ChatView, mirror: Mirror, defers_owner_join: bool) -> Binding:
        head, bindings = view.head, self._context.store.bindings
        floor = mirror.position.floor
        if not head.name and view.start > floor and (wider := await self._read(head.id, floor)):
            view = wider.view
        typed = (bubble for bubble in written_bubbles(view.entries) if bubble.role == "user" and not bubble.is_injected)
        prompt = next((bubble.text for bubble in typed), "")
        if briefing.find_own_words(prompt):  # the rest of a summary can quote words that have been taken back
            prompt = briefing.OPENING
        settings = self._context.settings
        channel_id = settings.discord.channel_id
        if settings.projects:  # matching them follows links
            channel_id = await asyncio.to_thread(settings.channel_for, head.workspace, find_project_of(head))
        binding = replace(
            bindings.get(head.id) or Binding(head.id, 0, ""),
            channel_id=channel_id,
            title=thread_title(head, prompt),
            workspace=head.workspace,
            worktree=head.worktree,
            is_unbound=False,
            defers_owner_join=defers_owner_join,
            is_chat_archived=head.is_archived,
            mirror=mirror,
        )
        return await bindings.add(binding)
