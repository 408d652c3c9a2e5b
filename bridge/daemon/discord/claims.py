"""Keeps two machines that share a bot out of one channel. The one whose signature is on the overview has it.

`daemon/mirror/overview.py` has the rules. A bridge that finds a channel taken does nothing there, and goes on looking.
"""

import asyncio
import contextlib
import logging
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import discord

from bridge.daemon.discord import api
from bridge.daemon.discord.access import find_channel_id
from bridge.daemon.discord.api import MESSAGES_PER_PAGE
from bridge.daemon.discord.commands.answering import NO_MENTIONS
from bridge.daemon.discord.poster import is_from_bot, require_history, send_recreatable
from bridge.daemon.discord.starter import list_forum_posts, tags_for
from bridge.daemon.mirror import overview
from bridge.daemon.mirror.overview import MARK, OVERVIEW_POST, Signature
from bridge.daemon.store.database import HAD_OTHER_MACHINE
from bridge.errors import SetupError

if TYPE_CHECKING:
    from bridge.daemon.app import App


log = logging.getLogger(__name__)


OVERVIEW_LOOKBACK = 3000


def is_overview(app: "App", message: discord.Message) -> bool:
    """Return whether a message is an overview. None in a chat's thread is, since an agent could imitate one."""
    is_in_a_chat = app.store.bindings.of_thread(message.channel.id) is not None
    return is_from_bot(app, message) and message.content.endswith(MARK) and not is_in_a_chat


class OverviewMessage:
    """Finds, posts, edits and pins one channel's overview."""

    def __init__(self, app: "App", channel_id: int) -> None:
        self._app, self.channel_id = app, channel_id
        self._fact = f"overview:{channel_id}"
        # Of its channel or post, and of the message. Both are 0 before the first.
        self._place_id, self.id = map(int, (app.store.facts.get(self._fact) or "0 0").split())
        self._lookback = OVERVIEW_LOOKBACK  # after a search in vain, only a new message can be an overview

    @property
    def is_remembered(self) -> bool:
        """Whether this store has written to this message before."""
        return self._app.store.facts.get(self._fact) == f"{self._place_id} {self.id}"

    def depends_on(self, deleted_id: int) -> bool:
        """Return whether a deleted id is that of the overview, or of the post that holds it."""
        return deleted_id in (self._place_id, self.id)

    async def find(self) -> discord.Message | None:
        """Return the overview as it is now, whichever machine wrote it."""
        if self.id:
            with contextlib.suppress(discord.NotFound):
                return await self._app.link.place(self._place_id).fetch_message(self.id)
        if found := await self._search(self._lookback):
            self._follow(found)
        else:
            self._lookback = MESSAGES_PER_PAGE
        return found

    async def make(self, text: str) -> discord.Message | None:
        """Post a new overview. Return an older one if another machine has just done the same."""
        app = self._app
        channel = app.link.channel(self.channel_id)
        require_history(app, channel.id)
        place = channel if isinstance(channel, discord.TextChannel) else await self._find_own_post()
        if place is None:
            assert isinstance(channel, discord.ForumChannel)
            tags = tags_for(channel, None) if channel.flags.require_tag else []
            _, message = await channel.create_thread(
                name=OVERVIEW_POST, content=text, applied_tags=tags, auto_archive_duration=10080, silent=True
            )
        else:
            message = await send_recreatable(app, place, text, self._fact, self._place_id, self.id)
        self._follow(message)
        oldest = await self._search(MESSAGES_PER_PAGE)
        return oldest if oldest and oldest.id < message.id else None

    async def give_way_to(self, older: discord.Message, delete_own: bool) -> None:
        """Use an older overview from now on, and with `delete_own`, delete the one that we made."""
        link = self._app.link
        if delete_own and self.id > older.id:
            with contextlib.suppress(discord.NotFound, discord.Forbidden):
                await link.place(self._place_id).get_partial_message(self.id).delete()
                if self._place_id not in (self.channel_id, older.channel.id):
                    await link.client.http.delete_channel(self._place_id)
        self._follow(older)

    async def edit(self, text: str) -> bool:
        """Replace the overview's text, reopening its post if need be. Return False if there is no message to edit."""
        if not self.id:
            return False
        link = self._app.link
        message = link.place(self._place_id).get_partial_message(self.id)
        try:
            try:
                await message.edit(content=text, allowed_mentions=NO_MENTIONS)
            except discord.HTTPException as error:
                if error.code != api.THREAD_ARCHIVED:
                    raise
                post = await link.client.fetch_channel(self._place_id)
                if isinstance(post, discord.Thread) and not post.locked:  # a lock is how the user puts it away
                    await post.edit(archived=False)
                    await message.edit(content=text, allowed_mentions=NO_MENTIONS)
        except discord.NotFound:
            return False
        return True

    async def remember_and_pin(self) -> None:
        """Store the overview's id, and pin it once. That is as soon as the bot may, and never after a user's unpin."""
        link, facts = self._app.link, self._app.store.facts
        await facts.set(self._fact, f"{self._place_id} {self.id}")
        is_post, pinned = self._place_id != self.channel_id, f"pinned:{self.channel_id}"
        may_pin = link.may(self.channel_id, "manage_threads" if is_post else "pin_messages")
        if not may_pin or facts.get(pinned) == str(self.id):
            return
        try:
            if is_post:
                await link.client.http.edit_channel(self._place_id, flags=discord.ChannelFlags(pinned=True).value)
            else:
                await link.place(self._place_id).get_partial_message(self.id).pin()
        except discord.HTTPException as error:
            if error.status >= 500:
                raise
            log.debug("The overview cannot be pinned: %s", error)  # a forum has room for one pinned post
        await facts.set(pinned, str(self.id))

    def _follow(self, message: discord.Message) -> None:
        """Remember this message as the channel's overview."""
        self._place_id, self.id = message.channel.id, message.id
        self._lookback = OVERVIEW_LOOKBACK

    async def _search(self, lookback: int) -> discord.Message | None:
        """Look for an overview among the channel's last `lookback` messages or archived posts."""
        app = self._app
        channel = app.link.channel(self.channel_id)
        require_history(app, channel.id)
        if isinstance(channel, discord.TextChannel):
            return await self._search_in(channel, lookback)
        for post in await list_forum_posts(channel, lookback):
            is_named_so = post.owner_id == app.link.bot_id and post.name == OVERVIEW_POST
            if (is_named_so or post.id == self._place_id) and (found := await self._search_in(post, MESSAGES_PER_PAGE)):
                return found
        return None

    async def _search_in(self, place: discord.TextChannel | discord.Thread, lookback: int) -> discord.Message | None:
        """Return the oldest overview among the latest page of messages, or else the first one beyond it."""
        found, seen = None, 0
        async for message in place.history(limit=lookback):
            seen += 1
            if is_overview(self._app, message):
                found = message
            if found and seen >= MESSAGES_PER_PAGE:
                break
        return found

    async def _find_own_post(self) -> discord.Thread | None:
        """Return the forum post whose overview message was deleted, if the post is still there."""
        if not self._place_id:
            return None
        try:
            post = await self._app.link.client.fetch_channel(self._place_id)
        except discord.NotFound:
            return None
        return post if isinstance(post, discord.Thread) else None


