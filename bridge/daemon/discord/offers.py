"""Offers to start an agent with a message that was written in the channel itself, where no agent reads it."""

import contextlib
import logging
from collections import deque
from typing import Any

import discord

from bridge.base.live import Order
from bridge.daemon.discord import codes
from bridge.daemon.discord.access import find_channel_id, is_from_user, was_allowed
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
from bridge.daemon.discord.compose import Undeliverable, compose
from bridge.daemon.discord.context import Context
from bridge.daemon.discord.mentions import MENTION_BESIDE_OFFER, MENTION_ELSEWHERE, is_mentioned, only_calls_bot
from bridge.daemon.discord.origins import check_origin, read_edit_time
from bridge.daemon.mirror.markdown import escape
from bridge.daemon.mirror.posts import shown
from bridge.daemon.replies.take_backs import hash_title
from bridge.daemon.store.take_backs import Origin
from bridge.daemon.wording import digest, project_name
from bridge.errors import BridgeError

log = logging.getLogger(__name__)

MAX_MISSED_MESSAGES = 20  # of a channel's last messages, which are looked through after a gap

OFFER = "No agent reads this channel. Start one with this message{place}?"
NO_PROJECTS = "No agent reads this channel, and no project is known to start one in. Add one to `[[projects]]`."
DELETED = "That message has been deleted, so no agent was started."
NOT_ALLOWED = "That message's author has not been an allowed user ever since they wrote it, so no agent was started."
STARTED = "🚀 Started an agent."


class Offers:
    """Answers each message in a channel with one offer, in order."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._waiting: deque[discord.Message] = deque()
        self._workers = context.workers("Offering a new agent", self._step)

    def note_message(self, message: discord.Message) -> None:
        """Queue an offer for a message, if an allowed user wrote it in one of our channels.

        In a forum, it must be the first of a post of the user's own, or else mention the bot.
        """
        place = message.channel
        is_for_us = place.id == message.id or is_mentioned(message, self._context.link.bot_id)
        channel_id = place.parent_id if isinstance(place, discord.Thread) and is_for_us else place.id
        if channel_id in self._context.settings.channel_ids and is_from_user(self._context, message):
            if message not in self._waiting:
                self._waiting.append(message)
            self._workers.wake("offers")

    async def catch_up(self) -> None:
        """Queue offers for what was written while the bridge was off."""
        context = self._context
        self._workers.wake("offers")
        for channel in map(context.link.client.get_channel, context.settings.channel_ids):
            if channel and channel.id in context.link.taken_channels:  # the other machine answers there meanwhile
                await context.store.facts.set(f"offered:{channel.id}", "")
            elif isinstance(channel, discord.TextChannel):
                seen, newest = context.store.facts.get(f"offered:{channel.id}"), channel.last_message_id or 0
                if seen and newest > int(seen):
                    with contextlib.suppress(discord.Forbidden):
                        missed = [
                            each async for each in channel.history(limit=MAX_MISSED_MESSAGES) if each.id > int(seen)
                        ]
                        for message in reversed(missed):
                            self.note_message(message)
                elif not seen:
                    await context.store.facts.set(f"offered:{channel.id}", str(newest))

    async def _step(self, _: str) -> float | None:
        context = self._context
        if not self._waiting:
            return None
        if not context.link.is_up:
            return context.timings.retry_first
        self._waiting = deque(each for each in self._waiting if find_channel_id(each) in context.link.own_channels)
        # An offer names projects, so one for a channel that strangers can read waits.
        message = next((each for each in self._waiting if not context.link.find_hold(find_channel_id(each))), None)
        if message is None:
            return None
        is_post = isinstance(message.channel, discord.Thread)
        fact = f"offered:{message.channel.id}"
        is_new = is_post or message.id > int(context.store.facts.get(fact) or 0)
        if is_new and was_allowed(context, message.author.id, message.id):
            try:
                await self._offer(message)
            except discord.HTTPException as error:
                if codes.is_transient(error):
                    raise
                log.warning("A message in the channel cannot be answered: %s", error)
            if not is_post:
                await context.store.facts.set(fact, str(message.id))
        self._waiting.remove(message)
        return 0

    async def _offer(self, message: discord.Message) -> None:
        """Reply to a message with a button for the channel's only project, or a menu of its projects."""
        context, channel_id = self._context, find_channel_id(message)
        if only_calls_bot(message, context.link.bot_id):
            await self._reply(message, MENTION_ELSEWHERE, [])
            return
        known, _ = await list_projects(context)
        projects = await filter_by_channel(context, known, channel_id)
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
        if is_mentioned(message, context.link.bot_id):
            text += f"\n{MENTION_BESIDE_OFFER}"
        await self._reply(message, text, [item] if projects else [])

    async def _reply(self, message: discord.Message, text: str, items: list[discord.ui.Item[Any]]) -> None:
        await self._context.link.place(message.channel.id).send(
            text,
            view=make_view(items),
            reference=message.to_reference(fail_if_not_exists=False),
            nonce=digest("offer", message.id),
            allowed_mentions=NO_MENTIONS,
            silent=True,
        )


async def on_offer_accepted(context: Context, interaction: discord.Interaction, subject: str) -> None:
    """Start an agent with the message that an offer was made for, and replace the offer with the result."""
    await defer(interaction)
    message_id, _, key = subject.partition(":")
    order = make_order(context, await find_project_by_key(context, key or read_menu_choice(interaction)))
    chat_id = await _start_from_message(context, interaction.channel_id or 0, int(message_id), order)
    started = await describe_start(context, order, chat_id)
    await answer(interaction, started)
    if offer := interaction.message:
        text = STARTED if context.link.find_hold(find_channel_id(offer)) else started
        await offer.edit(content=text, view=None, allowed_mentions=NO_MENTIONS)


async def _start_from_message(context: Context, channel_id: int, message_id: int, order: Order) -> str:
    """Start a chat with a message as it is now, and record that, in case its words are taken back."""
    take_backs = context.store.take_backs
    with take_backs.watch_launch(message_id):
        try:
            message = await context.link.place(channel_id).fetch_message(message_id)
        except discord.NotFound:
            raise BridgeError(DELETED) from None
        prompt = await _read_prompt(context, message, order)
        chat_id = await start_agent(context, order, prompt, str(message_id))
        origin = Origin(message_id, channel_id, chat_id, hash_title(make_chat_name(prompt)), read_edit_time(message))
        await take_backs.add_origin(origin)
        if take_backs.launching.get(message_id):
            await check_origin(context, origin)
    return chat_id


async def _read_prompt(context: Context, message: discord.Message, order: Order) -> str:
    if not was_allowed(context, message.author.id, message.id):
        raise BridgeError(NOT_ALLOWED)
    try:
        return await compose(context, message, context.hosts.find_uploader(order.draft.workspace))
    except Undeliverable as why:
        raise BridgeError(f"No agent was started with that message. {why}") from None
