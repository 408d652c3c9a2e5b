"""A message in the channel itself reaches no agent, so it gets an offer to start one with it."""

import contextlib
import logging
from collections import deque
from collections.abc import Mapping
from typing import Any

import discord

from bridge.discord import mentions
from bridge.discord.access import is_from_user
from bridge.discord.commands import naming, new
from bridge.discord.commands.answering import NOBODY, answer, defer, view_with
from bridge.discord.compose import Undeliverable, compose
from bridge.discord.context import Context
from bridge.errors import BridgeError
from bridge.live import Order
from bridge.sync.markdown import escape
from bridge.sync.posts import shown
from bridge.sync.wording import digest, project_name

log = logging.getLogger(__name__)

MOST_MISSED = 20  # of a channel's last messages, which are looked through after a gap

OFFER = "No agent reads this channel. Start one with this message{place}?"
NO_PROJECTS = "No agent reads this channel, and no project is known to start one in. Add one to `[[projects]]`."
DELETED = "That message has been deleted, so no agent was started."


class Offers:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._waiting: deque[discord.Message] = deque()
        self._workers = context.workers("Offering a new agent", self._step)

    def hear(self, message: discord.Message) -> None:
        """In a forum, such a message is the first of a post of the user's own. A later one must mention the bot."""
        place = message.channel
        is_for_us = place.id == message.id or mentions.is_mentioned(message, self._context.link.bot_id)
        channel_id = place.parent_id if isinstance(place, discord.Thread) and is_for_us else place.id
        if channel_id in self._context.settings.channel_ids and is_from_user(self._context, message):
            self._waiting.append(message)
            self._workers.wake("offers")

    async def catch_up(self) -> None:
        """Hear what was written while the bridge was off."""
        context = self._context
        for channel in map(context.link.client.get_channel, context.settings.channel_ids):
            if isinstance(channel, discord.TextChannel):
                seen, newest = context.store.facts.get(f"offered:{channel.id}"), channel.last_message_id or 0
                if seen and newest > int(seen):
                    with contextlib.suppress(discord.Forbidden):
                        missed = [each async for each in channel.history(limit=MOST_MISSED) if each.id > int(seen)]
                        for message in reversed(missed):
                            self.hear(message)
                elif not seen:
                    await context.store.facts.set(f"offered:{channel.id}", str(newest))

    async def _step(self, _: str) -> float | None:
        context = self._context
        if not self._waiting:
            return None
        if not context.link.is_up:
            return context.timings.retry_first
        message = self._waiting[0]
        is_post = isinstance(message.channel, discord.Thread)
        fact = f"offered:{message.channel.id}"
        if is_post or message.id > int(context.store.facts.get(fact) or 0):
            try:
                await self._offer(message)
            except (discord.Forbidden, discord.NotFound) as error:
                log.warning("A message in the channel cannot be answered: %s", error)
            if not is_post:
                await context.store.facts.set(fact, str(message.id))
        self._waiting.popleft()
        return 0

    async def _offer(self, message: discord.Message) -> None:
        context, channel_id = self._context, getattr(message.channel, "parent_id", message.channel.id)
        if mentions.only_calls_bot(message, context.link.bot_id):
            await self._reply(message, mentions.ELSEWHERE, [])
            return
        known, _ = await new.list_projects(context)
        projects = [place for place in known if context.settings.channel_for(place) == channel_id]
        item: discord.ui.Item[Any]
        if len(projects) == 1:
            text = OFFER.format(place=f" in **{escape(shown(project_name(projects[0]), 60))}**")
            custom_id = f"start:{message.id}:{naming.key(projects[0])}"
            item = discord.ui.Button(label="Start an agent", style=discord.ButtonStyle.primary, custom_id=custom_id)
        else:
            text = OFFER.format(place="") if projects else NO_PROJECTS
            options = [
                discord.SelectOption(label=each.name, value=each.value) for each in naming.project_choices(projects, "")
            ]
            item = discord.ui.Select(
                custom_id=f"start:{message.id}:", placeholder="Start an agent in…", options=options
            )
        if mentions.is_mentioned(message, context.link.bot_id):
            text += f"\n{mentions.BESIDE_OFFER}"
        await self._reply(message, text, [item] if projects else [])

    async def _reply(self, message: discord.Message, text: str, items: list[discord.ui.Item[Any]]) -> None:
        await self._context.link.place(message.channel.id).send(
            text,
            view=view_with(items),
            reference=message.to_reference(fail_if_not_exists=False),
            nonce=digest("offer", message.id),
            allowed_mentions=NOBODY,
            silent=True,
        )


async def taken(context: Context, interaction: discord.Interaction, subject: str) -> None:
    await defer(interaction)
    data: Mapping[str, Any] = interaction.data or {}
    message_id, _, key = subject.partition(":")
    order = new.make_order(context, await new.find_project(context, key or data["values"][0]))
    prompt = await _read_prompt(context, interaction.channel_id or 0, int(message_id), order)
    started = await new.start(context, order, prompt, message_id)
    await answer(interaction, started)
    if interaction.message:
        await interaction.message.edit(content=started, view=None, allowed_mentions=NOBODY)


async def _read_prompt(context: Context, channel_id: int, message_id: int, order: Order) -> str:
    """The message as it is now, since it may have been edited."""
    try:
        message = await context.link.place(channel_id).fetch_message(message_id)
        courier = context.hosts.find_courier(order.draft.workspace)
        return await compose(message, context.attachments, courier, context.link.bot_id)
    except discord.NotFound:
        raise BridgeError(DELETED) from None
    except Undeliverable as why:
        raise BridgeError(f"No agent was started with that message. {why}") from None
