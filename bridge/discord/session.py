"""Wires Discord's events to the workers, and brings each new gateway session up."""

import asyncio
import logging
from collections.abc import Collection

import discord

from bridge.discord import buttons, survey, uploads
from bridge.discord.access import forget_removed_users, is_from_user, record_added_users
from bridge.discord.announcer import HOLD, Announcer
from bridge.discord.claims import Claims
from bridge.discord.commands.tree import Tree
from bridge.discord.compose import remove_old_files
from bridge.discord.context import Context
from bridge.discord.intake import Intake
from bridge.discord.labels import Labels
from bridge.discord.offers import Offers
from bridge.discord.origins import Origins
from bridge.discord.starter import adopt_threads
from bridge.discord.summary import Summary
from bridge.discord.threads import Threads
from bridge.discord.voice import VoiceNotes
from bridge.errors import SetupError
from bridge.problems import Problem
from bridge.store.facts import HAS_ADOPTED
from bridge.sync.overview import Signature

log = logging.getLogger(__name__)

NO_COMMANDS = "Discord refused the slash commands: invite the bot again with the link from `cursor-bridge setup`."


class DiscordSide:
    """Everything that faces Discord: the threads' workers, the intake of replies, and the commands."""

    def __init__(self, context: Context, signature: Signature) -> None:
        self._context = context
        self.claims = Claims(context, signature, self._start_over)
        self._origins = Origins(context)
        self.announcer = Announcer(context)
        self._labels = Labels(context)
        self._summary = Summary(context)
        self._threads = Threads(context, self._labels, self.announcer, self._summary)
        self._intake, self._offers = Intake(context), Offers(context)
        self._voice_notes = VoiceNotes(context)
        self._chores = context.workers("Talking to Discord", self._do_chore)
        self._number = 0  # counts the gaps in what we have heard
        self._surveyed = 0
        self._is_connected = False
        self._keep_active: Collection[str] = ()
        self._logged_holds: dict[int, str] = {}
        context.store.listeners.append(self._wake)
        context.problems.watch(self._find_problems)

    async def run(self) -> None:
        self._chores.wake("users")
        try:
            await self._context.link.run(self._wire)
        finally:
            await asyncio.gather(*(workers.close() for workers in self._context.all_workers))
            await self._voice_notes.close()

    def check_threads(self, keep_active: Collection[str]) -> None:
        self._keep_active = keep_active
        self._chores.wake("check")

    def distrust_connection(self) -> None:
        """After sleep discord.py takes a minute to find its gateway dead, and we would act on stale knowledge."""
        self._lose_connection()
        self._context.link.start_afresh()

    def _lose_connection(self) -> None:
        self._is_connected = self._context.link.is_up = False
        self._context.link.detail = "The connection to Discord was lost. Reconnecting."
        self._context.store.inbox.mark_all_stale()

    def _find_problems(self) -> list[Problem]:
        failures = (failure for workers in self._context.all_workers for failure in workers.failures.values())
        holds = map(Problem, self._find_holds().values() if self._context.link.is_up else ())
        return [*holds, *(Problem(f"A call to Discord keeps failing: {text}") for text in failures)]

    def _find_holds(self) -> dict[int, str]:
        """Return why nothing is posted, for each channel of the config or with an open thread where that is so."""
        link, bindings = self._context.link, self._context.store.bindings.all()
        with_threads = (binding.channel_id for binding in bindings if binding.thread_id and not binding.state.closed_by)
        channel_ids = {*self._context.settings.channel_ids, *with_threads}
        return {each: hold for each in channel_ids if (hold := link.find_hold(each)) and not link.is_counting(each)}

    async def _announce_holds(self) -> None:
        holds = self._find_holds()
        for channel_id, hold in holds.items():
            self.announcer.announce(HOLD, channel_id, hold)
            if hold != self._logged_holds.get(channel_id):
                log.warning("%s", hold)
        self._logged_holds = holds
        for channel_id in self._context.settings.channel_ids:
            if not self._context.link.find_hold(channel_id):
                await self.announcer.forget(HOLD, channel_id)

    def list_unread(self) -> set[str]:
        """The chats with messages that were heard, and are not taken in yet."""
        return self._intake.pending()

    def _wake(self, chat_id: str) -> None:
        self._threads.workers.wake(chat_id)
        self._intake.wake(chat_id)
        self._labels.wake(chat_id)
        self._voice_notes.wake(chat_id)

    def _wire(self, client: discord.Client) -> None:
        self._tree = Tree(client, self._context)
        for name in dir(self):
            if name.startswith("on_"):
                setattr(client, name, getattr(self, name))

    async def on_connect(self) -> None:
        self._number += 1
        self._is_connected, self._context.link.is_up = True, False
        self._context.link.keep_connection()
        self._intake.expect_gaps()

    async def on_ready(self) -> None:
        self._chores.wake("start")

    async def on_resumed(self) -> None:
        self._is_connected = True
        self._context.link.keep_connection()
        self._chores.wake("start")

    async def on_disconnect(self) -> None:
        self._lose_connection()
        self._context.link.start_afresh(after=self._context.timings.resume_wait)

    async def on_message(self, message: discord.Message) -> None:
        self.claims.hear(message)
        if self._context.link.audience.hear(message):
            self._chores.wake("count")
        binding = self._context.store.bindings.of_thread(message.channel.id)
        if binding and is_from_user(self._context, message):
            self._intake.hear(binding, message)
            if binding.state.closed_by:
                self._threads.suspect(binding.chat_id)
        elif not (binding or message.edited_at):
            self._offers.hear(message)

    async def on_raw_typing(self, event: discord.RawTypingEvent) -> None:
        binding = self._context.store.bindings.of_thread(event.channel_id)
        if binding and self._context.is_allowed(event.user_id):
            self._context.store.inbox.arrivals.note_typing(binding.chat_id)

    async def on_raw_message_edit(self, event: discord.RawMessageUpdateEvent) -> None:
        if event.message.edited_at:  # and not just a link preview arriving
            self._origins.hear_change(event.message_id)
            await self.on_message(event.message)

    async def on_raw_message_delete(self, event: discord.RawMessageDeleteEvent) -> None:
        self._hear_deleted(event.channel_id, [event.message_id])

    async def on_raw_bulk_message_delete(self, event: discord.RawBulkMessageDeleteEvent) -> None:
        self._hear_deleted(event.channel_id, event.message_ids)

    def _hear_deleted(self, thread_id: int, message_ids: Collection[int]) -> None:
        for listener in self._context.on_deleted:
            for message_id in message_ids:
                listener(message_id)
        if binding := self._context.store.bindings.of_thread(thread_id):
            for message_id in message_ids:
                self._intake.hear(binding, message_id)

    async def on_raw_thread_update(self, event: discord.RawThreadUpdateEvent) -> None:
        if binding := self._context.store.bindings.of_thread(event.thread_id):
            flags = event.data["thread_metadata"]
            self._threads.compare(binding, flags["archived"], flags.get("locked", False), event.data["name"])

    async def on_raw_thread_delete(self, event: discord.RawThreadDeleteEvent) -> None:
        for listener in self._context.on_deleted:
            listener(event.thread_id)
        if binding := self._context.store.bindings.of_thread(event.thread_id):
            self._threads.suspect(binding.chat_id)

    async def on_guild_channel_update(self, _: object, channel: discord.abc.GuildChannel) -> None:
        if channel in survey.channels_in_use(self._context):
            await self._review_access()

    async def _review_access(self, *_: object) -> None:
        """A permission may have gone or come back, and Discord tells a bot nothing of a channel that it cannot see."""
        self._threads.unpark()
        if self._surveyed:
            self._start_over()

    def _start_over(self) -> None:
        """Read everything again, and wake every worker, as after a gap."""
        self._number += 1
        self._intake.expect_gaps()
        self._context.store.inbox.mark_all_stale()
        self._chores.wake("start")

    on_guild_role_update = on_guild_role_delete = on_member_update = _review_access  # the only member heard of is us
    on_guild_join = on_guild_remove = on_guild_available = _review_access

    async def on_interaction(self, interaction: discord.Interaction) -> None:
        if interaction.type in (discord.InteractionType.component, discord.InteractionType.modal_submit):
            await buttons.pressed(self._context, interaction)

    async def _do_chore(self, name: str) -> float | None:
        context = self._context
        try:
            if name == "start":
                return await self._start()
            if name == "commands":
                return await self._publish_commands()
            if name == "users":
                await forget_removed_users(context)
            elif name == "holds":
                await self._announce_holds()
            elif name == "count":
                await self._count_again()
            elif context.link.is_up:
                self._chores.wake("count")
                await survey.periodic(context, self._threads, self._intake, self._keep_active)
                needed = {reply.id for reply in context.store.inbox.open()}
                await asyncio.to_thread(remove_old_files, context.attachments, needed)
                await uploads.remove_sent_copies(context)
        except discord.HTTPException as error:
            context.link.check_token(error)
            raise
        return None

    async def _count_again(self) -> None:
        if self._context.link.is_up:
            if await self._count_members():
                self._start_over()
            self._chores.wake("holds")

    async def _count_members(self) -> bool:
        """Learn whether strangers can read any channel in use. Return whether the answer has changed."""
        context = self._context
        channels = [] if context.settings.discord.allow_public_channel else survey.channels_in_use(context)
        return await context.link.audience.count(context.link.client, channels)

    async def _start(self) -> float | None:
        context, number = self._context, self._number
        store, link = context.store, context.link
        if not self._is_connected:
            return None
        unread = []
        if self._surveyed != number:
            if not await self._have_channels_arrived():
                return context.timings.retry_first
            complaints = filter(None, map(link.complaint, context.settings.channel_ids))
            if not self._surveyed and (complaint := next(complaints, None)):
                link.give_up(SetupError(complaint))
                return None
            await self.claims.look_at_all()
            await self._count_members()
            await record_added_users(context)
            if not store.facts.get(HAS_ADOPTED):
                for channel_id in context.settings.channel_ids:
                    if not self.claims.is_inherited(channel_id):
                        await adopt_threads(context, link.channel(channel_id))
                await store.facts.set(HAS_ADOPTED, "yes")
            unread = await survey.after_a_gap(context, self._threads)
            await self._offers.catch_up()
            self._origins.catch_up()
            self._intake.check_settled()
            if not self._is_connected or number != self._number:
                return None
            self._surveyed = number
            self._chores.wake("commands")
        if not link.is_up:
            log.info("Connected to Discord as %s.", link.client.user)
        link.is_up, link.has_been_up, link.detail = True, True, ""
        self._summary.wake()
        backlog = await store.outbox.backlog()
        busy = {*unread, *backlog, *self._intake.pending(), *(reply.chat_id for reply in store.inbox.alive())}
        for binding in store.bindings.all():
            if binding.chat_id in busy or binding.state.closed_by is None:
                self._wake(binding.chat_id)
            else:
                self._threads.workers.wake(binding.chat_id)
        self._chores.wake("holds")
        return None

    async def _have_channels_arrived(self) -> bool:
        """False while a channel exists but its server has not reached us."""
        link = self._context.link
        for channel_id in self._context.settings.channel_ids:
            if link.client.get_channel(channel_id) is None:
                try:
                    if isinstance(await link.client.fetch_channel(channel_id), discord.abc.GuildChannel):
                        return False
                except (discord.NotFound, discord.Forbidden):
                    continue  # it never will, and `Link.complaint` says so
        return True

    async def _publish_commands(self) -> float | None:
        context = self._context
        if not context.link.is_up:
            return context.timings.retry_first
        channels = [each for each in survey.channels_in_use(context) if each.id not in context.link.taken_channels]
        try:
            for guild in {channel.guild for channel in channels}:
                await self._tree.publish(guild)
        except (discord.Forbidden, discord.NotFound):
            context.problems.set("commands", Problem(NO_COMMANDS))
            return context.timings.parked_retry  # no event tells a bot that it was invited again
        context.problems.clear("commands")
        return None
