"""Dispatches buttons, menus and forms. Each one's id says all it needs, so it survives a restart.

A stale one does nothing.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, get_args

import discord
from discord import ButtonStyle

from bridge.base.model import Ask, Question, Response
from bridge.daemon.discord.access import admit_interaction
from bridge.daemon.discord.commands.agents import (
    answer_continued,
    on_continue_old_chat,
    on_prompt_form,
    on_stop_anyway,
    stop_turn,
)
from bridge.daemon.discord.commands.answering import answer, answer_failure, defer, make_view
from bridge.daemon.discord.commands.chats import on_chats_page
from bridge.daemon.discord.commands.files import on_file_menu
from bridge.daemon.discord.commands.history import on_open_chat
from bridge.daemon.discord.commands.shipping import on_commit_form, on_project_button
from bridge.daemon.discord.commands.undo import on_redo, on_undo
from bridge.daemon.discord.offers import on_offer_accepted
from bridge.daemon.discord.pressers import name_presser
from bridge.daemon.discord.voice import on_transcript_button, on_transcript_form
from bridge.daemon.mirror.posts import Action, Button, ProjectAction, TurnAction, VoiceAction, shown
from bridge.daemon.mirror.requests import MAX_FIELDS
from bridge.daemon.replies import states
from bridge.daemon.replies.notes import note_for
from bridge.daemon.replies.states import Reply
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App


MAX_LABEL_LENGTH = 45
MAX_OPTION_LENGTH = 100


def make_question_form(ask: Ask, subject: str) -> discord.ui.Modal:
    """Build a menu for each question with options, and a text field for each that takes the user's own words."""
    modal = discord.ui.Modal(
        title=shown(ask.text, MAX_LABEL_LENGTH) or "The agent asks", custom_id=f"answers:{subject}"
    )
    spare_fields = MAX_FIELDS - len(ask.questions)
    for number, question in enumerate(ask.questions):
        if not question.options:
            modal.add_item(_label_field(question.prompt, _make_text_field(number, required=not question.is_optional)))
        elif question.takes_text and spare_fields:
            spare_fields -= 1
            modal.add_item(_label_field(question.prompt, _make_menu(number, question, required=False)))
            modal.add_item(
                _label_field(f"Or your own answer to question {number + 1}", _make_text_field(number, False))
            )
        else:
            modal.add_item(
                _label_field(question.prompt, _make_menu(number, question, required=not question.is_optional))
            )
    modal.stop()  # `dispatch_component` handles it
    return modal


def _make_menu(number: int, question: Question, required: bool) -> discord.ui.Select[Any]:
    options = [
        discord.SelectOption(label=shown(f"{place + 1}. {option}", MAX_OPTION_LENGTH), value=str(place))
        for place, option in enumerate(question.options)
    ]
    max_values = len(options) if question.allow_multiple else 1
    return discord.ui.Select(
        custom_id=str(number), options=options, min_values=int(required), max_values=max_values, required=required
    )


def _make_text_field(number: int, required: bool) -> discord.ui.TextInput[Any]:
    return discord.ui.TextInput(custom_id=f"{number}.text", style=discord.TextStyle.paragraph, required=required)


def _label_field(prompt: str, field: discord.ui.Item[Any]) -> discord.ui.Label[Any]:
    """Put a question above its field. One too long for a label is repeated at more length in the description."""
    text, fuller = shown(prompt, MAX_LABEL_LENGTH) or "Choose", shown(prompt, MAX_OPTION_LENGTH)
    return discord.ui.Label(text=text, description=fuller if len(fuller) > len(text) else None, component=field)


def read_responses(interaction: discord.Interaction) -> tuple[Response, ...]:
    """Return a submitted form's answer to each question, in order."""
    data: Mapping[str, Any] = interaction.data or {}
    responses: dict[str, Response] = {}
    for field in (label["component"] for label in data["components"]):
        number, _, is_text = field["custom_id"].partition(".")
        response = responses.get(number, Response())
        if is_text:
            responses[number] = replace(response, text=(field.get("value") or "").strip())
        else:
            responses[number] = replace(response, picks=tuple(map(int, field.get("values") or ())))
    return tuple(responses.values())


TOO_LATE = "That has been settled already, so nothing was done."
NO_CHAT = "This thread no longer belongs to a chat, so nothing was done."

BUTTON_LOOKS: dict[Action, tuple[str, ButtonStyle]] = {
    "stop": ("Stop", ButtonStyle.secondary),
    "approve": ("Approve", ButtonStyle.success),
    "always": ("Always allow", ButtonStyle.secondary),
    "build": ("Build", ButtonStyle.success),
    "pick": ("Choose", ButtonStyle.primary),
    "decline": ("Decline", ButtonStyle.danger),
    "redirect": ("Reject it and send this", ButtonStyle.primary),
    "form": ("Answer", ButtonStyle.primary),
    "continue": ("Continue", ButtonStyle.primary),
    "take_over": ("Continue", ButtonStyle.primary),
    "resume": ("Resume", ButtonStyle.primary),
    "reject": ("Reject", ButtonStyle.danger),
    "send_now": ("Send now", ButtonStyle.secondary),
    "send_anyway": ("Send anyway", ButtonStyle.primary),
    "discard": ("Discard", ButtonStyle.secondary),
    "retry": ("Retry", ButtonStyle.primary),
    "redo": ("Redo", ButtonStyle.secondary),
    "stop_run": ("Stop", ButtonStyle.secondary),
    "to_agent": ("Send to agent", ButtonStyle.primary),
    "commit": ("Commit", ButtonStyle.success),
    "merge": ("Merge", ButtonStyle.primary),
    "push": ("Push", ButtonStyle.primary),
    "open_pr": ("Open PR", ButtonStyle.primary),
    "remove": ("Remove", ButtonStyle.danger),
    "skip": ("Skip", ButtonStyle.secondary),
    "send_words": ("Send", ButtonStyle.primary),
    "edit_words": ("Edit", ButtonStyle.secondary),
    "drop_words": ("Discard", ButtonStyle.secondary),
}

