"""Keeps two machines that share a bot out of one channel. The one whose signature is on the overview has it.

`daemon/mirror/overview.py` has the rules. A bridge that finds a channel taken does nothing there, and goes on looking.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import discord

from bridge.daemon.discord.access import find_channel_id
from bridge.daemon.discord.context import Context
from bridge.daemon.discord.overview_message import OverviewMessage, is_overview
from bridge.daemon.mirror import overview
from bridge.daemon.mirror.overview import Signature
from bridge.daemon.store.facts import HAD_RIVAL
from bridge.errors import SetupError

log = logging.getLogger(__name__)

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

    def __init__(self, context: Context, signature: Signature, on_change: Callable[[], None]) -> None:
        self._context, self.signature, self._on_change = context, signature, on_change
        self._claims = {each: _Claim(OverviewMessage(context, each)) for each in context.settings.channel_ids}
        self._workers = context.workers("Looking for another machine", self._step)
        self.unsigned: set[int] = set()  # channels whose overview must be written again
        context.on_deleted.append(self._note_deleted)

    def is_inherited(self, channel_id: int) -> bool:
        """Return whether the channel's overview, and so its threads, have been another machine's."""
        return self._claims[channel_id].is_inherited

    def note_message(self, message: discord.Message) -> None:
        """Take note of a new or edited message, which may be an overview that another machine has written."""
        channel_id = find_channel_id(message)
        claim = self._claims.get(channel_id)
        if claim is None or not is_overview(self._context, message) or self.signature.text in message.content:
            return
        if claim.message.id and message.id > claim.message.id:
            self.unsigned.add(channel_id)  # its writer has missed the older one, and will see our edit
            return
        if message.id != claim.message.id:
            claim.older_overview = message
        self._workers.wake(str(channel_id))

    def _note_deleted(self, deleted_id: int) -> None:
        for channel_id, claim in self._claims.items():
            if not claim.message.depends_on(deleted_id) and claim.message.id:  # else its id may be on its way to us
                continue
            self.unsigned.add(channel_id)
            if channel_id in self._context.link.taken_channels:
                claim.check_after = time.monotonic() + DELETION_GRACE_SECONDS
                self._workers.wake(str(channel_id))

    async def check_holders(self) -> None:
        """Find out who holds each channel, as is needed after a gap in the connection."""
        for channel_id, claim in self._claims.items():
            async with claim.lock:
                await self._check_holder(channel_id)

    async def write(self, channel_id: int, text: str, is_check_in: bool) -> None:
        """Write a channel's overview, unless the channel turns out to be another machine's."""
        claim, link = self._claims[channel_id], self._context.link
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
        if channel_id in self._context.link.own_channels:
            await self._claims[channel_id].message.edit(text)

    async def _step(self, key: str) -> float | None:
        context, channel_id = self._context, int(key)
        claim = self._claims[channel_id]
        if not context.link.is_up:
            return context.timings.retry_first
        if (wait := claim.check_after - time.monotonic()) > 0:
            return wait
        async with claim.lock:
            await self._check_and_notify(channel_id)
        return context.timings.slow_retry if channel_id in context.link.taken_channels else None

    async def _check_and_notify(self, channel_id: int) -> None:
        """Find out who holds a channel, and call `on_change` if it has been taken or freed."""
        taken = self._context.link.taken_channels
        was_taken = channel_id in taken
        await self._check_holder(channel_id)
        if was_taken != (channel_id in taken):
            self._on_change()

    async def _check_holder(self, channel_id: int) -> None:
        """Read a channel's overview, and record who holds the channel. Call with the claim's lock held."""
        claim, link = self._claims[channel_id], self._context.link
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
            await self._context.store.facts.set(f"{HAD_RIVAL}{channel_id}", "yes")

    def _decide_holder(self, channel_id: int, message: discord.Message | None) -> None:
        """Decide from the overview's signature and age whether another machine holds the channel."""
        claim, link, own = self._claims[channel_id], self._context.link, self.signature
        is_first_check, claim.has_checked = not claim.has_checked, True
        holder = overview.read_signature(message.content) if message else None
        if message and holder and overview.is_rival(holder, own, claim.has_signed, claim.message.is_remembered):
            claim.is_inherited = True
            silence = self._context.clock.now() - (message.edited_at or message.created_at).timestamp()
            if not overview.has_lapsed(message.content, silence, is_first_check):
                self._stand_down(channel_id, holder)
                return
        if holder != own:
            self.unsigned.add(channel_id)
        if link.taken_channels.pop(channel_id, None):
            log.info("Channel %s is free, so this bridge uses it now.", channel_id)

    def _stand_down(self, channel_id: int, holder: Signature) -> None:
        """Mark a channel as another machine's, and keep checking whether it comes free."""
        link = self._context.link
        why = CHANNEL_TAKEN.format(holder=holder.name, own=self.signature.name, channel=link.channel(channel_id).name)
        if channel_id not in link.taken_channels:
            self._workers.wake(str(channel_id))
        link.taken_channels[channel_id] = why
