"""Takes a thread's messages into the inbox, in order and with no gap, whether they come live or from its history."""

import contextlib
import logging
from collections import deque
from typing import TYPE_CHECKING

import discord

from bridge.daemon.discord import api
from bridge.daemon.discord.access import WRITTEN_TOO_EARLY, is_from_user, is_our_thread, was_allowed
from bridge.daemon.discord.compose import Undeliverable, compose, is_voice_note
from bridge.daemon.discord.offers import find_changed, read_edit_time
from bridge.daemon.discord.poster import require_history
from bridge.daemon.mirror.binding import Binding
from bridge.daemon.replies import states
from bridge.daemon.replies.states import MAX_QUEUED_REPLIES, Reply, ReplyContent
from bridge.daemon.status.report import Problem
from bridge.errors import SetupError

if TYPE_CHECKING:
    from bridge.daemon.app import App


log = logging.getLogger(__name__)

QUEUE_FULL = f"This chat already has {MAX_QUEUED_REPLIES} replies waiting. Delete some, or wait for them to go."

MessageChange = discord.Message | int  # a new or edited message, or the id of a deleted one


async def _fetch_change(thread: discord.PartialMessageable, message_id: int) -> MessageChange:
    """Return a message as it is now, or its id if it has been deleted."""
    try:
        return await thread.fetch_message(message_id)
    except discord.NotFound as error:
        if error.code != api.UNKNOWN_MESSAGE:
            raise
        return message_id


