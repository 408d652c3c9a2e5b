"""Offers to start an agent with a message written in the channel, and notices when that message is taken back."""

import contextlib
import logging
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import discord

from bridge.base.head import ChatHead
from bridge.daemon.discord import api
from bridge.daemon.discord.access import find_channel_id, is_from_user, was_allowed
from bridge.daemon.discord.api import MESSAGES_PER_PAGE
from bridge.daemon.discord.commands.agents import (
    describe_start,
    filter_by_channel,
    find_project_by_key,
    list_projects,
    make_chat_name,
    make_order,
    start_agent,
)
from bridge.daemon.discord.commands.answering import NO_MENTIONS, answer, defer, make_view, read_menu_choice
from bridge.daemon.discord.commands.naming import opaque_key, project_choices
from bridge.daemon.discord.compose import (
    MENTION_BESIDE_OFFER,
    MENTION_ELSEWHERE,
    Undeliverable,
    compose,
    is_mentioned,
    only_calls_bot,
    strip_mention,
)
from bridge.daemon.mirror.binding import thread_title
from bridge.daemon.mirror.markdown import escape
from bridge.daemon.mirror.posts import shown
from bridge.daemon.protocols import Order
from bridge.daemon.replies.notes import hash_title
from bridge.daemon.store.take_backs import Origin
from bridge.daemon.wording import digest, project_name
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App


log = logging.getLogger(__name__)


class Origins:
    """Watches the messages that chats were started with."""

    def __init__(self, app: "App") -> None:
        self._app = app
        self._workers = app.make_discord_workers("Reading the message that began a chat", self._step)
        self._checkers = app.make_discord_workers(
            "Looking for changes to messages that began chats", self._check_channel
        )

    def note_change(self, message_id: int) -> None:
        """Have an edited or deleted message checked, if it began a chat or is beginning one."""
        take_backs = self._app.store.take_backs
        if message_id in take_backs.launching:
            take_backs.launching[message_id] = True
        if self._find(message_id):
            self._workers.wake(str(message_id))

    def catch_up(self) -> None:
        """Look for what was edited or deleted during a gap."""
        for origin in self._app.store.take_backs.list_origins():
            self._checkers.wake(str(origin.channel_id))

    async def _check_channel(self, key: str) -> float | None:
        app, channel_id = self._app, int(key)
        if not app.link.is_up:
            return app.timings.retry_first
        origins = [each for each in app.store.take_backs.list_origins() if each.channel_id == channel_id]
        edit_times = {origin.message_id: origin.edited_at for origin in origins}
        try:
            changed = await find_changed(app.link.place(channel_id), edit_times)
        except discord.Forbidden:
            return None  # getting access back is a gap too
        except discord.NotFound:
            changed = set(edit_times)
        for message_id in changed:
            self._workers.wake(str(message_id))
        return None

    def _find(self, message_id: int) -> Origin | None:
        origins = self._app.store.take_backs.list_origins()
        return next((origin for origin in origins if origin.message_id == message_id), None)

    async def _step(self, key: str) -> float | None:
        if not self._app.link.is_up:
            return self._app.timings.retry_first
        if origin := self._find(int(key)):
            with contextlib.suppress(discord.Forbidden):  # getting access back is a gap, after which it is read again
                await check_origin(self._app, origin)
        return None


def read_edit_time(message: discord.Message) -> float:
    """Return when a message was last edited, or 0 if it never was."""
    return message.edited_at.timestamp() if message.edited_at else 0


async def find_changed(place: discord.PartialMessageable, edit_times: Mapping[int, float]) -> set[int]:
    """Return the messages that were edited after the times given, or are missing from a channel's history.

    Each request starts at the next message that is asked about, so long stretches between them cost nothing.
    Fetch a message before taking it for deleted: a bot that may not read the history is given an empty one.
    """
    changed = set(edit_times)
    read_up_to = 0
    for message_id in sorted(edit_times):
        if message_id <= read_up_to:
            continue
        history = place.history(limit=MESSAGES_PER_PAGE, after=discord.Object(message_id - 1))
        page = [message async for message in history]
        for message in page:
            if message.id in edit_times and read_edit_time(message) <= edit_times[message.id]:
                changed.discard(message.id)
        if len(page) < MESSAGES_PER_PAGE:
            break
        read_up_to = page[-1].id
    return changed


