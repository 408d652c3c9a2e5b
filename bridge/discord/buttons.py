"""Buttons, menus and modals. Each one's id says all it needs, so it survives a restart; a stale one does nothing."""

from collections.abc import Iterable, Mapping

import discord
from discord import ButtonStyle

from bridge.discord.access import admit
from bridge.discord.commands import chats, new, open
from bridge.discord.commands.answering import answer, answer_failure, defer, view_with
from bridge.discord.context import Context
from bridge.sync import inbox
from bridge.sync.inbox import Reply
from bridge.sync.posts import Action, Button
from bridge.sync.reply_notes import note_for

TOO_LATE = "That has been settled already, so nothing was done."
NO_CHAT = "This thread no longer belongs to a chat, so nothing was done."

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
_OF_COMMANDS = {"chats": chats.turn_page, "open": open.chosen, "new": new.submitted}


def view_of(buttons: Iterable[Button]) -> discord.ui.View:
    return view_with(
        discord.ui.Button(label=LOOKS[b.action][0], style=LOOKS[b.action][1], custom_id=f"{b.action}:{b.subject}")
        for b in buttons
    )


async def pressed(context: Context, interaction: discord.Interaction) -> None:
    data: Mapping[str, object] = interaction.data or {}
    name, _, subject = str(data.get("custom_id")).partition(":")
    action = next((action for action in LOOKS if action == name), None)
    if (action is None and name not in _OF_COMMANDS) or not await admit(context, interaction):
        return
    try:
        if action is None:
            await _OF_COMMANDS[name](context, interaction, subject)
        elif action in ("stop", "approve", "reject"):
            await _decide_turn(context, interaction, Button(action, subject))
        else:
            await interaction.response.defer()
            if not await _decide_reply(context, Button(action, subject)):
                await answer(interaction, TOO_LATE)
    except Exception as error:
        await answer_failure(interaction, error)


async def _decide_turn(context: Context, interaction: discord.Interaction, button: Button) -> None:
    await defer(interaction)
    binding, turns = context.store.bindings.of_thread(interaction.channel_id), context.agents.turns
    if binding is None:
        await answer(interaction, NO_CHAT)
    elif button.action == "stop":
        await answer(interaction, await turns.stop(binding.chat_id, button.subject))
    else:
        await answer(interaction, await turns.decide(binding.chat_id, button.subject, button.action == "approve"))


async def _decide_reply(context: Context, button: Button) -> bool:
    def decided(reply: Reply) -> Reply:
        note, now = note_for(reply), context.clock.now()
        if note is None or button not in note.posts[0].buttons:
            return reply
        if button.action in ("send_now", "send_anyway"):
            return inbox.confirmed(reply, now, is_urgent=button.action == "send_now")
        return inbox.retried(reply, now) if button.action == "retry" else inbox.withdrawn(reply, now)

    reply_id = button.subject.partition(".")[0]
    return reply_id.isdecimal() and await context.store.inbox.change(int(reply_id), decided) is not None
