"""Wires Discord's events to the workers, and brings each new gateway session up."""

import asyncio
import logging
from collections.abc import Collection
from typing import TYPE_CHECKING

import discord

from bridge.daemon.discord.access import forget_removed_users, is_from_user, record_added_users
from bridge.daemon.discord.announcer import HOLD_TOPIC, Announcer, LateEndingSummary
from bridge.daemon.discord.api import ParentChannel
from bridge.daemon.discord.buttons import dispatch_component
from bridge.daemon.discord.claims import Claims
from bridge.daemon.discord.commands.tree import Tree
from bridge.daemon.discord.compose import remove_old_files
from bridge.daemon.discord.intake import Intake
from bridge.daemon.discord.offers import Offers, Origins
from bridge.daemon.discord.starter import Labels, adopt_threads
from bridge.daemon.discord.threads import Threads
from bridge.daemon.discord.voice import VoiceNotes
from bridge.daemon.project import spool
from bridge.daemon.replies.states import Reply
from bridge.daemon.status.report import Problem
from bridge.daemon.store.database import HAS_ADOPTED
from bridge.errors import SetupError

if TYPE_CHECKING:
    from bridge.daemon.app import App


log = logging.getLogger(__name__)


def channels_in_use(app: "App") -> list[ParentChannel]:
    """Return the channels that the config names or that hold a thread of ours, if the bot can see them."""
    ids = {*app.settings.channel_ids, *(binding.channel_id for binding in app.store.bindings.all())}
    return [channel for channel in map(app.link.client.get_channel, ids) if isinstance(channel, ParentChannel)]


async def _fetch_active_threads(channels: list[ParentChannel]) -> dict[int, discord.Thread]:
    guilds = {channel.guild for channel in channels}
    return {thread.id: thread for guild in guilds for thread in await guild.active_threads()}


async def survey_after_gap(app: "App", threads: Threads) -> list[str]:
    """Compare every thread, archived or not, with the store. Return the chats that may have unread messages."""
    channels = channels_in_use(app)
    listed = await _fetch_active_threads(channels)
    bindings = [binding for binding in app.store.bindings.all() if binding.thread_id]
    for channel in channels:
        if any(binding.channel_id == channel.id and binding.thread_id not in listed for binding in bindings):
            try:
                listed |= {thread.id: thread async for thread in channel.archived_threads(limit=None)}
            except (discord.Forbidden, discord.NotFound):
                continue  # each of its threads is asked about by itself
    unread = []
    for binding in bindings:
        thread = listed.get(binding.thread_id or 0)
        if thread is None:
            threads.mark_stale(binding.chat_id)
        else:
            threads.compare(binding, thread.archived, thread.locked, thread.name)
        if thread is None or not thread.archived or (thread.last_message_id or 0) > binding.read_up_to:
            unread.append(binding.chat_id)
    return unread


async def survey_active_threads(app: "App", threads: Threads, intake: Intake, keep_active: Collection[str]) -> None:
    """Compare the active threads with the store, and have those of `keep_active` reopened if Discord closed them."""
    bindings = [binding for binding in app.store.bindings.all() if binding.thread_id]
    guilds = {channel.guild for channel in channels_in_use(app)} if bindings else ()
    # The raw JSON: making objects of them would be most of what an idle daemon with many threads does.
    answers = [await app.link.client.http.get_active_threads(guild.id) for guild in guilds]
    active = {int(thread["id"]): thread for answer in answers for thread in answer["threads"]}
    for binding in bindings:
        if thread := active.get(binding.thread_id or 0):
            threads.compare(binding, False, thread["thread_metadata"].get("locked", False), thread["name"])
            intake.read_through(binding, int(thread.get("last_message_id") or 0))
            intake.wake(binding.chat_id)
            continue
        if binding.state.closed_by is None:
            threads.mark_stale(binding.chat_id)
        if binding.chat_id in keep_active and binding.state.closed_by in (None, "unknown", "discord"):
            threads.keep_active(binding.chat_id)


NO_COMMANDS = "Discord refused the slash commands: invite the bot again with the link from `cursor-bridge setup`."


