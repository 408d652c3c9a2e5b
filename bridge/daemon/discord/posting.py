"""Chooses and makes an open thread's next request: add its owner, react, post or edit."""

import contextlib
import logging
import time
from collections import Counter, deque
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import aiohttp
import discord

from bridge.daemon.discord import api
from bridge.daemon.discord.announcer import LateEndingSummary
from bridge.daemon.discord.api import without_waiting
from bridge.daemon.discord.backoffs import Backoffs, RequestKind
from bridge.daemon.discord.poster import (
    append_posts,
    cancel_append,
    edit_or_delete,
    erase_titles,
    is_from_bot,
    resolve_unconfirmed_send,
    send_packed,
    send_recreatable,
    send_row,
    send_stand_in,
)
from bridge.daemon.mirror import posts as packs
from bridge.daemon.mirror.binding import Binding, needs_owner
from bridge.daemon.mirror.posts import Item, Post
from bridge.daemon.replies.notes import DELIVERED, needs_reaction, outdated_reactions, reaction_for
from bridge.daemon.replies.states import Reply
from bridge.daemon.store.outbox import PostRow

if TYPE_CHECKING:
    from bridge.daemon.app import App


log = logging.getLogger(__name__)


# Adds the owner to a thread without a ping.
# Discord pings whoever is added to a thread, but is reported to add quietly whoever is mentioned in an edit. Should
# that stop, the mention in the thread's first ping adds them.

JOINING = "-# Adding you to this thread"
JOIN_LOOKBACK = 20


async def add_owner(app: "App", binding: Binding, thread: discord.PartialMessageable) -> None:
    """Add the owner to a thread by sending a message, editing a mention into it, and deleting it."""
    bindings, owner = app.store.bindings, discord.Object(app.settings.owner_id)
    messages: list[discord.Message] = []
    if binding.was_join_tried:
        recent = thread.history(limit=JOIN_LOOKBACK)
        messages = [each async for each in recent if is_from_bot(app, each) and each.content.startswith(JOINING)]
    else:
        await bindings.change(binding.chat_id, lambda latest: replace(latest, was_join_tried=True))
    try:
        messages = messages or [await send_recreatable(app, thread, JOINING, thread.id, "join")]
        await messages[0].edit(
            content=f"{JOINING}, <@{owner.id}>", allowed_mentions=discord.AllowedMentions(users=[owner])
        )
    except discord.HTTPException as error:
        if not api.is_refusal(error) or api.is_about_access(error):
            raise
        log.warning("The owner cannot be added to thread %s (%s). Its first ping will do that.", thread.id, error.text)
    for message in messages:
        with contextlib.suppress(discord.NotFound):
            await message.delete()
    await bindings.change(binding.chat_id, lambda latest: replace(latest, has_owner=True))


DELIVERED_UNMARKED = f"{DELIVERED} Delivered.\n-# Discord refuses the bot's reaction here. Have you blocked the bot?"


class Reactions:
    """Updates reactions one request at a time, since Discord takes four a second and posts should go in between."""

    def __init__(self, app: "App") -> None:
        self._app = app
        self._begun: dict[int, tuple[str, list[str]]] = {}  # by reply: what has been added, and what is yet to go

    async def step(self, thread: discord.PartialMessageable, reply: Reply) -> bool:
        """Add a reply's reaction, or remove one outdated reaction. Return whether the message is now up to date."""
        app, message, reaction = self._app, thread.get_partial_message(reply.id), reaction_for(reply)
        added, outdated = self._begun.get(reply.id, ("", []))
        try:
            with without_waiting():
                if added == reaction:
                    await message.remove_reaction(outdated[0], discord.Object(app.link.bot_id))
                    outdated = outdated[1:]
                else:
                    await message.add_reaction(reaction)
                    outdated = outdated_reactions(reply)
        except discord.HTTPException as error:
            if not api.is_refusal(error) or api.is_about_access(error):
                raise
            log.debug("Message %s takes no reaction: %s", reply.id, error)
            if reaction == DELIVERED and error.status != 404:  # every other outcome has a note of its own
                note = Post(DELIVERED_UNMARKED, reply_to=reply.id)
                await app.store.outbox.add(reply.chat_id, Item(f"reply:{reply.id}:unmarked", (note,)))
            outdated = []
        if outdated:
            self._begun[reply.id] = reaction, outdated
            return False
        self._begun.pop(reply.id, None)
        await app.store.inbox.change(reply.id, lambda latest: replace(latest, reaction=reaction))
        return True


# A join is three requests, and in a burst of new threads the posts need the 50 a second that Discord allows a bot.
MAX_JOINS = 2
MAX_FAILED_TRIES = 3  # with a server error or no answer, before a post is suspected of causing them

_JOB_KINDS: tuple[RequestKind, ...] = ("join", "react", "send", "edit", "erase")


