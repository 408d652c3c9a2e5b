"""Buttons. A button's id says all that a press needs, so it works after a restart, and a stale one does nothing."""

import time
from collections.abc import Iterable, Mapping

import discord
from discord import ButtonStyle

from bridge.discord.access import admit
from bridge.discord.context import Context
from bridge.sync import inbox
from bridge.sync.inbox import Reply
from bridge.sync.posts import Action, Button
from bridge.sync.reply_notes import note_for

TOO_LATE = "That has been settled already, so nothing was done."

LOOKS: dict[Action, tuple[str, ButtonStyle]] = {
    "stop": ("Stop", ButtonStyle.secondary),
    "approve": ("Approve", ButtonStyle.success),
    "reject": ("Reject", ButtonStyle.danger),
    "send_now": ("Send now", ButtonStyle.secondary),
    "send_anyway": ("Send anyway", ButtonStyle.primary),
    "discard": ("Discard", ButtonStyle.secondary),
    "retry": ("Retry", ButtonStyle.primary),
    "skip": ("Skip", ButtonStyle.secondary),
}


def view_of(buttons: Iterable[Button]) -> discord.ui.View:
    view = discord.ui.View(timeout=None)
    for button in buttons:
        label, style = LOOKS[button.action]
        view.add_item(discord.ui.Button(label=label, style=style, custom_id=f"{button.action}:{button.subject}"))
    view.stop()  # or discord.py would keep every view for ever; `pressed` does the dispatching
    return view


async def pressed(context: Context, interaction: discord.Interaction) -> None:
    data: Mapping[str, object] = interaction.data or {}
    name, _, subject = str(data.get("custom_id")).partition(":")
    action = next((action for action in LOOKS if action == name), None)
    if action is None or not await admit(context, interaction):
        return
    await interaction.response.defer()
    if not await _decide_reply(context, Button(action, subject)):
        await interaction.followup.send(TOO_LATE, ephemeral=True)


async def _decide_reply(context: Context, button: Button) -> bool:
    def decided(reply: Reply) -> Reply:
        note, now = note_for(reply), time.time()
        if note is None or button not in note.posts[0].buttons:
            return reply
        if button.action in ("send_now", "send_anyway"):
            return inbox.confirmed(reply, now, is_urgent=button.action == "send_now")
        return inbox.retried(reply, now) if button.action == "retry" else inbox.withdrawn(reply, now)

    reply_id = button.subject.partition(".")[0]
    return reply_id.isdecimal() and await context.store.inbox.change(int(reply_id), decided) is not None
