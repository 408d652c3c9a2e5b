"""The form that answers an agent's questions, where they need more than one row of buttons."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import discord

from bridge.base.model import Ask, Question, Response
from bridge.daemon.mirror.posts import shown
from bridge.daemon.mirror.requests import MAX_FIELDS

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
