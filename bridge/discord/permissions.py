"""What the bot must be allowed in a channel."""

import discord

Channel = discord.TextChannel | discord.ForumChannel

_REQUIRED = {
    "view_channel": "View Channel",
    "send_messages": "Send Messages",
    "send_messages_in_threads": "Send Messages in Threads",
    "create_public_threads": "Create Public Threads",
    "read_message_history": "Read Message History",
    "add_reactions": "Add Reactions",
    "attach_files": "Attach Files",
}
# The bridge runs without these.
_RECOMMENDED = {
    "manage_threads": "Manage Threads (to be sure of archiving, and to pin a forum's overview)",
    "pin_messages": "Pin Messages (to pin the overview)",
    "view_audit_log": "View Audit Log (to tell your closing a thread from Discord's)",
}

INVITE_PERMISSIONS = discord.Permissions(**dict.fromkeys([*_REQUIRED, *_RECOMMENDED], True))


def missing_permissions(channel: Channel, member: discord.Member) -> list[str]:
    """By the names that Discord's settings use."""
    granted = channel.permissions_for(member)
    if not granted.view_channel:
        return [_REQUIRED["view_channel"]]
    needless = "create_public_threads" if isinstance(channel, discord.ForumChannel) else None
    return [name for flag, name in _REQUIRED.items() if flag != needless and not getattr(granted, flag)]


def missing_recommended(channel: Channel, member: discord.Member) -> list[str]:
    granted = channel.permissions_for(member)
    needless = "pin_messages" if isinstance(channel, discord.ForumChannel) else None
    return [name for flag, name in _RECOMMENDED.items() if flag != needless and not getattr(granted, flag)]
