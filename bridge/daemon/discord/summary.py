"""One ping, in the channel, for all the turns whose endings reach Discord long after they happened."""

import time

import discord
import msgspec

from bridge.daemon.discord import codes
from bridge.daemon.discord.announcer import ping_channel
from bridge.daemon.discord.context import Context
from bridge.daemon.mirror.archive import next_step
from bridge.daemon.mirror.binding import Binding
from bridge.daemon.mirror.overview import SUMMARY_POST, late_endings_text
from bridge.daemon.store.facts import LATE_ENDINGS
from bridge.daemon.turn import is_long_ended
from bridge.errors import SetupError

MAX_GATHERING_SECONDS = 600  # a thread that is held up does not keep the others' news back for longer


class LateEndingSummary:
    """Gathers the turns that ended long ago, and pings once for each channel when no more are coming."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.workers = context.workers("The summary", self._step)
        # The time of each chat's ending. Stored before its notice is sent, so that a crash loses no ping.
        self._endings = msgspec.json.decode(context.store.facts.get(LATE_ENDINGS) or "{}", type=dict[str, float])
        self._first_at = self._last_at = time.monotonic()

    def is_late(self, binding: Binding) -> bool:
        """Return whether the chat's current notice reports an ending that is long past."""
        return is_long_ended(binding.mirror.notice.ended_at, self._context.clock.now(), self._context.timings)

    async def add(self, binding: Binding) -> None:
        """Put a chat's ending into the next summary."""
        self._last_at = time.monotonic()
        if not self._endings:
            self._first_at = self._last_at
        self._endings[binding.chat_id] = binding.mirror.notice.ended_at
        await self._save()
        self.wake()

    def wake(self) -> None:
        """Start the worker if any ending is waiting."""
        if self._endings:
            self.workers.wake("late endings")

    async def _save(self) -> None:
        await self._context.store.facts.set(LATE_ENDINGS, msgspec.json.encode(self._endings).decode())

    async def _step(self, _: str) -> float | None:
        context = self._context
        if not (self._endings and context.link.is_up):
            return None
        if await self._are_more_coming():
            return context.timings.retry_first
        bindings = [context.store.bindings[chat_id] for chat_id in self._endings]
        bindings = [binding for binding in bindings if not context.link.find_hold(binding.channel_id)]
        if not bindings:
            return None
        channel_id = bindings[0].channel_id
        here = [binding for binding in bindings if binding.channel_id == channel_id]
        endings = {binding.chat_id: self._endings[binding.chat_id] for binding in here}
        listed = sorted((binding for binding in here if binding.thread_id), key=lambda each: -endings[each.chat_id])
        try:
            if listed:
                await self._ping(channel_id, late_endings_text(listed), endings)
        except (SetupError, discord.Forbidden, discord.NotFound):
            return context.timings.slow_retry  # `status` names the permission
        self._endings = {chat_id: at for chat_id, at in self._endings.items() if endings.get(chat_id) != at}
        await self._save()
        return 0

    async def _ping(self, channel_id: int, text: str, idempotency_key: object) -> None:
        try:
            await ping_channel(self._context, channel_id, SUMMARY_POST, text, idempotency_key)
        except discord.HTTPException as error:
            if not codes.is_about_the_message(error):
                raise
            heading = text.partition("\n")[0]  # without the projects' names, which a filter may have blocked
            await ping_channel(self._context, channel_id, SUMMARY_POST, heading, idempotency_key)

    async def _are_more_coming(self) -> bool:
        """Return whether to hold the summary back for late endings that may still be posted."""
        store, now = self._context.store, time.monotonic()
        if now - self._first_at > MAX_GATHERING_SECONDS:
            return False
        if now - self._last_at < self._context.timings.summary_wait:
            return True
        behind = (store.bindings[chat_id] for chat_id in await store.outbox.count_pending())
        return any(self.is_late(binding) and next_step(binding.state, True) != "idle" for binding in behind)
