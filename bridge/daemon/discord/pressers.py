"""Says in a thread who pressed a button, where more than one person is allowed."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, get_args

import discord

from bridge.daemon.mirror.markdown import escape
from bridge.daemon.mirror.posts import TurnAction, shown

if TYPE_CHECKING:
    from bridge.daemon.app import App


# By the first part of an id.
_ANNOUNCED_ELSEWHERE = (*get_args(TurnAction), "halt", "answers")  # by `Presses`, or by a new chat's first prompt
_CHANGES_NOTHING_HERE = ("chats", "diff", "open", "new", "start", "revive")


async def name_presser(app: "App", interaction: discord.Interaction) -> None:
    """Announce a press that has been handled. One that has opened a form counts once the form is submitted."""
    data: Mapping[str, object] = interaction.data or {}
    custom_id, message = str(data.get("custom_id")), interaction.message
    binding = app.store.bindings.of_thread(interaction.channel_id)
    if binding is None or message is None or interaction.response.type is discord.InteractionResponseType.modal:
        return
    if custom_id.partition(":")[0] in (*_ANNOUNCED_ELSEWHERE, *_CHANGES_NOTHING_HERE):
        return
    rows = (row for row in message.components if isinstance(row, discord.ActionRow))
    buttons = (item for row in rows for item in row.children if isinstance(item, discord.Button))
    pressed_id = custom_id.replace("commit_form:", "commit:")  # that form finishes its button's press
    label = next((button.label for button in buttons if button.custom_id == pressed_id), None)
    action = f"pressed **{escape(shown(label, 80))}**." if label else "filled in a form."
    reply_to = None if message.flags.ephemeral else message.id
    await app.teammates.announce(binding.chat_id, interaction.user.id, action, reply_to)