class DiscordSide:
    """Everything that faces Discord: the threads' workers, the intake of replies, and the commands."""

    def __init__(self, app: "App") -> None:
        self._app = app
        self.claims = Claims(app)
        self._origins = Origins(app)
        self.announcer = Announcer(app)
        self._labels = Labels(app)
        self._summary = LateEndingSummary(app)
        self._threads = Threads(app, self._labels, self.announcer, self._summary)
        self._intake, self._offers = Intake(app), Offers(app)
        self._voice_notes = VoiceNotes(app)
        self._background_jobs = app.make_discord_workers("Talking to Discord", self._run_background_job)
        self._gap_count = 0  # goes up whenever events may have been missed
        self._surveyed_gap = 0  # the last gap after which the threads were compared with Discord's
        self._is_connected = False
        self._keep_active: Collection[str] = ()
        self._logged_holds: dict[int, str] = {}
        app.store.listeners.append(self._wake)
        app.problems.watch(self._find_problems)

    async def run(self) -> None:
        """Stay connected and serve Discord until cancelled, then stop every worker."""
        self._background_jobs.wake("users")
        await self._app.link.run(self._wire, self._stop_workers)

    async def _stop_workers(self) -> None:
        await asyncio.gather(*(workers.close() for workers in self._app.discord_workers))
        await self._voice_notes.close()

    def check_threads(self, keep_active: Collection[str]) -> None:
        """Queue the periodic check of threads and old files. The chats in `keep_active` keep their threads open."""
        self._keep_active = keep_active
        self._background_jobs.wake("check")

    def distrust_connection(self) -> None:
        """Reconnect at once. After sleep discord.py takes a minute to find its gateway dead, and our state is stale."""
        self._lose_connection()
        self._app.link.reconnect()

    def _lose_connection(self) -> None:
        self._is_connected = self._app.link.is_up = False
        self._app.link.detail = "The connection to Discord was lost. Reconnecting."
        self._app.store.inbox.mark_all_stale()

    def _find_problems(self) -> list[Problem]:
        failures = (failure for workers in self._app.discord_workers for failure in workers.failures.values())
        holds = map(Problem, self._find_holds().values() if self._app.link.is_up else ())
        return [*holds, *(Problem(f"A call to Discord keeps failing: {text}") for text in failures)]

    def _find_holds(self) -> dict[int, str]:
        """Return why nothing is posted, for each channel of the config or with an open thread where that is so."""
        link, bindings = self._app.link, self._app.store.bindings.all()
        with_threads = (binding.channel_id for binding in bindings if binding.thread_id and not binding.state.closed_by)
        channel_ids = {*self._app.settings.channel_ids, *with_threads}
        return {each: hold for each in channel_ids if (hold := link.find_hold(each)) and not link.is_counting(each)}

    async def _announce_holds(self) -> None:
        holds = self._find_holds()
        for channel_id, hold in holds.items():
            self.announcer.announce(HOLD_TOPIC, channel_id, hold)
            if hold != self._logged_holds.get(channel_id):
                log.warning("%s", hold)
        self._logged_holds = holds
        for channel_id in self._app.settings.channel_ids:
            if not self._app.link.find_hold(channel_id):
                await self.announcer.forget(HOLD_TOPIC, channel_id)

    def list_unread(self) -> set[str]:
        """Return the chats with messages that have arrived, and are not yet in the store."""
        return self._intake.pending()

    def _wake(self, chat_id: str) -> None:
        self._threads.workers.wake(chat_id)
        self._intake.wake(chat_id)
        self._labels.wake(chat_id)
        self._voice_notes.wake(chat_id)

    def _wire(self, client: discord.Client) -> None:
        """Give a new client the slash commands, and every `on_` method here as its event handler."""
        self._tree = Tree(client, self._app)
        for name in dir(self):
            if name.startswith("on_"):
                setattr(client, name, getattr(self, name))

    async def on_connect(self) -> None:
        """Begin a new gateway session, to which Discord replays nothing."""
        self._gap_count += 1
        self._is_connected, self._app.link.is_up = True, False
        self._app.link.cancel_reconnect()
        self._intake.expect_gaps()

    async def on_ready(self) -> None:
        """Bring the new session up."""
        self._background_jobs.wake("start")

    async def on_resumed(self) -> None:
        """Go on with the old session, whose missed events Discord has replayed."""
        self._is_connected = True
        self._app.link.cancel_reconnect()
        self._background_jobs.wake("start")

    async def on_disconnect(self) -> None:
        """Pause all work, and replace the client unless it resumes soon."""
        self._lose_connection()
        self._app.link.reconnect(after=self._app.timings.resume_wait)

    async def add_posted_reply(self, reply: Reply) -> None:
        """Take in a reply whose message the bot has posted for its author, as `/command` does."""
        await self._intake.add_posted(reply)

    async def on_message(self, message: discord.Message) -> None:
        """Pass a message on: in a chat's thread as a reply, and elsewhere for an offer of a new agent."""
        self.claims.note_message(message)
        if self._app.link.audience.note_author(message):
            self._background_jobs.wake("count")
        binding = self._app.store.bindings.of_thread(message.channel.id)
        if binding and is_from_user(self._app, message):
            self._intake.queue_change(binding, message)
            if binding.state.closed_by:
                self._threads.mark_stale(binding.chat_id)
        elif not (binding or message.edited_at):
            self._offers.note_message(message)

    async def on_raw_typing(self, event: discord.RawTypingEvent) -> None:
        """Record that an allowed user is typing in a chat's thread."""
        binding = self._app.store.bindings.of_thread(event.channel_id)
        if binding and self._app.is_allowed(event.user_id):
            self._app.store.inbox.arrivals.note_typing(binding.chat_id)

    async def on_raw_message_edit(self, event: discord.RawMessageUpdateEvent) -> None:
        """Pass an edited message on, like a new one."""
        if event.message.edited_at:  # and not just a link preview arriving
            self._origins.note_change(event.message_id)
            await self.on_message(event.message)

    async def on_raw_message_delete(self, event: discord.RawMessageDeleteEvent) -> None:
        """Pass a deletion on."""
        self._note_deleted(event.channel_id, [event.message_id])

    async def on_raw_bulk_message_delete(self, event: discord.RawBulkMessageDeleteEvent) -> None:
        """Pass several deletions on."""
        self._note_deleted(event.channel_id, event.message_ids)

    def _note_deleted(self, thread_id: int, message_ids: Collection[int]) -> None:
        for message_id in message_ids:
            self.claims.note_deleted(message_id)
            self._origins.note_change(message_id)
        if binding := self._app.store.bindings.of_thread(thread_id):
            for message_id in message_ids:
                self._intake.queue_change(binding, message_id)

    async def on_raw_thread_update(self, event: discord.RawThreadUpdateEvent) -> None:
        """Have a thread fetched again if its name or state differs from the store's."""
        if binding := self._app.store.bindings.of_thread(event.thread_id):
            flags = event.data["thread_metadata"]
            self._threads.compare(binding, flags["archived"], flags.get("locked", False), event.data["name"])

    async def on_raw_thread_delete(self, event: discord.RawThreadDeleteEvent) -> None:
        """Note a deleted thread, and have its worker confirm that it is gone."""
        self.claims.note_deleted(event.thread_id)
        self._origins.note_change(event.thread_id)
        if binding := self._app.store.bindings.of_thread(event.thread_id):
            self._threads.mark_stale(binding.chat_id)

    async def on_guild_channel_update(self, _: object, channel: discord.abc.GuildChannel) -> None:
        """Review the bot's access when a channel in use changes."""
        if channel in channels_in_use(self._app):
            await self._review_access()

    async def _review_access(self, *_: object) -> None:
        """Retry and reread everything, since a permission may have changed. A bot gets no events while it lacks one."""
        self._threads.unpark()
        if self._surveyed_gap:
            self.start_over()

    def start_over(self) -> None:
        """Read everything again, and wake every worker, as after a gap."""
        self._gap_count += 1
        self._intake.expect_gaps()
        self._app.store.inbox.mark_all_stale()
        self._background_jobs.wake("start")

    on_guild_role_update = on_guild_role_delete = on_member_update = _review_access  # we get no other member's events
    on_guild_join = on_guild_remove = on_guild_available = _review_access

    async def on_interaction(self, interaction: discord.Interaction) -> None:
        """Dispatch a button, menu or form. Slash commands go to the command tree instead."""
        if interaction.type in (discord.InteractionType.component, discord.InteractionType.modal_submit):
            await dispatch_component(self._app, interaction)

    async def _run_background_job(self, name: str) -> float | None:
        """Run the background task of that name. "check" is the periodic one."""
        app = self._app
        try:
            if name == "start":
                return await self._start()
            if name == "commands":
                return await self._publish_commands()
            if name == "users":
                await forget_removed_users(app)
            elif name == "holds":
                await self._announce_holds()
            elif name == "count":
                await self._count_again()
            elif app.link.is_up:
                self._background_jobs.wake("count")
                await survey_active_threads(app, self._threads, self._intake, self._keep_active)
                needed = {reply.id for reply in app.store.inbox.open()}
                await asyncio.to_thread(remove_old_files, app.attachments, needed)
                await remove_sent_copies(app)
        except discord.HTTPException as error:
            app.link.check_token(error)
            raise
        return None

    async def _count_again(self) -> None:
        if self._app.link.is_up:
            if await self._count_members():
                self.start_over()
            self._background_jobs.wake("holds")

    async def _count_members(self) -> bool:
        """Learn whether strangers can read any channel in use. Return whether the answer has changed."""
        app = self._app
        channels = [] if app.settings.discord.allow_public_channel else channels_in_use(app)
        return await app.link.audience.count(app.link.client, channels)

    async def _start(self) -> float | None:
        """Bring the session up: catch up on any gap, mark the link as up, and wake the workers."""
        app, gap_count = self._app, self._gap_count
        store, link = app.store, app.link
        if not self._is_connected:
            return None
        unread = []
        if self._surveyed_gap != gap_count:
            if not await self._have_channels_arrived():
                return app.timings.retry_first
            access_problem = next(filter(None, map(link.find_access_problem, app.settings.channel_ids)), None)
            if access_problem and not self._surveyed_gap:
                link.give_up(SetupError(access_problem))
                return None
            await self.claims.check_holders()
            await self._count_members()
            await record_added_users(app)
            if not store.facts.get(HAS_ADOPTED):
                for channel_id in app.settings.channel_ids:
                    if not self.claims.is_inherited(channel_id):
                        await adopt_threads(app, link.channel(channel_id))
                await store.facts.set(HAS_ADOPTED, "yes")
            unread = await survey_after_gap(app, self._threads)
            await self._offers.catch_up()
            self._origins.catch_up()
            self._intake.check_settled()
            if not self._is_connected or gap_count != self._gap_count:
                return None
            self._surveyed_gap = gap_count
            self._background_jobs.wake("commands")
        if not link.is_up:
            log.info("Connected to Discord as %s.", link.client.user)
        link.is_up, link.has_been_up, link.detail = True, True, ""
        self._summary.wake()
        backlog = await store.outbox.count_pending()
        busy = {*unread, *backlog, *self._intake.pending(), *(reply.chat_id for reply in store.inbox.alive())}
        for binding in store.bindings.all():
            if binding.chat_id in busy or binding.state.closed_by is None:
                self._wake(binding.chat_id)
            else:
                self._threads.workers.wake(binding.chat_id)
        self._background_jobs.wake("holds")
        return None

    async def _have_channels_arrived(self) -> bool:
        """Return False while one of the config's channels exists, but the gateway has yet to send its server."""
        link = self._app.link
        for channel_id in self._app.settings.channel_ids:
            if link.client.get_channel(channel_id) is None:
                try:
                    if isinstance(await link.client.fetch_channel(channel_id), discord.abc.GuildChannel):
                        return False
                except (discord.NotFound, discord.Forbidden):
                    continue  # it never will, and `find_access_problem` says so
        return True

    async def _publish_commands(self) -> float | None:
        app = self._app
        if not app.link.is_up:
            return app.timings.retry_first
        channels = [each for each in channels_in_use(app) if each.id not in app.link.taken_channels]
        try:
            for guild in {channel.guild for channel in channels}:
                await self._tree.publish(guild)
        except (discord.Forbidden, discord.NotFound):
            app.problems.set("commands", Problem(NO_COMMANDS))
            return app.timings.slow_retry  # no event tells a bot that it was invited again
        app.problems.clear("commands")
        return None


async def remove_sent_copies(app: "App") -> None:
    """Delete the spooled copies of files that no post in the outbox needs any more."""
    if spool.has_copies():
        await asyncio.to_thread(spool.remove_copies, await app.store.outbox.list_uploads())
