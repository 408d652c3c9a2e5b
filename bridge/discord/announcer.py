"""Tells the owner, in the channel itself, of a fault that no thread would show."""

import logging
import time

import discord

from bridge.discord.context import Context
from bridge.discord.labels import tags_for
from bridge.discord.poster import nonce
from bridge.errors import SetupError
from bridge.redact import redact
from bridge.sync.markdown import clip

log = logging.getLogger(__name__)

REPEAT_AFTER = 24 * 3600


async def ping_channel(context: Context, channel_id: int, title: str, text: str, occasion: object) -> None:
    """Mention the owner in a channel, or in a forum in a post with this title. `occasion` makes the nonce."""
    channel, owner_id = context.link.channel(channel_id), context.settings.owner_id
    text = clip(f"<@{owner_id}> {text}", 2000)
    owner = discord.AllowedMentions(everyone=False, roles=False, users=[discord.Object(owner_id)])
    if isinstance(channel, discord.ForumChannel):
        tags = tags_for(channel, "waiting")
        await channel.create_thread(name=title, content=text, applied_tags=tags, allowed_mentions=owner)
    else:
        await channel.send(text, allowed_mentions=owner, nonce=nonce(context, occasion))


class Announcer:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.workers = context.workers("A notice", self._step)
        self._waiting: dict[str, tuple[int, str]] = {}
        self._told_at: dict[str, float] = {}  # the notice may be that the store cannot be written
        self._rests_until: dict[str, float] = {}

    def announce(self, topic: str, channel_id: int, text: str) -> None:
        """Once a day at most for a topic, however often it is called."""
        key = f"announced:{topic}:{channel_id}"
        told_at = self._told_at.get(key) or float(self._context.store.facts.get(key) or 0)
        if time.time() - told_at > REPEAT_AFTER and time.monotonic() >= self._rests_until.get(key, 0):
            self._waiting[key] = channel_id, text
            self.workers.wake(key)

    async def _step(self, key: str) -> float | None:
        context = self._context
        if key not in self._waiting:
            return None
        if not context.link.is_up:
            return context.timings.retry_first
        channel_id, text = self._waiting[key]
        occasion = key, context.store.facts.get(key)
        try:
            await ping_channel(context, channel_id, "cursor-bridge needs you", f"⚠️ {redact(text)}", occasion)
        except (SetupError, discord.Forbidden, discord.NotFound) as error:
            log.debug("A notice cannot be posted: %s", error)  # `status` still shows it
            self._rests_until[key] = time.monotonic() + context.timings.parked_retry
            del self._waiting[key]
            return None
        del self._waiting[key]
        self._told_at[key] = time.time()
        await context.store.facts.set(key, repr(time.time()))
        return None
