"""One worker per thread makes Discord match the store. Only it changes the thread, so its steps never cross."""

import logging
import time
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING

import discord

from bridge.base.head import find_project_of
from bridge.daemon.discord import api
from bridge.daemon.discord.access import is_our_thread
from bridge.daemon.discord.announcer import Announcer, LateEndingSummary
from bridge.daemon.discord.backoffs import describe_rate_limit
from bridge.daemon.discord.posting import Posting
from bridge.daemon.discord.starter import Labels, create_thread, fetch_thread
from bridge.daemon.mirror import binding as archive
from bridge.daemon.mirror.binding import (
    Binding,
    ThreadEvent,
    apply_thread_event,
    could_be_automatic,
    record_thread_closed,
)
from bridge.daemon.status.report import Problem
from bridge.errors import SetupError

if TYPE_CHECKING:
    from bridge.daemon.app import App


log = logging.getLogger(__name__)


_SAME_MOMENT = timedelta(seconds=30)


def was_idle_enough(thread: discord.Thread, opened_at: float) -> bool:
    """Return whether a thread had been idle for long enough that Discord may have archived it by itself."""
    written_at = discord.utils.snowflake_time(thread.last_message_id or thread.id).timestamp()
    idle = thread.archive_timestamp.timestamp() - max(written_at, opened_at)
    return could_be_automatic(idle, thread.auto_archive_duration)


async def was_closed_by_hand(app: "App", thread: discord.Thread) -> bool:
    """Return whether the audit log shows that someone besides the bot archived the thread. False without access."""
    try:
        async for entry in thread.guild.audit_logs(limit=300, action=discord.AuditLogAction.thread_update):
            if entry.created_at < thread.archive_timestamp - _SAME_MOMENT:
                break
            is_this = entry.target is not None and entry.target.id == thread.id
            if is_this and getattr(entry.after, "archived", False) and entry.user_id != app.link.bot_id:
                return True
    except (discord.Forbidden, discord.NotFound):
        pass  # the permission is optional
    return False


AT_THE_CAP = "This server has all the active threads that Discord allows: archive some that you no longer need."
EVICT_AT_ONCE = 3