class Intake:
    """Turns the messages, edits and deletions in each thread into replies in the store."""

    def __init__(self, app: "App") -> None:
        self._app = app
        self.workers = app.make_discord_workers("Reading the thread", self._step)
        self._caught_up: set[int] = set()
        self._wanted: dict[str, int] = {}
        self._checker = app.make_discord_workers("Looking for changes to earlier replies", self._check_next)
        self._unchecked: deque[str] = deque()  # chats whose settled replies may have been changed in a gap
        self._gap_count = 0
        self._changes: dict[str, deque[tuple[MessageChange, int]]] = {}  # each with the gap count when it was heard

    def queue_change(self, binding: Binding, change: MessageChange) -> None:
        """Queue a new, edited or deleted message. It does not await, since it must be called in the gateway's order."""
        self._changes.setdefault(binding.chat_id, deque()).append((change, self._gap_count))
        if not isinstance(change, int):
            self.read_through(binding, change.id)
            self._app.store.inbox.arrivals.note_message(binding.chat_id)
        self.workers.wake(binding.chat_id)

    def read_through(self, binding: Binding, message_id: int) -> None:
        """Have the thread's history read if we have not reached this message, since Discord promises no event."""
        if message_id > max(binding.read_up_to, self._wanted.get(binding.chat_id, 0)):
            self._wanted[binding.chat_id] = message_id  # it may have been deleted, and is then looked for once
            self._caught_up.discard(binding.thread_id or 0)

    async def add_posted(self, reply: Reply) -> None:
        """Store a reply whose message the bot has posted for its author, and have the thread read up to it."""
        store = self._app.store
        await store.take_in(reply.chat_id, 0, reply)  # earlier messages may be unread yet
        self.read_through(store.bindings[reply.chat_id], reply.id)
        self.workers.wake(reply.chat_id)

    def pending(self) -> set[str]:
        """Return the chats with messages that are queued, and not yet in the store."""
        return set(self._changes)

    def expect_gaps(self) -> None:
        """Have every thread's history read again. Discord replays nothing to a new session, or once access is back."""
        self._gap_count += 1
        self._caught_up.clear()

    def check_settled(self) -> None:
        """Look for edits and deletions of settled replies, a thread at a time, with no delivery waiting for that."""
        bindings = sorted(self._app.store.bindings.all(), key=lambda binding: -binding.read_up_to)
        self._unchecked = deque(binding.chat_id for binding in bindings)
        self._checker.wake("all")

    async def _check_next(self, _: str) -> float | None:
        if not self._app.link.is_up:
            return self._app.timings.retry_first
        unchecked = self._unchecked
        if not unchecked:
            return None
        unchecked.rotate(-1)  # so that a thread that keeps failing holds up no other
        with contextlib.suppress(discord.Forbidden, discord.NotFound):  # getting access back is a gap too
            await self._check_thread(self._app.store.bindings[unchecked[-1]])
        unchecked.pop()
        return 0

    async def _check_thread(self, binding: Binding) -> None:
        """Read again those of a thread's settled replies that have been edited or deleted."""
        if binding.thread_id is None or not is_our_thread(self._app, binding):
            return
        thread = self._app.link.place(binding.thread_id)
        stored = await self._app.store.inbox.list_repeatable(binding.chat_id)
        replies = [reply for reply in stored if reply.id > thread.id]  # the others were in a thread that is deleted
        changed = await find_changed(thread, {reply.id: reply.content.edited_at for reply in replies})
        await self._read_again([reply for reply in replies if reply.id in changed], thread)

    def wake(self, chat_id: str) -> None:
        """Start the chat's worker if its thread has anything to read, or was deleted with messages still queued."""
        thread_id = self._app.store.bindings[chat_id].thread_id
        is_current = thread_id in self._caught_up and self._app.store.inbox.is_current(chat_id)
        if chat_id in self._changes or (thread_id and not is_current):
            self.workers.wake(chat_id)

    async def _step(self, chat_id: str) -> float | None:
        """Catch up on a thread's messages and their changes. Return the seconds until a retry, or None."""
        app = self._app
        binding = app.store.bindings[chat_id]
        if binding.thread_id is None or not is_our_thread(app, binding):
            self._caught_up.discard(binding.thread_id or 0)
            self._changes.pop(chat_id, None)
            app.problems.clear(f"intake:{chat_id}")
            return None
        if not app.link.is_up:
            return None
        thread = app.link.place(binding.thread_id)
        try:
            if not app.store.inbox.is_current(chat_id):
                await self._read_again(app.store.inbox.open(chat_id), thread)
            if thread.id not in self._caught_up:
                await self._catch_up(binding, thread)
            await self._apply_changes(chat_id, thread)
        except (SetupError, discord.Forbidden):
            why = app.link.find_access_problem(binding.channel_id) or f"The bot cannot read <#{thread.id}>."
            app.problems.set(f"intake:{chat_id}", Problem(f"Replies are waiting. {why}"))
            return app.timings.slow_retry
        except discord.NotFound:
            return None  # the thread's own worker unbinds it
        app.problems.clear(f"intake:{chat_id}")
        if thread.id not in self._caught_up:
            return 0
        self._changes.pop(chat_id, None)
        app.store.inbox.arrivals.note_all_read(chat_id)
        if app.link.is_up and not app.store.inbox.is_current(chat_id):
            app.store.inbox.mark_current(chat_id)
        return None

    async def _catch_up(self, binding: Binding, thread: discord.PartialMessageable) -> None:
        """Take in the messages in a thread's history that are newer than the last one read."""
        require_history(self._app, binding.channel_id)
        self._caught_up.add(thread.id)  # first, so that a session that begins meanwhile takes it back
        try:
            newest = max(binding.read_up_to, thread.id)
            async for message in thread.history(limit=None, after=discord.Object(newest)):
                newest = message.id
                if is_from_user(self._app, message):
                    await self._apply(binding.chat_id, message)
            await self._app.store.take_in(binding.chat_id, newest, None)
        except BaseException:
            self._caught_up.discard(thread.id)
            raise

    async def _apply_changes(self, chat_id: str, thread: discord.PartialMessageable) -> None:
        """Apply the queued changes in order, until the history has to be read again.

        A message from before a gap is fetched again. It may be gone, and the client that heard it may be closed.
        """
        changes = self._changes.get(chat_id, deque())
        while changes and thread.id in self._caught_up:
            change, gap_count = changes[0]
            if gap_count != self._gap_count and not isinstance(change, int):
                change = await _fetch_change(thread, change.id)
            await self._apply(chat_id, change)
            changes.popleft()

    async def _read_again(self, replies: list[Reply], thread: discord.PartialMessageable) -> None:
        """Fetch the messages of these replies, and apply any edit or deletion."""
        for reply in replies:
            await self._apply(reply.chat_id, await _fetch_change(thread, reply.id))

    async def _apply(self, chat_id: str, change: MessageChange) -> None:
        """Store a new message as a reply, or apply an edit or a deletion to its reply."""
        store = self._app.store
        if isinstance(change, int):
            await store.inbox.delete(change)
        elif (reply := await store.inbox.find(change.id)) is None:
            # An edit of a message from before the thread was adopted is no new reply.
            if not (change.edited_at and change.id <= store.bindings[chat_id].read_up_to):
                await store.take_in(chat_id, change.id, await self._make_reply(chat_id, change))
        elif change.edited_at and (edited_at := change.edited_at.timestamp()) > reply.content.edited_at:
            if not was_allowed(self._app, change.author.id, discord.utils.time_snowflake(change.edited_at)):
                return
            try:
                await store.inbox.edit(reply.id, await self._compose_text(chat_id, change, reply.text), edited_at)
            except Undeliverable as why:
                await store.inbox.fail_edit(reply.id, str(why), edited_at)

    async def _compose_text(self, chat_id: str, message: discord.Message, earlier: str = "") -> str:
        uploader = self._app.hosts.find_uploader(self._app.store.bindings[chat_id].workspace)
        return await compose(self._app, message, uploader, earlier)

    async def _make_reply(self, chat_id: str, message: discord.Message) -> Reply:
        """Make the reply for a new message. If the message cannot be delivered, the reply has failed already."""
        written_at = message.created_at.timestamp()
        if not was_allowed(self._app, message.author.id, message.id):
            reply = Reply(message.id, chat_id, ReplyContent(""), written_at)
            return states.fail(reply, WRITTEN_TOO_EARLY, self._app.clock.now()).with_note(is_quiet=True)
        try:
            if len(self._app.store.inbox.open(chat_id)) >= MAX_QUEUED_REPLIES:
                raise Undeliverable(QUEUE_FULL)
            if is_voice_note(message):
                return Reply(
                    message.id, chat_id, ReplyContent("", voice="unheard"), written_at, author_id=message.author.id
                )
            return Reply(
                message.id,
                chat_id,
                ReplyContent(await self._compose_text(chat_id, message), edited_at=read_edit_time(message)),
                written_at,
                author_id=message.author.id,
            )
        except Undeliverable as why:
            return states.fail(
                Reply(message.id, chat_id, ReplyContent(""), written_at), str(why), self._app.clock.now()
            )