async def check_origin(app: "App", origin: Origin) -> None:
    """Read the message that began a chat, and take its words back if it has changed."""
    try:
        message = await app.link.place(origin.channel_id).fetch_message(origin.message_id)
    except discord.NotFound:
        await app.store.take_backs.take_back_origin(origin, thread_title(ChatHead(origin.chat_id)), None)
        return
    if read_edit_time(message) > origin.edited_at:
        title = thread_title(ChatHead(origin.chat_id), strip_mention(message, app.link.bot_id))
        await app.store.take_backs.take_back_origin(origin, title, read_edit_time(message))


MAX_MISSED_MESSAGES = 20  # of a channel's last messages, which are looked through after a gap

OFFER = "No agent reads this channel. Start one with this message{place}?"
NO_PROJECTS = "No agent reads this channel, and no project is known to start one in. Add one to `[[projects]]`."
DELETED = "That message has been deleted, so no agent was started."
NOT_ALLOWED = "That message's author has not been an allowed user ever since they wrote it, so no agent was started."
STARTED = "🚀 Started an agent."


class Offers:
    """Answers each message in a channel with one offer, in order."""

    def __init__(self, app: "App") -> None:
        self._app = app
        self._waiting: deque[discord.Message] = deque()
        self._workers = app.make_discord_workers("Offering a new agent", self._step)

    def note_message(self, message: discord.Message) -> None:
        """Queue an offer for a message, if an allowed user wrote it in one of our channels.

        In a forum, it must be the first of a post of the user's own, or else mention the bot.
        """
        place = message.channel
        is_for_us = place.id == message.id or is_mentioned(message, self._app.link.bot_id)
        channel_id = place.parent_id if isinstance(place, discord.Thread) and is_for_us else place.id
        if channel_id in self._app.settings.channel_ids and is_from_user(self._app, message):
            if message not in self._waiting:
                self._waiting.append(message)
            self._workers.wake("offers")

    async def catch_up(self) -> None:
        """Queue offers for what was written while the bridge was off."""
        app = self._app
        self._workers.wake("offers")
        for channel in map(app.link.client.get_channel, app.settings.channel_ids):
            if channel and channel.id in app.link.taken_channels:  # the other machine answers there meanwhile
                await app.store.facts.set(f"offered:{channel.id}", "")
            elif isinstance(channel, discord.TextChannel):
                seen, newest = app.store.facts.get(f"offered:{channel.id}"), channel.last_message_id or 0
                if seen and newest > int(seen):
                    with contextlib.suppress(discord.Forbidden):
                        missed = [
                            each async for each in channel.history(limit=MAX_MISSED_MESSAGES) if each.id > int(seen)
                        ]
                        for message in reversed(missed):
                            self.note_message(message)
                elif not seen:
                    await app.store.facts.set(f"offered:{channel.id}", str(newest))

    async def _step(self, _: str) -> float | None:
        app = self._app
        if not self._waiting:
            return None
        if not app.link.is_up:
            return app.timings.retry_first
        self._waiting = deque(each for each in self._waiting if find_channel_id(each) in app.link.own_channels)
        # An offer names projects, so one for a channel that strangers can read waits.
        answerable = [each for each in self._waiting if not app.link.find_hold(find_channel_id(each))]
        if not answerable:
            return None
        message = min(answerable, key=lambda each: each.id)  # those from a gap can be queued behind later ones
        is_post = isinstance(message.channel, discord.Thread)
        fact = f"offered:{message.channel.id}"
        is_new = is_post or message.id > int(app.store.facts.get(fact) or 0)
        needs_offer = is_new and was_allowed(app, message.author.id, message.id)
        if needs_offer:
            try:
                await self._offer(message)
            except discord.HTTPException as error:
                if api.is_transient(error):
                    raise
                log.warning("A message in the channel cannot be answered: %s", error)
        self._waiting.remove(message)  # first, so that a full disk does not repeat the offer
        if needs_offer and not is_post:
            await app.store.facts.set(fact, str(message.id))
        return 0

    async def _offer(self, message: discord.Message) -> None:
        """Reply to a message with a button for the channel's only project, or a menu of its projects."""
        app, channel_id = self._app, find_channel_id(message)
        if only_calls_bot(message, app.link.bot_id):
            await self._reply(message, MENTION_ELSEWHERE, [])
            return
        known, _ = await list_projects(app)
        projects = await filter_by_channel(app, known, channel_id)
        item: discord.ui.Item[Any]
        if len(projects) == 1:
            text = OFFER.format(place=f" in **{escape(shown(project_name(projects[0]), 60))}**")
            custom_id = f"start:{message.id}:{opaque_key(projects[0])}"
            item = discord.ui.Button(label="Start an agent", style=discord.ButtonStyle.primary, custom_id=custom_id)
        else:
            text = OFFER.format(place="") if projects else NO_PROJECTS
            options = [
                discord.SelectOption(label=each.name, value=each.value) for each in project_choices(projects, "")
            ]
            item = discord.ui.Select(
                custom_id=f"start:{message.id}:", placeholder="Start an agent in…", options=options
            )
        if is_mentioned(message, app.link.bot_id):
            text += f"\n{MENTION_BESIDE_OFFER}"
        await self._reply(message, text, [item] if projects else [])

    async def _reply(self, message: discord.Message, text: str, items: list[discord.ui.Item[Any]]) -> None:
        await self._app.link.place(message.channel.id).send(
            text,
            view=make_view(items),
            reference=message.to_reference(fail_if_not_exists=False),
            nonce=digest("offer", message.id),
            allowed_mentions=NO_MENTIONS,
            silent=True,
        )


