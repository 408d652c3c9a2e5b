"""One worker per thread makes Discord match the store. Only it changes the thread, so its steps never cross."""

import logging
import time
from dataclasses import replace

import discord

from bridge.discord import closer, codes, poster
from bridge.discord.announcer import Announcer
from bridge.discord.context import Context
from bridge.discord.labels import Labels
from bridge.discord.starter import create_thread, fetch_thread
from bridge.errors import SetupError
from bridge.store.outbox import Row
from bridge.sync import archive
from bridge.sync.archive import Event
from bridge.sync.binding import Binding, closed, told
from bridge.sync.reply_notes import reaction_for

log = logging.getLogger(__name__)

AT_THE_CAP = "This server has all the active threads that Discord allows: archive some that you no longer need."
EVICT_AT_ONCE = 3


class Threads:
    def __init__(self, context: Context, labels: Labels, announcer: Announcer) -> None:
        self._context, self._labels, self._announcer = context, labels, announcer
        self._bindings = context.store.bindings
        self.workers = context.workers("Updating the thread", self._step)
        self._suspect: set[str] = set()
        self._keep_active: set[str] = set()
        self._parked_until: dict[str, float] = {}
        self._explain_at: dict[str, float] = {}
        self._progress_at: dict[str, float] = {}

    def suspect(self, chat_id: str) -> None:
        """Ask Discord about this thread before touching it again. Events are only hints, as they can come late."""
        self._suspect.add(chat_id)
        self.workers.wake(chat_id)

    def compare(self, binding: Binding, is_archived: bool, is_locked: bool, name: str) -> None:
        state = binding.state
        if (is_archived, is_locked, name) != (state.closed_by is not None, state.is_locked, binding.name):
            self.suspect(binding.chat_id)

    def keep_active(self, chat_id: str) -> None:
        """Reopen the thread if it turns out that Discord archived it by itself."""
        self._keep_active.add(chat_id)
        self.workers.wake(chat_id)

    def unpark(self) -> None:
        parked, self._parked_until = self._parked_until, {}
        for chat_id in parked:
            self.workers.wake(chat_id)

    async def _step(self, chat_id: str) -> float | None:
        context, binding = self._context, self._bindings[chat_id]
        if not context.link.is_up or binding.is_unbound:
            return None
        if (parked := self._parked_until.get(chat_id, 0) - time.monotonic()) > 0:
            return parked
        try:
            delay = await self._advance(binding)
        except discord.RateLimited as limit:
            return limit.retry_after
        except SetupError as error:
            return self._park(binding, str(error))
        except discord.HTTPException as error:
            context.link.check_token(error)
            if error.code == codes.TOO_MANY_THREADS:
                return await self._make_room(binding)
            if error.code in codes.ABOUT_THE_THREAD and binding.thread_id:
                self._suspect.add(chat_id)
                return context.timings.retry_first
            if error.status in (403, 404):
                refusal = f"Discord refused the bot in <#{binding.channel_id}> ({error.text}): check its permissions."
                return self._park(binding, context.link.complaint(binding.channel_id) or refusal)
            raise
        context.problems.pop(f"thread:{chat_id}", None)
        return delay

    async def _advance(self, binding: Binding) -> float | None:
        context, chat_id = self._context, binding.chat_id
        if binding.thread_id is None:
            await create_thread(context, binding)
            return 0
        if chat_id in self._suspect:
            await self._look(chat_id, binding.thread_id)
            return 0
        rows = await context.store.outbox.due(chat_id)
        replies = [reply for reply in context.store.inbox.alive(chat_id) if reply.reaction != reaction_for(reply)]
        binding = self._bindings[chat_id]
        if chat_id in self._suspect or binding.thread_id is None:
            return 0
        thread = context.link.place(binding.thread_id)
        match archive.next_step(binding.state, bool(rows or replies or not binding.has_owner)):
            case "post" if not binding.has_owner:
                await self._add_owner(chat_id, thread.id)
            case "post" if replies and (not rows or self._may_react(binding)):
                await poster.react(context, thread, replies[0])
            case "post":
                return await self._post(binding, thread, rows)
            case "reopen":
                await self._tell(chat_id, "reopening")
                await context.link.client.http.edit_channel(thread.id, archived=False)
                self._suspect.add(chat_id)
            case "archive":
                if binding.state.closed_by is None:
                    await self._labels.settle(chat_id)
                    if await context.store.outbox.due(chat_id) or self._bindings[chat_id].state != binding.state:
                        return 0
                    await context.link.client.http.edit_channel(thread.id, archived=True)
                await self._tell(chat_id, "we_archived")
            case "explain":
                return await self._explain(binding, thread.id)
            case "rest" if chat_id in self._keep_active:
                self._keep_active.remove(chat_id)
                await self._tell(chat_id, "kept_active")
            case "rest":
                return None
        return 0

    def _may_react(self, binding: Binding) -> bool:
        link = self._context.link
        return link.may(binding.channel_id, "add_reactions") and link.may(binding.channel_id, "read_message_history")

    async def _post(self, binding: Binding, thread: discord.PartialMessageable, rows: list[Row]) -> float:
        wait = self._progress_at.get(binding.chat_id, 0) - time.monotonic()
        for row in rows:
            is_progress = bool(row.post and row.post.is_progress)
            if not (is_progress and row.message_id and wait > 0):
                await poster.carry_out(self._context, binding, thread, row)
                if is_progress:
                    self._progress_at[binding.chat_id] = time.monotonic() + self._context.timings.progress_every
                return 0
        return wait

    async def _add_owner(self, chat_id: str, thread_id: int) -> None:
        try:
            await self._context.link.client.http.add_user_to_thread(thread_id, self._context.settings.owner_id)
        except discord.HTTPException as error:
            if error.status not in (400, 403, 404) or error.code in codes.ABOUT_THE_THREAD:
                raise
            log.warning("The owner cannot be added to thread %s (%s). Can they see its channel?", thread_id, error.text)
        await self._bindings.change(chat_id, lambda binding: replace(binding, has_owner=True))

    async def _tell(self, chat_id: str, event: Event) -> None:
        await self._bindings.change(chat_id, lambda binding: told(binding, event))

    async def _look(self, chat_id: str, thread_id: int) -> discord.Thread | None:
        self._suspect.discard(chat_id)  # first, so that an event during the request counts
        try:
            thread = await fetch_thread(self._context, thread_id)

            def seen(binding: Binding) -> Binding:
                opened_at = binding.opened_at if thread.archived else thread.archive_timestamp.timestamp()
                state = archive.seen(binding.state, thread.archived, thread.locked)
                return replace(binding, state=state, name=thread.name, opened_at=opened_at)

            await self._bindings.change(chat_id, seen)
        except BaseException as error:
            if not (isinstance(error, discord.NotFound) and error.code == codes.UNKNOWN_CHANNEL):
                self._suspect.add(chat_id)
                raise
            log.info("Thread %s was deleted. Chat %s gets a new one at its next prompt.", thread_id, chat_id)
            await self._context.store.unbind(chat_id)
            return None
        return thread

    async def _explain(self, binding: Binding, thread_id: int) -> float:
        chat_id = binding.chat_id
        if (wait := self._explain_at.get(chat_id, 0) - time.monotonic()) > 0:
            return wait
        thread = await self._look(chat_id, thread_id)
        if thread and thread.archived:
            may_be_automatic = closer.was_idle_enough(thread, binding.opened_at)
            if may_be_automatic and chat_id not in self._explain_at:
                self._explain_at[chat_id] = time.monotonic() + self._context.timings.audit_grace
                return 0
            is_automatic = may_be_automatic and not await closer.was_closed_by_hand(self._context, thread)
            by: archive.Closer = "discord" if is_automatic else "user"
            await self._bindings.change(chat_id, lambda now: closed(now, by, thread.archive_timestamp.timestamp()))
        self._explain_at.pop(chat_id, None)
        return 0

    def _park(self, binding: Binding, why: str) -> float:
        if why not in self._context.problems.values():
            log.warning("%s", why)
        self._context.problems[f"thread:{binding.chat_id}"] = why
        self._announcer.announce("refused", binding.channel_id, f"{why} Nothing is lost: posts wait until then.")
        self._parked_until[binding.chat_id] = time.monotonic() + self._context.timings.parked_retry
        return self._context.timings.parked_retry

    async def _make_room(self, binding: Binding) -> float:
        busy = {*await self._context.store.outbox.backlog(), *(r.chat_id for r in self._context.store.inbox.alive())}
        idle = [
            other
            for other in self._bindings.all()
            if other.thread_id
            and other.state == archive.ThreadState()
            and other.mirror.phase not in ("running", "waiting")
            and other.chat_id not in (binding.chat_id, *busy)
        ]
        for other in sorted(idle, key=lambda other: other.posted_up_to)[:EVICT_AT_ONCE]:
            await self._tell(other.chat_id, "evicted")
        if not idle:
            self._context.problems[f"thread:{binding.chat_id}"] = AT_THE_CAP
            self._announcer.announce("cap", binding.channel_id, AT_THE_CAP)
        pause = self._context.timings.retry_first if idle else self._context.timings.retry_most
        self._parked_until[binding.chat_id] = time.monotonic() + pause
        return pause
