"""Chooses and makes an open thread's next request: adding its owner, a reaction, a new post or an edit."""

import logging
import time
from collections import deque
from dataclasses import dataclass, replace

import discord

from bridge.discord import codes, poster
from bridge.discord.context import Context
from bridge.discord.reactions import PAUSE_SECONDS, Reactions
from bridge.discord.rests import Kind, Rests
from bridge.discord.summary import Summary
from bridge.store.outbox import Row
from bridge.sync import packs
from bridge.sync.binding import Binding, needs_owner
from bridge.sync.inbox import Reply
from bridge.sync.reply_notes import needs_reaction

log = logging.getLogger(__name__)

# Adding members is reported to have one limit for all threads, where discord.py counts for each and would meet a 429.
MOST_JOINS, JOIN_WINDOW_SECONDS = 5, 6

_KINDS: tuple[Kind, ...] = ("join", "react", "send", "edit")


@dataclass(frozen=True, slots=True)
class Job:
    kind: Kind
    subject: Row | Reply | None = None

    @property
    def waits_for(self) -> tuple[Kind, ...]:
        """The kinds whose rest holds it back."""
        is_progress = isinstance(self.subject, Row) and self.subject.post and self.subject.post.is_progress
        return ("edit", "progress") if self.kind == "edit" and is_progress else (self.kind,)


class Posting:
    def __init__(self, context: Context, summary: Summary) -> None:
        self._context, self._summary = context, summary
        self.rests, self._reactions = Rests(context), Reactions(context)
        self._behind: set[str] = set()  # chats whose backlog is being packed, until it is gone
        self._joined_at: deque[float] = deque(maxlen=MOST_JOINS)
        self._refused_up_to: dict[str, int] = {}  # the last row of a packed message that Discord would not take

    def forget(self, chat_id: str) -> None:
        """The chat's thread is gone, closed or up to date, so nothing that Discord refused there is a problem now."""
        for kind in _KINDS:
            self.rests.forget(chat_id, kind)

    async def list_jobs(self, chat_id: str) -> list[Job]:
        """What the thread needs next, the most pressing first."""
        store = self._context.store
        rows = await store.outbox.due(chat_id)
        if not (self._context.agents.includes(chat_id) or all(row.item.startswith("reply:") for row in rows)):
            rows = []  # they were queued before the config excluded the project, and wait until it no longer does
        reactions = [Job("react", reply) for reply in store.inbox.alive(chat_id) if needs_reaction(reply)]
        posts = [Job("edit" if row.message_id else "send", row) for row in rows]
        jobs = [*[Job("join")] * needs_owner(store.bindings[chat_id]), *reactions[:1], *posts]
        if not jobs:
            self.forget(chat_id)
        return jobs

    async def do_next(self, binding: Binding, thread: discord.PartialMessageable, jobs: list[Job]) -> float:
        """Do the first job that Discord would take now. Returns the seconds until there may be another."""
        chat_id = binding.chat_id
        waits = [max(self.rests.remaining(chat_id, *job.waits_for), self._wait_to_join(job)) for job in jobs]
        if min(waits):
            return min(waits)
        job = jobs[waits.index(0)]
        with self.rests.trying(chat_id, job.kind):
            match job.subject:
                case None:
                    await self._add_owner(chat_id, thread.id)
                case Reply() as reply:
                    if not await self._reactions.step(thread, reply):
                        self.rests.begin(chat_id, "react", PAUSE_SECONDS)
                case Row() as row:
                    await self._write(binding, thread, row)
        return 0

    def _wait_to_join(self, job: Job) -> float:
        is_at_the_limit = job.kind == "join" and len(self._joined_at) == MOST_JOINS
        return max(self._joined_at[0] + JOIN_WINDOW_SECONDS - time.monotonic(), 0) if is_at_the_limit else 0

    async def _write(self, binding: Binding, thread: discord.PartialMessageable, row: Row) -> None:
        context = self._context
        if row.attempt is not None:
            await poster.resolve_doubt(context, binding, thread, row)
        elif row.post is None or row.message_id:
            await poster.amend(context, binding, thread, row)
        elif row.post.pings and row.item == binding.mirror.notice and self._summary.is_late(binding):
            await self._summary.add(binding)
            await poster.send(context, binding, thread, replace(row, post=replace(row.post, pings=False)))
        elif len(rows := await self._pack(row)) == 1:
            await poster.send(context, binding, thread, row)
        elif not await poster.send_packed(context, thread, rows):
            self._refused_up_to[row.chat_id] = rows[-1].id
        if row.post and row.post.is_progress:
            self.rests.begin(binding.chat_id, "progress", context.timings.progress_every)

    async def _pack(self, first: Row) -> list[Row]:
        """The rows for the next message: this one, and in a backlog as many of those behind it as fit."""
        rows = await self._context.store.outbox.unsent(first.chat_id)
        posts = [row.post for row in rows if row.post]
        if len(rows) < 2:
            self._behind.discard(first.chat_id)
        elif sum(packs.is_plain(post) and not post.is_progress for post in posts) > packs.BURST:
            self._behind.add(first.chat_id)
        if first.chat_id not in self._behind or rows[0].id != first.id:
            return [first]
        if suspects := sum(row.id <= self._refused_up_to.get(first.chat_id, 0) for row in rows):
            return rows[: packs.count_fitting(posts[: suspects // 2])]  # halving finds the one at fault
        return rows[: packs.count_fitting(posts[:-1])]  # the newest may still grow, and needs room for that

    async def _add_owner(self, chat_id: str, thread_id: int) -> None:
        context = self._context
        self._joined_at.append(time.monotonic())
        try:
            await context.link.client.http.add_user_to_thread(thread_id, context.settings.owner_id)
        except discord.HTTPException as error:
            if error.status not in (400, 403, 404) or error.code in codes.ABOUT_THE_THREAD:
                raise
            log.warning("The owner cannot be added to thread %s (%s). Can they see its channel?", thread_id, error.text)
        await context.store.bindings.change(chat_id, lambda binding: replace(binding, has_owner=True))
