"""Whose message or interaction this is. Checked before every command, autocomplete, button and modal."""

import discord

from bridge.discord.context import Context

NOT_ALLOWED = "Only the people in this bridge's `allowed_user_ids` can use it."


def is_ours(context: Context, interaction: discord.Interaction) -> bool:
    """Another machine may share the bot. What happens in its channel is for it alone to answer."""
    parent_id = interaction.channel.parent_id if isinstance(interaction.channel, discord.Thread) else None
    in_our_channel = {interaction.channel_id, parent_id} & set(context.settings.channel_ids)
    return bool(in_our_channel or context.store.bindings.of_thread(interaction.channel_id))


def is_from_user(context: Context, message: discord.Message) -> bool:
    is_plain = message.type in (discord.MessageType.default, discord.MessageType.reply)
    is_person = not (message.author.bot or message.webhook_id)
    return is_plain and is_person and context.is_allowed(message.author.id)


async def admit(context: Context, interaction: discord.Interaction) -> bool:
    if not is_ours(context, interaction):
        return False
    if context.is_allowed(interaction.user.id):
        return True
    if interaction.type is discord.InteractionType.autocomplete:
        await interaction.response.autocomplete([])
    else:
        await interaction.response.send_message(NOT_ALLOWED, ephemeral=True)
    return False