@dataclass(frozen=True, slots=True)
class ThreadJob:
    """One request that a thread needs, with the outbox row or the reply that it is for."""

    kind: RequestKind
    subject: PostRow | Reply | None = None

    @property
    def waits_for(self) -> tuple[RequestKind, ...]:
        """The request types whose backoff blocks this job."""
        is_progress = isinstance(self.subject, PostRow) and self.subject.post and self.subject.post.is_progress
        return ("edit", "progress") if self.kind == "edit" and is_progress else (self.kind,)

    @property
    def edited_row(self) -> int | None:
        """The id of its row, if it is an edit that later posts need not wait for."""
        row = self.subject
        return row.id if self.kind == "edit" and isinstance(row, PostRow) and not row.is_appending else None


class Posting:
    """Orders each open thread's pending requests, and makes them one at a time."""

    def __init__(self, app: "App", summary: LateEndingSummary) -> None:
        self._app, self._summary = app, summary
        self.backoffs, self._reactions = Backoffs(app), Reactions(app)
        self._behind: set[str] = set()  # chats whose backlog is being packed, until it is gone
        self._joined_at: deque[float] = deque(maxlen=MAX_JOINS)
        self._append_refused: dict[str, int | None] = {}  # the message in which Discord would not let prose be appended
        self._refused_up_to: dict[str, int] = {}  # the last row of a packed message that Discord would not take
        self._failed_tries: Counter[str] = Counter()  # of each chat's next new post

    def forget(self, chat_id: str) -> None:
        """Clear a chat's failures and the problems that they raised, once its thread is gone, closed or up to date."""
        self._failed_tries.pop(chat_id, None)
        for kind in _JOB_KINDS:
            self.backoffs.forget(chat_id, kind)

    async def list_jobs(self, chat_id: str) -> list[ThreadJob]:
        """Return the requests that a chat's thread needs next, the most pressing first."""
        store = self._app.store
        binding = store.bindings[chat_id]
        reactions = [ThreadJob("react", reply) for reply in store.inbox.alive(chat_id) if needs_reaction(reply)]
        rows = await store.outbox.list_due(chat_id, self.backoffs.list_failing_edits(chat_id))
        # Posts that were queued before the config excluded their project wait until it no longer does.
        is_excluded = not (self._app.directory.includes(chat_id) or all(row.item.startswith("reply:") for row in rows))
        if is_excluded or self._app.link.find_hold(binding.channel_id):
            jobs = [*reactions[:1], *await self.list_erasures(chat_id)]
        else:
            if rows and rows[0].is_appending:
                rows = rows[:1]  # if its edit is refused it is sent instead, and nothing may have gone past it
            jobs = [ThreadJob("join")] if needs_owner(binding) else []
            jobs += reactions[:1]
            if binding.shows_stale_titles:
                jobs.append(ThreadJob("erase"))
            jobs += [ThreadJob("edit" if row.message_id else "send", row) for row in rows]
        if not jobs:
            self.forget(chat_id)
        return jobs

    async def list_erasures(self, chat_id: str) -> list[ThreadJob]:
        """Return the jobs that take the user's words out of the thread. They go ahead even where nothing else may."""
        store = self._app.store
        jobs = [ThreadJob("edit", row) for row in await store.outbox.list_erasures(chat_id)]
        if store.bindings[chat_id].shows_stale_titles:
            jobs.append(ThreadJob("erase"))
        return jobs

    async def do_next(self, binding: Binding, thread: discord.PartialMessageable, jobs: list[ThreadJob]) -> float:
        """Do the first job that no backoff blocks. Return the seconds until there may be another."""
        chat_id = binding.chat_id
        waits = [self._find_wait(chat_id, job) for job in jobs]
        if min(waits):
            return min(waits)
        job = jobs[waits.index(0)]
        with self.backoffs.catch_refusal(chat_id, job.kind, job.edited_row):
            match job.subject:
                case None if job.kind == "erase":
                    await erase_titles(self._app, binding, thread)
                case None:
                    self._joined_at.append(time.monotonic())
                    await add_owner(self._app, binding, thread)
                case Reply() as reply:
                    if not await self._reactions.step(thread, reply):
                        self.backoffs.start(chat_id, "react", self._app.timings.reaction_pause)
                case PostRow() as row:
                    await self._write_counting_failures(binding, thread, row)
        return 0

    def _find_wait(self, chat_id: str, job: ThreadJob) -> float:
        """Return the seconds until a job may be tried."""
        own_backoff = self.backoffs.list_failing_edits(chat_id).get(job.edited_row or 0, 0)
        return max(self.backoffs.remaining(chat_id, *job.waits_for), own_backoff, self._wait_to_join(job))

    def _wait_to_join(self, job: ThreadJob) -> float:
        if job.kind != "join" or len(self._joined_at) < MAX_JOINS:
            return 0
        return max(self._joined_at[0] + self._app.timings.join_window - time.monotonic(), 0)

    async def _write_counting_failures(
        self, binding: Binding, thread: discord.PartialMessageable, row: PostRow
    ) -> None:
        """Write a row. A new post that keeps failing is moved out of the way of those behind it."""
        is_new = row.attempt is None and row.post and (row.is_appending or not row.message_id)
        if not is_new:
            await self._write(binding, thread, row)
            return
        failed_tries = self._failed_tries.pop(row.chat_id, 0)
        if failed_tries >= MAX_FAILED_TRIES:
            await self._make_way(binding, thread, row)
            return
        try:
            await self._write(binding, thread, row)
        except (discord.DiscordServerError, aiohttp.ClientError, OSError):
            self._failed_tries[row.chat_id] = failed_tries + 1
            raise

    async def _make_way(self, binding: Binding, thread: discord.PartialMessageable, row: PostRow) -> None:
        """Unblock the posts behind a failing one: send it instead of appending it, or send a stand-in for it."""
        if row.is_appending:
            await cancel_append(self._app, thread, row)
            self._append_refused[row.chat_id] = row.message_id
        else:
            await send_stand_in(self._app, thread, row)

    async def _write(self, binding: Binding, thread: discord.PartialMessageable, row: PostRow) -> None:
        """Take a row's next step: confirm its send, append it, move it to the end, edit or delete it, or send it."""
        app = self._app
        if row.attempt is not None:
            await resolve_unconfirmed_send(app, binding, thread, row)
        elif row.post and row.is_appending:
            if not await append_posts(app, thread, row):
                self._append_refused[row.chat_id] = row.message_id
        elif row.post and row.message_id and self._is_buried(binding, row):
            await app.store.outbox.requeue(row.chat_id, row.item)
        elif row.post is None or row.message_id:
            await edit_or_delete(app, binding, thread, row)
        elif row.post.pings and row.item == binding.mirror.notice.key and self._summary.is_late(binding):
            await self._summary.add(binding)
            await send_row(app, binding, thread, replace(row, post=replace(row.post, pings=False)))
        else:
            await self._post_unsent(binding, thread, row)
        if row.post and row.post.is_progress:
            self.backoffs.start(binding.chat_id, "progress", app.timings.progress_every)

    def _find_trailing_progress(self, binding: Binding) -> str:
        """Return the key of the progress post that belongs at the thread's end, or "".

        While a turn waits, its request belongs there instead.
        """
        is_followed = self._app.directory.includes(binding.chat_id) and not binding.is_chat_deleted
        return binding.mirror.progress.key if binding.mirror.phase == "running" and is_followed else ""

    def _is_buried(self, binding: Binding, row: PostRow) -> bool:
        """Return whether a row is the running turn's progress, and newer messages stand below it."""
        newest = max(binding.posted_up_to, binding.read_up_to)
        return row.item == self._find_trailing_progress(binding) and (row.message_id or 0) < newest

    async def _post_unsent(self, binding: Binding, thread: discord.PartialMessageable, first: PostRow) -> None:
        """Append the next posts to the last message, or else send a new one, which takes the progress with it."""
        app, chat_id, outbox = self._app, binding.chat_id, self._app.store.outbox
        rows = await outbox.list_unsent(chat_id)
        if not rows or rows[0].id != first.id:
            return
        if count := await self._count_appendable(binding, rows):
            await outbox.append(rows[:count], binding.posted_up_to)
            return
        if (progress_key := self._find_trailing_progress(binding)) and rows[-1].item != progress_key:
            await outbox.requeue(chat_id, progress_key)
            rows = await outbox.list_unsent(chat_id)
        rows = rows[: self._count_packed(chat_id, rows)]
        if len(rows) == 1:
            await send_row(app, binding, thread, rows[0])
        elif rows and not await send_packed(app, binding, thread, rows):
            self._refused_up_to[chat_id] = rows[-1].id

    async def _count_appendable(self, binding: Binding, rows: list[PostRow]) -> int:
        """Return how many of the unsent rows can be appended to the thread's last message."""
        chat_id, last, posts = binding.chat_id, binding.posted_up_to, [row.post for row in rows if row.post]
        if (
            binding.read_up_to > last
            or last == self._append_refused.get(chat_id)
            or self.backoffs.has_failed_edit(chat_id)
        ):
            return 0
        if not (posts[0].is_prose or posts[0].is_progress):
            return 0
        in_last = await self._app.store.outbox.list_in_message(last, rows[0])
        above = [row.post for row in in_last if row.post and not row.has_stand_in]
        return packs.count_running_on(above, posts) if above and len(above) == len(in_last) else 0

    def _count_packed(self, chat_id: str, rows: list[PostRow]) -> int:
        """Return how many of the unsent rows make the next message: a turn's prose, and in a backlog all that fit."""
        posts = [row.post for row in rows if row.post]
        if len(rows) < 2:
            self._behind.discard(chat_id)
        elif sum(packs.is_plain(post) and not post.is_progress for post in posts) > packs.BURST:
            self._behind.add(chat_id)
        if suspects := sum(row.id <= self._refused_up_to.get(chat_id, 0) for row in rows):
            return packs.count_fitting(posts[: suspects // 2])  # halving finds the one at fault
        fitting = 1
        if chat_id in self._behind:
            fitting = packs.count_fitting(posts[:-1])  # the newest may still grow, and needs room for that
        return max(packs.count_starting(posts), fitting)