DELETION_GRACE_SECONDS = 5.0  # for a holder that is running to put its deleted overview back

CHANNEL_TAKEN = (
    "Another machine, {holder}, already uses #{channel} with this bot, so the bridge on {own} stands down there. "
    "Give it a channel of its own: run `cursor-bridge setup` on {own}, or change `channel_id` in its config. "
    "If {holder} is gone for good, delete its overview message in #{channel}, and this bridge takes over."
)


@dataclass(slots=True)
class _Claim:
    """What is known of who holds one channel."""

    message: OverviewMessage
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # so that no read is older than our last write
    has_signed: bool = False
    has_checked: bool = False
    is_inherited: bool = False  # its last overview was another machine's, and so are its threads
    older_overview: discord.Message | None = None  # seen, and yet to take the place of ours
    check_after: float = 0


class Claims:
    """Finds out which machine holds each channel, and writes the overview in those that this one holds."""

    def __init__(self, app: "App") -> None:
        self._app, self.signature = app, app.signature
        self._claims = {each: _Claim(OverviewMessage(app, each)) for each in app.settings.channel_ids}
        self._workers = app.make_discord_workers("Looking for another machine", self._step)
        self.unsigned: set[int] = set()  # channels whose overview must be written again

    def is_inherited(self, channel_id: int) -> bool:
        """Return whether the channel's overview, and so its threads, have been another machine's."""
        return self._claims[channel_id].is_inherited

    def note_message(self, message: discord.Message) -> None:
        """Take note of a new or edited message, which may be an overview that another machine has written."""
        channel_id = find_channel_id(message)
        claim = self._claims.get(channel_id)
        if claim is None or not is_overview(self._app, message) or self.signature.text in message.content:
            return
        if claim.message.id and message.id > claim.message.id:
            self.unsigned.add(channel_id)  # its writer has missed the older one, and will see our edit
            return
        if message.id != claim.message.id:
            claim.older_overview = message
        self._workers.wake(str(channel_id))

    def note_deleted(self, deleted_id: int) -> None:
        """Look again at a channel whose overview, or the post that holds it, has been deleted."""
        for channel_id, claim in self._claims.items():
            if not claim.message.depends_on(deleted_id) and claim.message.id:  # else its id may be on its way to us
                continue
            self.unsigned.add(channel_id)
            if channel_id in self._app.link.taken_channels:
                claim.check_after = time.monotonic() + DELETION_GRACE_SECONDS
                self._workers.wake(str(channel_id))

    async def check_holders(self) -> None:
        """Find out who holds each channel, as is needed after a gap in the connection."""
        for channel_id, claim in self._claims.items():
            async with claim.lock:
                await self._check_holder(channel_id)

    async def write(self, channel_id: int, text: str, is_check_in: bool) -> None:
        """Write a channel's overview, unless the channel turns out to be another machine's."""
        claim, link = self._claims[channel_id], self._app.link
        async with claim.lock:
            if is_check_in and claim.has_signed:  # Discord promises no event
                await self._check_and_notify(channel_id)
            if channel_id in link.taken_channels:
                return
            if not await claim.message.edit(text):
                await self._check_and_notify(channel_id)
                if channel_id in link.taken_channels:
                    return
                self.unsigned.discard(channel_id)
                if not await claim.message.edit(text):
                    claim.older_overview = await claim.message.make(text)
            if claim.older_overview:
                await self._check_and_notify(channel_id)
            if channel_id not in link.taken_channels:
                claim.has_signed = True
                await claim.message.remember_and_pin()

    async def sign_off(self, channel_id: int, text: str) -> None:
        """Write the overview a last time before stopping, if this machine holds the channel."""
        if channel_id in self._app.link.own_channels:
            await self._claims[channel_id].message.edit(text)

    async def _step(self, key: str) -> float | None:
        app, channel_id = self._app, int(key)
        claim = self._claims[channel_id]
        if not app.link.is_up:
            return app.timings.retry_first
        if (wait := claim.check_after - time.monotonic()) > 0:
            return wait
        async with claim.lock:
            await self._check_and_notify(channel_id)
        return app.timings.slow_retry if channel_id in app.link.taken_channels else None

    async def _check_and_notify(self, channel_id: int) -> None:
        """Find out who holds a channel, and call `on_change` if it has been taken or freed."""
        taken = self._app.link.taken_channels
        was_taken = channel_id in taken
        await self._check_holder(channel_id)
        if was_taken != (channel_id in taken):
            self._app.discord.start_over()

    async def _check_holder(self, channel_id: int) -> None:
        """Read a channel's overview, and record who holds the channel. Call with the claim's lock held."""
        claim, link = self._claims[channel_id], self._app.link
        if older := claim.older_overview:
            await claim.message.give_way_to(older, delete_own=channel_id not in link.taken_channels)
            claim.older_overview = None
        with contextlib.suppress(SetupError, discord.Forbidden):  # `find_access_problem` names the permission
            self._decide_holder(channel_id, await claim.message.find())
        if channel_id in link.taken_channels:
            link.own_channels.discard(channel_id)
        else:
            link.own_channels.add(channel_id)
        if claim.is_inherited:
            await self._app.store.facts.set(f"{HAD_OTHER_MACHINE}{channel_id}", "yes")

    def _decide_holder(self, channel_id: int, message: discord.Message | None) -> None:
        """Decide from the overview's signature and age whether another machine holds the channel."""
        claim, link, own = self._claims[channel_id], self._app.link, self.signature
        is_first_check, claim.has_checked = not claim.has_checked, True
        holder = overview.read_signature(message.content) if message else None
        if message and holder and overview.is_other_machine(holder, own, claim.has_signed, claim.message.is_remembered):
            claim.is_inherited = True
            silence = self._app.clock.now() - (message.edited_at or message.created_at).timestamp()
            if not overview.has_lapsed(message.content, silence, is_first_check):
                self._stand_down(channel_id, holder)
                return
        if holder != own:
            self.unsigned.add(channel_id)
        if link.taken_channels.pop(channel_id, None):
            log.info("Channel %s is free, so this bridge uses it now.", channel_id)

    def _stand_down(self, channel_id: int, holder: Signature) -> None:
        """Mark a channel as another machine's, and keep checking whether it comes free."""
        link = self._app.link
        why = CHANNEL_TAKEN.format(holder=holder.name, own=self.signature.name, channel=link.channel(channel_id).name)
        if channel_id not in link.taken_channels:
            self._workers.wake(str(channel_id))
        link.taken_channels[channel_id] = why