Handler = Callable[["App", discord.Interaction, str], Awaitable[None]]


def make_button_view(buttons: Iterable[Button]) -> discord.ui.View:
    """Build the view that shows a post's buttons."""
    items: list[discord.ui.Item[Any]] = []
    for button in buttons:
        label, style = BUTTON_LOOKS[button.action]
        custom_id = f"{button.action}:{button.subject}"
        items.append(discord.ui.Button(label=button.label or label, style=style, custom_id=custom_id))
    return make_view(items)


async def dispatch_component(app: "App", interaction: discord.Interaction) -> None:
    """Run the handler that a button's, menu's or form's id names, if its user is allowed, and report any failure."""
    data: Mapping[str, object] = interaction.data or {}
    name, _, subject = str(data.get("custom_id")).partition(":")
    action = next((action for action in BUTTON_LOOKS if action == name), None)
    if (action is None and name not in _HANDLERS) or not await admit_interaction(app, interaction):
        return
    try:
        if action is None:
            await _HANDLERS[name](app, interaction, subject)
        elif action == "redo":
            await on_redo(app, interaction, subject)
        elif action in get_args(VoiceAction):
            await on_transcript_button(app, interaction, Button(action, subject))
        elif action in get_args(ProjectAction):
            await on_project_button(app, interaction, Button(action, subject))
        elif action in get_args(TurnAction):
            await _on_turn_button(app, interaction, Button(action, subject))
        else:
            await interaction.response.defer()
            if not await _apply_reply_button(app, Button(action, subject)):
                await answer(interaction, TOO_LATE)
                return
        await name_presser(app, interaction)
    except Exception as error:
        await answer_failure(interaction, error)


def _find_chat_id(app: "App", interaction: discord.Interaction) -> str:
    if binding := app.store.bindings.of_thread(interaction.channel_id):
        return binding.chat_id
    raise BridgeError(NO_CHAT)


async def _on_turn_button(app: "App", interaction: discord.Interaction, button: Button) -> None:
    """Handle a button that acts on the agent's turn, such as Stop, Approve or Continue."""
    chat_id, turns = _find_chat_id(app, interaction), app.presses
    action, subject = button.action, button.subject
    user_id = interaction.user.id
    if action == "form":
        await interaction.response.send_modal(make_question_form(turns.find_question(chat_id, subject), subject))
        return
    await defer(interaction)
    if action == "continue":
        await answer_continued(app, interaction, await app.continuations.press(chat_id, subject, user_id))
    elif action == "take_over":
        await answer_continued(app, interaction, await app.continuations.hand_over(chat_id, subject, user_id))
    elif action == "stop":
        await stop_turn(app, interaction, chat_id, subject)
    elif action == "resume":
        await answer(interaction, await turns.resume(chat_id, subject, user_id))
    elif action == "redirect":
        await answer(interaction, await turns.redirect(chat_id, subject, user_id))
    elif action in ("pick", "always", "decline"):
        subject, _, place = subject.partition(".")
        await answer(interaction, await turns.pick(chat_id, subject, int(place), user_id) if place else TOO_LATE)
    else:
        await answer(interaction, await turns.decide(chat_id, subject, approves=action != "reject", user_id=user_id))


async def _on_question_form(app: "App", interaction: discord.Interaction, subject: str) -> None:
    """Give the agent the answers from a submitted question form."""
    await defer(interaction)
    chat_id, responses = _find_chat_id(app, interaction), read_responses(interaction)
    await answer(interaction, await app.presses.answer(chat_id, subject, responses, interaction.user.id))


async def _apply_reply_button(app: "App", button: Button) -> bool:
    """Apply a button under a waiting or unconfirmed reply. Return False if its note no longer has that button."""
    reply_id, now = button.subject.partition(".")[0], app.clock.now()

    def decide(replies: list[Reply]) -> list[Reply]:
        replies = [each for each in replies if each.id >= int(reply_id) and each.is_open]
        note = note_for(replies[0]) if replies else None
        if note is None or button not in note.posts[0].buttons:
            return []
        if button.action in ("send_now", "send_anyway"):
            return states.confirm_together(replies, now, is_urgent=button.action == "send_now")
        if button.action == "discard":
            return [states.withdraw(replies[0], now)]
        change = states.retry if button.action == "retry" else states.withdraw
        return [change(each, now) for each in replies if each.batch == replies[0].batch and each.state == "unconfirmed"]

    reply = app.store.inbox.get(int(reply_id)) if reply_id.isdecimal() else None
    return reply is not None and bool(await app.store.inbox.change_several(reply.chat_id, decide))


# By the first part of an id, for everything but the buttons of posts. The ids are in messages that were sent long ago.
_HANDLERS: dict[str, Handler] = {
    "chats": on_chats_page,
    "diff": on_file_menu,
    "undo": on_undo,
    "open": on_open_chat,
    "commit_form": on_commit_form,
    "new": on_prompt_form,
    "start": on_offer_accepted,
    "revive": on_continue_old_chat,
    "halt": on_stop_anyway,
    "answers": _on_question_form,
    "transcript": on_transcript_form,
}
