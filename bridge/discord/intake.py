"""Takes a thread's messages into the inbox, in order and with no gap, whether they come live or from its history."""

import logging
from collections import deque
from dataclasses import replace

import discord

from bridge.discord import codes
from bridge.discord.access import WRITTEN_TOO_EARLY, is_from_user, is_our_thread, was_allowed
from bridge.discord.compose import Undeliverable, compose
from bridge.discord.context import Context
from bridge.discord.poster import require_history
from bridge.discord.voice import is_voice_note
from bridge.errors import SetupError
from bridge.problems import Problem
from bridge.sync import inbox, take_backs
from bridge.sync.binding import Binding
from bridge.sync.inbox import DELETION_MATTERS_SECONDS, MOST_QUEUED, Reply

log = logging.getLogger(__name__)

QUEUE_FULL = f"This chat already has {MOST_QUEUED} replies waiting. Delete some, or wait for them to go."
MOST_DELIVERED_READ_AGAIN = 3  # in one thread, after a gap
MAX_QUOTED_READ_AGAIN = 5  # likewise

Change = discord.Message | int  # a new or edited message, or the id of a deleted one


class Intake:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.workers = context.workers("Reading the thread", self._step)
        self._caught_up: set[int] = set()
        self._wanted: dict[str, int] = {}
        self._unchecked: set[str] = set()  # chats whose delivered replies may have been changed in a gap
        self._changes: dict[str, deque[Change]] = {}

    def hear(self, binding: Binding, change: Change) -> None:
        """Must be called in the gateway's order, so it does not await."""
        self._changes.setdefault(binding.chat_id, deque()).append(change)
        if not isinstance(change, int):
            self.read_through(binding, change.id)
            self._context.store.inbox.arrivals.note_message(binding.chat_id)
        self.workers.wake(binding.chat_id)

    def read_through(self, binding: Binding, message_id: int) -> None:
        """Read the thread's history if that has not reached this message, since Discord promises no event."""
        if message_id > max(binding.read_up_to, self._wanted.get(binding.chat_id, 0)):
            self._wanted[binding.chat_id] = message_id  # it may have been deleted, and is then looked for once
            self._caught_up.discard(binding.thread_id or 0)

    def pending(self) -> set[str]:
        """The chats with messages that were heard, and are not taken in yet."""
        return set(self._changes)

    def expect_gaps(self) -> None:
        """Discord replays nothing to a new session, or to a bot that has its access back."""
        self._caught_up.clear()

    def wake(self, chat_id: str) -> None:
        thread_id = self._context.store.bindings[chat_id].thread_id
        is_current = thread_id in self._caught_up and self._context.store.inbox.is_current(chat_id)
        if thread_id and (not is_current or chat_id in self._changes):
            self.workers.wake(chat_id)

    async def _step(self, chat_id: str) -> float | None:
        context = self._context
        binding = context.store.bindings[chat_id]
        if binding.thread_id is None or not is_our_thread(context, binding):
            self._caught_up.discard(binding.thread_id or 0)
            self._changes.pop(chat_id, None)
            context.problems.clear(f"intake:{chat_id}")
            return None
        if not context.link.is_up:
            return None
        thread = context.link.place(binding.thread_id)
        try:
            if not context.store.inbox.is_current(chat_id):
                self._unchecked.add(chat_id)
                await self._read_again(context.store.inbox.open(chat_id), thread)
            elif chat_id in self._unchecked and chat_id not in self._changes:  # nothing waits for this
                delivered = await context.store.inbox.last_delivered(chat_id, MOST_DELIVERED_READ_AGAIN)
                since = self._context.clock.now() - DELETION_MATTERS_SECONDS
                recent = [reply for reply in delivered if reply.attempted_at > since and not reply.is_withdrawn]
                quoted = await context.store.inbox.last_quoted(chat_id, MAX_QUOTED_READ_AGAIN)
                await self._read_again([*recent, *(reply for reply in quoted if reply not in recent)], thread)
                self._unchecked.discard(chat_id)
            if thread.id not in self._caught_up:
                await self._catch_up(binding, thread)
        except (SetupError, discord.Forbidden):
            why = context.link.complaint(binding.channel_id) or f"The bot cannot read <#{thread.id}>."
            context.problems.set(f"intake:{chat_id}", Problem(f"Replies are waiting. {why}"))
            return context.timings.parked_retry
        except discord.NotFound:
            return None  # the thread's own worker unbinds it
        context.problems.clear(f"intake:{chat_id}")
        changes = self._changes.get(chat_id, deque())
        while changes and thread.id in self._caught_up:
            await self._apply(chat_id, changes[0])
            changes.popleft()
        if thread.id not in self._caught_up:
            return 0
        self._changes.pop(chat_id, None)
        context.store.inbox.arrivals.note_all_read(chat_id)
        if context.link.is_up and not context.store.inbox.is_current(chat_id):
            context.store.inbox.mark_current(chat_id)
        return 0 if chat_id in self._unchecked else None

    async def _catch_up(self, binding: Binding, thread: discord.PartialMessageable) -> None:
        require_history(self._context, binding.channel_id)
        self._caught_up.add(thread.id)  # first, so that a session that begins meanwhile takes it back
        try:
            newest = max(binding.read_up_to, thread.id)
            async for message in thread.history(limit=None, after=discord.Object(newest)):
                newest = message.id
                if is_from_user(self._context, message):
                    await self._apply(binding.chat_id, message)
            await self._context.store.take_in(binding.chat_id, newest, None)
        except BaseException:
            self._caught_up.discard(thread.id)
            raise

    async def _read_again(self, replies: list[Reply], thread: discord.PartialMessageable) -> None:
        for reply in replies:
            try:
                await self._apply(reply.chat_id, await thread.fetch_message(reply.id))
            except discord.NotFound as error:
                if error.code != codes.UNKNOWN_MESSAGE:
                    raise
                await self._apply(reply.chat_id, reply.id)

    async def _apply(self, chat_id: str, change: Change) -> None:
        store = self._context.store
        if isinstance(change, int):
            await store.inbox.change(change, lambda reply: take_backs.deleted(reply, self._context.clock.now()))
        elif (reply := await store.inbox.find(change.id)) is None:
            # An edit of a message from before the thread was adopted is no new reply.
            if not (change.edited_at and change.id <= store.bindings[chat_id].read_up_to):
                await store.take_in(chat_id, change.id, await self._reply(chat_id, change))
        elif change.edited_at and (edited_at := change.edited_at.timestamp()) > reply.edited_at:
            if not was_allowed(self._context, change.author.id, discord.utils.time_snowflake(change.edited_at)):
                return
            try:
                text = await self._text(chat_id, change)
                await store.inbox.change(reply.id, lambda latest: take_backs.edited(latest, text, edited_at))
            except Undeliverable:
                await self._apply(chat_id, reply.id)

    async def _text(self, chat_id: str, message: discord.Message) -> str:
        courier = self._context.hosts.find_courier(self._context.store.bindings[chat_id].workspace)
        return await compose(self._context, message, courier)

    async def _reply(self, chat_id: str, message: discord.Message) -> Reply:
        written_at = message.created_at.timestamp()
        if not was_allowed(self._context, message.author.id, message.id):
            reply = Reply(message.id, chat_id, "", written_at)
            return replace(inbox.failed(reply, WRITTEN_TOO_EARLY, self._context.clock.now()), is_quiet=True)
        try:
            if len(self._context.store.inbox.open(chat_id)) >= MOST_QUEUED:
                raise Undeliverable(QUEUE_FULL)
            if is_voice_note(message):
                return Reply(message.id, chat_id, "", written_at, author_id=message.author.id, voice="unheard")
            return Reply(
                message.id,
                chat_id,
                await self._text(chat_id, message),
                written_at,
                edited_at=message.edited_at.timestamp() if message.edited_at else 0,
                author_id=message.author.id,
            )
        except Undeliverable as why:
            return inbox.failed(Reply(message.id, chat_id, "", written_at), str(why), self._context.clock.now())
