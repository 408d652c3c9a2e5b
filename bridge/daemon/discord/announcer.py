"""Notifies the owner, in the channel itself, of a fault that no thread would show."""

import logging
import time

import discord

from bridge.base.redact import redact
from bridge.daemon.discord.context import Context
from bridge.daemon.discord.labels import tags_for
from bridge.daemon.discord.poster import make_nonce
from bridge.daemon.mirror.markdown import clip
from bridge.daemon.mirror.overview import NOTICE_POST
from bridge.errors import SetupError

log = logging.getLogger(__name__)

REPEAT_AFTER_SECONDS = 24 * 3600
HOLD_TOPIC = "hold"  # the topic of why a channel gets no posts, which is the only notice that such a channel gets


async def ping_channel(context: Context, channel_id: int, title: str, text: str, idempotency_key: object) -> None:
    """Mention the owner in a channel, or in a forum in a post with this title. The key makes the nonce."""
    channel, owner_id = context.link.channel(channel_id), context.settings.owner_id
    text = clip(f"<@{owner_id}> {text}", 2000)
    owner = discord.AllowedMentions(everyone=False, roles=False, users=[discord.Object(owner_id)])
    if isinstance(channel, discord.ForumChannel):
        tags = tags_for(channel, "waiting")
        await channel.create_thread(name=title, content=text, applied_tags=tags, allowed_mentions=owner)
    else:
        await channel.send(text, allowed_mentions=owner, nonce=make_nonce(context, idempotency_key))


def _make_notice_key(topic: str, channel_id: int) -> str:
    return f"announced:{topic}:{channel_id}"


class Announcer:
    """Posts notices of faults, and keeps each from being repeated."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.workers = context.workers("A notice", self._step)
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
            await self._context.store.facts.set(key, repr(self._announced_at[key]))

    def _was_announced_lately(self, key: str) -> bool:
        announced_at = self._announced_at.get(key) or float(self._context.store.facts.get(key) or 0)
        return time.time() - announced_at < REPEAT_AFTER_SECONDS

    async def _step(self, key: str) -> float | None:
        context = self._context
        if key not in self._waiting:
            return None
        if not context.link.is_up:
            return context.timings.retry_first
        channel_id, text = self._waiting[key]
        if context.link.find_hold(channel_id) and key != _make_notice_key(HOLD_TOPIC, channel_id):
            del self._waiting[key]  # it is announced again for as long as it stands
            return None
        idempotency_key = key, context.store.facts.get(key)
        try:
            await ping_channel(context, channel_id, NOTICE_POST, f"⚠️ {redact(text)}", idempotency_key)
        except (SetupError, discord.Forbidden, discord.NotFound) as error:
            log.debug("A notice cannot be posted: %s", error)  # `status` still shows it
            self._backoff_until[key] = time.monotonic() + context.timings.slow_retry
            self._waiting.pop(key, None)
            return None
        self._waiting.pop(key, None)
        self._announced_at[key] = time.time()
        await context.store.facts.set(key, repr(time.time()))
        return None
