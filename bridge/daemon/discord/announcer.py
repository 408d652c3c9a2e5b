"""What is posted in the channel itself: faults that no thread would show, and one ping for turns long over."""

import logging
import time
from typing import TYPE_CHECKING

import discord
import msgspec

from bridge.base.redact import redact
from bridge.daemon.discord import api
from bridge.daemon.discord.poster import make_nonce
from bridge.daemon.discord.starter import tags_for
from bridge.daemon.mirror.binding import Binding, next_step
from bridge.daemon.mirror.markdown import clip
from bridge.daemon.mirror.overview import NOTICE_POST, SUMMARY_POST, late_endings_text
from bridge.daemon.protocols import is_long_ended
from bridge.daemon.store.database import LATE_ENDINGS
from bridge.errors import SetupError

if TYPE_CHECKING:
    from bridge.daemon.app import App


log = logging.getLogger(__name__)


REPEAT_AFTER_SECONDS = 24 * 3600
HOLD_TOPIC = "hold"  # the topic of why a channel gets no posts, which is the only notice that such a channel gets


async def ping_channel(app: "App", channel_id: int, title: str, text: str, idempotency_key: object) -> None:
    """Mention the owner in a channel, or in a forum in a post with this title. The key makes the nonce."""
    channel, owner_id = app.link.channel(channel_id), app.settings.owner_id
    text = clip(f"<@{owner_id}> {text}", 2000)
    owner = discord.AllowedMentions(everyone=False, roles=False, users=[discord.Object(owner_id)])
    if isinstance(channel, discord.ForumChannel):
        tags = tags_for(channel, "waiting")
        await channel.create_thread(name=title, content=text, applied_tags=tags, allowed_mentions=owner)
    else:
        await channel.send(text, allowed_mentions=owner, nonce=make_nonce(app, idempotency_key))


def _make_notice_key(topic: str, channel_id: int) -> str:
    return f"announced:{topic}:{channel_id}"


class Announcer:
    """Posts notices of faults, and keeps each from being repeated."""

    def __init__(self, app: "App") -> None:
        self._app = app
        self.workers = app.make_discord_workers("A notice", self._step)
        self._waiting: dict[str, tuple[int, str]] = {}
        self._announced_at: dict[str, float] = {}  # the notice may be that the store cannot be written
        self._backoff_until: dict[str, float] = {}

    def announce(self, topic: str, channel_id: int, text: str) -> None:
        """Queue a notice for a channel. A topic is posted at most once a day, however often this is called."""
        key = _make_notice_key(topic, channel_id)
        if not self._was_announced_lately(key) and time.monotonic() >= self._backoff_until.get(key, 0):
            self._waiting[key] = channel_id, text
            self.workers.wake(key)

    async def forget(self, topic: str, channel_id: int) -> None:
        """Record that a fault is over, so that it is announced at once if it comes back."""
        key = _make_notice_key(topic, channel_id)
        self._waiting.pop(key, None)
        if self._was_announced_lately(key):
            self._announced_at[key] = time.time() - REPEAT_AFTER_SECONDS
            await self._app.store.facts.set(key, repr(self._announced_at[key]))

    def _was_announced_lately(self, key: str) -> bool:
        announced_at = self._announced_at.get(key) or float(self._app.store.facts.get(key) or 0)
        return time.time() - announced_at < REPEAT_AFTER_SECONDS

    async def _step(self, key: str) -> float | None:
        app = self._app
        if key not in self._waiting:
            return None
        if not app.link.is_up:
            return app.timings.retry_first
        channel_id, text = self._waiting[key]
        if app.link.find_hold(channel_id) and key != _make_notice_key(HOLD_TOPIC, channel_id):
            del self._waiting[key]  # it is announced again for as long as it stands
            return None
        idempotency_key = key, app.store.facts.get(key)
        try:
            await ping_channel(app, channel_id, NOTICE_POST, f"⚠️ {redact(text)}", idempotency_key)
        except (SetupError, discord.Forbidden, discord.NotFound) as error:
            log.debug("A notice cannot be posted: %s", error)  # `status` still shows it
            self._backoff_until[key] = time.monotonic() + app.timings.slow_retry
            self._waiting.pop(key, None)
            return None
        self._waiting.pop(key, None)
        self._announced_at[key] = time.time()
        await app.store.facts.set(key, repr(time.time()))
        return None


MAX_GATHERING_SECONDS = 600  # a thread that is held up does not keep the others' news back for longer


class LateEndingSummary:
    """Gathers the turns that ended long ago, and pings once for each channel when no more are coming."""

    def __init__(self, app: "App") -> None:
        self._app = app
        self.workers = app.make_discord_workers("The summary", self._step)
        # The time of each chat's ending. Stored before its notice is sent, so that a crash loses no ping.
        self._endings = msgspec.json.decode(app.store.facts.get(LATE_ENDINGS) or "{}", type=dict[str, float])
        self._first_at = self._last_at = time.monotonic()

    def is_late(self, binding: Binding) -> bool:
        """Return whether the chat's current notice reports an ending that is long past."""
        return is_long_ended(binding.mirror.notice.ended_at, self._app.clock.now(), self._app.timings)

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
        await self._app.store.facts.set(LATE_ENDINGS, msgspec.json.encode(self._endings).decode())

    async def _step(self, _: str) -> float | None:
        app = self._app
        if not (self._endings and app.link.is_up):
            return None
        if await self._are_more_coming():
            return app.timings.retry_first
        bindings = [app.store.bindings[chat_id] for chat_id in self._endings]
        bindings = [binding for binding in bindings if not app.link.find_hold(binding.channel_id)]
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
            return app.timings.slow_retry  # `status` names the permission
        self._endings = {chat_id: at for chat_id, at in self._endings.items() if endings.get(chat_id) != at}
        await self._save()
        return 0

    async def _ping(self, channel_id: int, text: str, idempotency_key: object) -> None:
        try:
            await ping_channel(self._app, channel_id, SUMMARY_POST, text, idempotency_key)
        except discord.HTTPException as error:
            if not api.is_about_the_message(error):
                raise
            heading = text.partition("\n")[0]  # without the projects' names, which a filter may have blocked
            await ping_channel(self._app, channel_id, SUMMARY_POST, heading, idempotency_key)

    async def _are_more_coming(self) -> bool:
        """Return whether to hold the summary back for late endings that may still be posted."""
        store, now = self._app.store, time.monotonic()
        if now - self._first_at > MAX_GATHERING_SECONDS:
            return False
        if now - self._last_at < self._app.timings.summary_wait:
            return True
        behind = (store.bindings[chat_id] for chat_id in await store.outbox.count_pending())
        return any(self.is_late(binding) and next_step(binding.state, True) != "idle" for binding in behind)
