"""Buttons, menus and modals. Each one's id says all it needs, so it survives a restart; a stale one does nothing."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import get_args

import discord
from discord import ButtonStyle

from bridge.discord import offers, question_forms, voice
from bridge.discord.access import admit
from bridge.discord.commands import carry_on, chats, new, open, stop, working_tree
from bridge.discord.commands.answering import answer, answer_failure, defer, view_with
from bridge.discord.context import Context
from bridge.errors import BridgeError
from bridge.sync import inbox
from bridge.sync.inbox import Reply
from bridge.sync.posts import Action, Button, TurnAction, VoiceAction
from bridge.sync.reply_notes import note_for

TOO_LATE = "That has been settled already, so nothing was done."
NO_CHAT = "This thread no longer belongs to a chat, so nothing was done."

LOOKS: dict[Action, tuple[str, ButtonStyle]] = {
    "stop": ("Stop", ButtonStyle.secondary),
    "approve": ("Approve", ButtonStyle.success),
    "always": ("Always allow", ButtonStyle.secondary),
    "build": ("Build", ButtonStyle.success),
    "pick": ("Choose", ButtonStyle.primary),
    "decline": ("Decline", ButtonStyle.danger),
    "redirect": ("Reject it and send this", ButtonStyle.primary),
    "form": ("Answer", ButtonStyle.primary),
    "continue": ("Continue", ButtonStyle.primary),
    "reject": ("Reject", ButtonStyle.danger),
    "send_now": ("Send now", ButtonStyle.secondary),
    "send_anyway": ("Send anyway", ButtonStyle.primary),
    "discard": ("Discard", ButtonStyle.secondary),
    "retry": ("Retry", ButtonStyle.primary),
    "skip": ("Skip", ButtonStyle.secondary),
    "send_words": ("Send", ButtonStyle.primary),
    "edit_words": ("Edit", ButtonStyle.secondary),
    "drop_words": ("Discard", ButtonStyle.secondary),
}

Handler = Callable[[Context, discord.Interaction, str], Awaitable[None]]


def view_of(buttons: Iterable[Button]) -> discord.ui.View:
    return view_with(
        discord.ui.Button(
            label=b.label or LOOKS[b.action][0], style=LOOKS[b.action][1], custom_id=f"{b.action}:{b.subject}"
        )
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
        elif action in get_args(VoiceAction):
            await voice.pressed(context, interaction, Button(action, subject))
        elif action in get_args(TurnAction):
            await _decide_turn(context, interaction, Button(action, subject))
        else:
            await interaction.response.defer()
            if not await _decide_reply(context, Button(action, subject)):
                await answer(interaction, TOO_LATE)
    except Exception as error:
        await answer_failure(interaction, error)


def _find_chat_id(context: Context, interaction: discord.Interaction) -> str:
    if binding := context.store.bindings.of_thread(interaction.channel_id):
        return binding.chat_id
    raise BridgeError(NO_CHAT)


async def _decide_turn(context: Context, interaction: discord.Interaction, button: Button) -> None:
    chat_id, turns, action, subject = (
        _find_chat_id(context, interaction),
        context.agents.turns,
        button.action,
        button.subject,
    )
    if action == "form":
        await interaction.response.send_modal(question_forms.make_form(turns.find_question(chat_id, subject), subject))
        return
    await defer(interaction)
    if action == "continue":
        await carry_on.pressed_in_thread(context, interaction, chat_id, subject)
    elif action == "stop":
        await stop.stop_turn(context, interaction, chat_id, subject)
    elif action == "redirect":
        await answer(interaction, await turns.redirect(chat_id, subject))
    elif action in ("pick", "always", "decline"):
        subject, _, place = subject.partition(".")
        await answer(interaction, await turns.pick(chat_id, subject, int(place)) if place else TOO_LATE)
    else:
        await answer(interaction, await turns.decide(chat_id, subject, approves=action != "reject"))


async def _take_answers(context: Context, interaction: discord.Interaction, subject: str) -> None:
    await defer(interaction)
    chat_id, responses = _find_chat_id(context, interaction), question_forms.read_responses(interaction)
    await answer(interaction, await context.agents.turns.answer(chat_id, subject, responses))


async def _decide_reply(context: Context, button: Button) -> bool:
    reply_id, now = button.subject.partition(".")[0], context.clock.now()

    def decide(replies: list[Reply]) -> list[Reply]:
        replies = [each for each in replies if each.id >= int(reply_id) and each.is_open]
        note = note_for(replies[0]) if replies else None
        if note is None or button not in note.posts[0].buttons:
            return []
        if button.action in ("send_now", "send_anyway"):
            return inbox.confirmed_together(replies, now, is_urgent=button.action == "send_now")
        if button.action == "discard":
            return [inbox.withdrawn(replies[0], now)]
        change = inbox.retried if button.action == "retry" else inbox.withdrawn
        return [change(each, now) for each in replies if each.batch == replies[0].batch and each.state == "unconfirmed"]

    reply = context.store.inbox.get(int(reply_id)) if reply_id.isdecimal() else None
    return reply is not None and bool(await context.store.inbox.change_several(reply.chat_id, decide))


_OF_COMMANDS: dict[str, Handler] = {
    "chats": chats.turn_page,
    "diff": working_tree.menu_used,
    "open": open.chosen,
    "new": new.submitted,
    "start": offers.taken,
    "revive": carry_on.pressed_for_old_chat,
    "halt": stop.pressed_anyway,
    "answers": _take_answers,
    "transcript": voice.submitted,
}
