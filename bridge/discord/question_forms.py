"""The form that answers an agent's questions, where they need more than one row of buttons."""

from collections.abc import Mapping
from typing import Any

import discord

from bridge.model import Ask
from bridge.sync.posts import shown

LONGEST_LABEL, LONGEST_TEXT = 45, 100


def make_form(ask: Ask, subject: str) -> discord.ui.Modal:
    modal = discord.ui.Modal(title=shown(ask.text, LONGEST_LABEL) or "The agent asks", custom_id=f"answers:{subject}")
    for number, question in enumerate(ask.questions):
        options = [
            discord.SelectOption(label=shown(f"{place + 1}. {option}", LONGEST_TEXT), value=str(place))
            for place, option in enumerate(question.options)
        ]
        most = len(options) if question.allow_multiple else 1
        menu: discord.ui.Select[Any] = discord.ui.Select(
            custom_id=str(number), options=options, max_values=most, required=True
        )
        label, fuller = shown(question.prompt, LONGEST_LABEL) or "Choose", shown(question.prompt, LONGEST_TEXT)
        modal.add_item(
            discord.ui.Label(text=label, description=fuller if len(fuller) > len(label) else None, component=menu)
        )
    modal.stop()  # `buttons.pressed` dispatches it
    return modal


def read_picks(interaction: discord.Interaction) -> tuple[tuple[int, ...], ...]:
    data: Mapping[str, Any] = interaction.data or {}
    return tuple(tuple(map(int, label["component"]["values"])) for label in data["components"])