async def on_offer_accepted(app: "App", interaction: discord.Interaction, subject: str) -> None:
    """Start an agent with the message that an offer was made for, and replace the offer with the result."""
    await defer(interaction)
    message_id, _, key = subject.partition(":")
    order = make_order(app, await find_project_by_key(app, key or read_menu_choice(interaction)))
    chat_id = await _start_from_message(app, interaction.channel_id or 0, int(message_id), order)
    started = await describe_start(app, order, chat_id)
    await answer(interaction, started)
    if offer := interaction.message:
        text = STARTED if app.link.find_hold(find_channel_id(offer)) else started
        await offer.edit(content=text, view=None, allowed_mentions=NO_MENTIONS)


async def _start_from_message(app: "App", channel_id: int, message_id: int, order: Order) -> str:
    """Start a chat with a message as it is now, and record that, in case its words are taken back."""
    take_backs = app.store.take_backs
    with take_backs.watch_launch(message_id):
        try:
            message = await app.link.place(channel_id).fetch_message(message_id)
        except discord.NotFound:
            raise BridgeError(DELETED) from None
        prompt = await _read_prompt(app, message, order)
        order = replace(order, user_id=message.author.id)
        chat_id = await start_agent(app, order, prompt, str(message_id))
        origin = Origin(message_id, channel_id, chat_id, hash_title(make_chat_name(prompt)), read_edit_time(message))
        await take_backs.add_origin(origin)
        if take_backs.launching.get(message_id):
            await check_origin(app, origin)
    return chat_id


async def _read_prompt(app: "App", message: discord.Message, order: Order) -> str:
    if not was_allowed(app, message.author.id, message.id):
        raise BridgeError(NOT_ALLOWED)
    try:
        return await compose(app, message, app.hosts.find_uploader(order.draft.workspace))
    except Undeliverable as why:
        raise BridgeError(f"No agent was started with that message. {why}") from None