class Threads:
    """Creates, reopens and archives each chat's thread, and has its posts made while it is open."""

    def __init__(self, app: "App", labels: Labels, announcer: Announcer, summary: LateEndingSummary) -> None:
        self._app, self._labels, self._announcer = app, labels, announcer
        self._bindings = app.store.bindings
        self.workers = app.make_discord_workers("Updating the thread", self._step)
        self._stale: set[str] = set()
        self._keep_active: set[str] = set()
        self._parked_until: dict[str, float] = {}
        self._identify_at: dict[str, float] = {}
        self._posting = Posting(app, summary)

    def mark_stale(self, chat_id: str) -> None:
        """Have the thread fetched before it is touched again. Events are only hints, as they can come late."""
        self._stale.add(chat_id)
        self.workers.wake(chat_id)

    def compare(self, binding: Binding, is_archived: bool, is_locked: bool, name: str) -> None:
        """Mark a thread as stale if what Discord reports of it differs from the store."""
        state = binding.state
        if (is_archived, is_locked, name) != (state.closed_by is not None, state.is_locked, binding.name):
            self.mark_stale(binding.chat_id)

    def keep_active(self, chat_id: str) -> None:
        """Reopen the thread if it turns out that Discord archived it by itself."""
        self._keep_active.add(chat_id)
        self.workers.wake(chat_id)

    def unpark(self) -> None:
        """Retry at once every thread that was waiting after a refusal or a rate limit."""
        parked, self._parked_until = self._parked_until, {}
        for chat_id in {*parked, *self._posting.backoffs.end_refusals()}:
            self.workers.wake(chat_id)

    async def _step(self, chat_id: str) -> float | None:
        app, binding = self._app, self._bindings[chat_id]
        if binding.is_unbound:
            self._posting.forget(chat_id)
            app.problems.clear(f"thread:{chat_id}")
        if not app.link.is_up or binding.is_unbound:
            return None
        if (parked := self._parked_until.get(chat_id, 0) - time.monotonic()) > 0:
            return parked
        is_unjudged = app.directory.find_inclusion(chat_id) is None
        try:
            delay = await self._advance(binding)
        except discord.RateLimited as limit:
            return self._wait_out(binding, limit.retry_after)
        except SetupError as error:
            return self._park(binding, str(error))
        except discord.HTTPException as error:
            app.link.check_token(error)
            if error.code == api.TOO_MANY_THREADS:
                return await self._make_room(binding)
            if error.code in api.ABOUT_THE_THREAD and binding.thread_id:
                self._stale.add(chat_id)
                return app.timings.retry_first
            if error.status in (403, 404):
                refusal = f"Discord refused the bot in <#{binding.channel_id}> ({error.text}): check its permissions."
                return self._park(binding, app.link.find_access_problem(binding.channel_id) or refusal)
            raise
        app.problems.clear(f"thread:{chat_id}")
        if is_unjudged and delay is None and (binding.thread_id is None or await app.store.outbox.list_due(chat_id)):
            return app.settings.sync.poll_interval  # the verdict on its folder wakes no worker
        return delay

    async def _advance(self, binding: Binding) -> float | None:
        """Make the thread's next request. Return the seconds until the one after, or None if there is none."""
        app, chat_id = self._app, binding.chat_id
        if binding.thread_id is None:
            return await self._create(binding)
        if not is_our_thread(app, binding):
            return None
        if chat_id in self._stale:
            await self._refresh(chat_id, binding.thread_id)
            return 0
        jobs = await self._posting.list_jobs(chat_id)
        binding = self._bindings[chat_id]
        if chat_id in self._stale or binding.thread_id is None:
            return 0
        thread = app.link.place(binding.thread_id)
        if jobs and await self._reopen_to_erase(binding, thread.id):
            return 0
        match archive.next_step(binding.state, bool(jobs)):
            case "post":
                return await self._posting.do_next(binding, thread, jobs)
            case "reopen":
                await self._apply_event(chat_id, "reopening")
                await app.link.client.http.edit_channel(thread.id, archived=False)
                self._stale.add(chat_id)
            case "archive":
                if binding.state.closed_by is None:
                    await self._labels.settle(chat_id)
                    if await self._posting.list_jobs(chat_id) or self._bindings[chat_id].state != binding.state:
                        return 0
                if await self._awaits_last_posts(binding):
                    return None
                if binding.state.closed_by is None:
                    await app.link.client.http.edit_channel(thread.id, archived=True)
                await self._apply_event(chat_id, "we_archived")
            case "explain":
                return await self._identify_closer(binding, thread.id)
            case "idle" if chat_id in self._keep_active:
                self._keep_active.remove(chat_id)
                await self._apply_event(chat_id, "kept_active")
            case "idle":
                self._posting.forget(chat_id)
                return None
        return 0

    async def _awaits_last_posts(self, binding: Binding) -> bool:
        """Return whether an archived chat has posts that are held up for now. Nothing would reopen its thread later."""
        if binding.state.intent != "cursor" or self._app.directory.find_inclusion(binding.chat_id) is False:
            return False
        return bool(await self._app.store.outbox.list_due(binding.chat_id))

    async def _create(self, binding: Binding) -> float | None:
        app, chat_id = self._app, binding.chat_id
        if not app.directory.includes(chat_id):
            return None
        if binding.channel_id not in app.settings.channel_ids:  # the config has changed while it waited
            channel_id = app.settings.channel_for(binding.workspace, find_project_of(binding))
            await self._bindings.change(chat_id, lambda latest: replace(latest, channel_id=channel_id))
            return 0
        if app.link.find_hold(binding.channel_id):
            return None
        if app.store.is_launch_taken_back():
            return app.timings.retry_first
        await create_thread(app, binding)
        return 0

    async def _reopen_to_erase(self, binding: Binding, thread_id: int) -> bool:
        """Open a thread that was put away, just long enough to take words out of it. Return whether that was needed."""
        state = binding.state
        if state.closed_by not in ("user", "cursor") or state.intent or state.is_locked:
            return False
        if not await self._posting.list_erasures(binding.chat_id):
            return False
        reopened = archive.ThreadState(intent="user" if state.closed_by == "user" else "cursor")
        await self._bindings.change(
            binding.chat_id, lambda latest: replace(latest, state=reopened) if latest.state == state else latest
        )
        self._stale.add(binding.chat_id)
        await self._app.link.client.http.edit_channel(thread_id, archived=False)
        return True

    async def _apply_event(self, chat_id: str, event: ThreadEvent) -> None:
        """Apply an event to the thread's stored state."""
        await self._bindings.change(chat_id, lambda binding: apply_thread_event(binding, event))

    async def _refresh(self, chat_id: str, thread_id: int) -> discord.Thread | None:
        """Fetch a thread and store its state. If it was deleted, unbind its chat and return None."""
        self._stale.discard(chat_id)  # first, so that an event during the request counts
        try:
            thread = await fetch_thread(self._app, thread_id)

            def seen(binding: Binding) -> Binding:
                opened_at = binding.opened_at if thread.archived else thread.archive_timestamp.timestamp()
                state = archive.state_as_reported(binding.state, thread.archived, thread.locked)
                return replace(binding, state=state, name=thread.name, opened_at=opened_at)

            await self._bindings.change(chat_id, seen)
        except BaseException as error:
            if not (isinstance(error, discord.NotFound) and error.code == api.UNKNOWN_CHANNEL):
                self._stale.add(chat_id)
                raise
            log.info("Thread %s was deleted. Chat %s gets a new one at its next prompt.", thread_id, chat_id)
            await self._app.store.unbind(chat_id)
            return None
        return thread

    async def _identify_closer(self, binding: Binding, thread_id: int) -> float:
        """Work out and store whether Discord or a user archived the thread, giving the audit log time to show it."""
        chat_id = binding.chat_id
        if (wait := self._identify_at.get(chat_id, 0) - time.monotonic()) > 0:
            return wait
        thread = await self._refresh(chat_id, thread_id)
        if thread and thread.archived:
            may_be_automatic = was_idle_enough(thread, binding.opened_at)
            if may_be_automatic and chat_id not in self._identify_at:
                self._identify_at[chat_id] = time.monotonic() + self._app.timings.audit_grace
                return 0
            is_automatic = may_be_automatic and not await was_closed_by_hand(self._app, thread)
            by: archive.Closer = "discord" if is_automatic else "user"
            await self._bindings.change(
                chat_id, lambda now: record_thread_closed(now, by, thread.archive_timestamp.timestamp())
            )
        self._identify_at.pop(chat_id, None)
        return 0

    def _park(self, binding: Binding, why: str) -> float:
        """Report a problem that only the user can fix, and pause the thread. Return the pause in seconds."""
        if self._app.problems.set(f"thread:{binding.chat_id}", Problem(why)):
            log.warning("%s", why)
        self._announcer.announce("refused", binding.channel_id, f"{why} Nothing is lost: posts wait until then.")
        self._parked_until[binding.chat_id] = time.monotonic() + self._app.timings.slow_retry
        return self._app.timings.slow_retry

    def _wait_out(self, binding: Binding, seconds: float) -> float:
        """Report a rate limit, and pause the thread until it ends."""
        act = "change a thread" if binding.thread_id else "create threads"
        self._app.problems.set(f"thread:{binding.chat_id}", Problem(describe_rate_limit(act, seconds)))
        self._parked_until[binding.chat_id] = time.monotonic() + seconds
        return seconds

    async def _make_room(self, binding: Binding) -> float:
        """Archive the longest idle threads, since the server is at its cap. Return the seconds until the next try."""
        busy = {
            *await self._app.store.outbox.count_pending(),
            *(r.chat_id for r in self._app.store.inbox.alive()),
        }
        idle = [
            other
            for other in self._bindings.all()
            if other.thread_id
            and other.state == archive.ThreadState()
            and other.mirror.phase not in ("running", "waiting")
            and other.chat_id not in (binding.chat_id, *busy)
        ]
        for other in sorted(idle, key=lambda other: other.posted_up_to)[:EVICT_AT_ONCE]:
            await self._apply_event(other.chat_id, "evicted")
        if not idle:
            self._app.problems.set(f"thread:{binding.chat_id}", Problem(AT_THE_CAP))
            self._announcer.announce("cap", binding.channel_id, AT_THE_CAP)
        pause = self._app.timings.retry_first if idle else self._app.timings.retry_max
        self._parked_until[binding.chat_id] = time.monotonic() + pause
        return pause
