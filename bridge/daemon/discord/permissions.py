"""What the bot must be allowed in a channel."""

import discord

ParentChannel = discord.TextChannel | discord.ForumChannel  # one that can hold threads

_REQUIRED_PERMISSIONS = {
    "view_channel": "View Channel",
    "send_messages": "Send Messages",
    "send_messages_in_threads": "Send Messages in Threads",
    "create_public_threads": "Create Public Threads",
    "read_message_history": "Read Message History",
    "add_reactions": "Add Reactions",
    "attach_files": "Attach Files",
}
# The bridge runs without these.
_RECOMMENDED_PERMISSIONS = {
    "manage_threads": "Manage Threads (to be sure of archiving, and to pin a forum's overview)",
    "pin_messages": "Pin Messages (to pin the overview)",
    "view_audit_log": "View Audit Log (to tell your closing a thread from Discord's)",
}

INVITE_PERMISSIONS = discord.Permissions(**dict.fromkeys([*_REQUIRED_PERMISSIONS, *_RECOMMENDED_PERMISSIONS], True))


def missing_permissions(channel: ParentChannel, member: discord.Member) -> list[str]:
    """Return the required permissions that a member lacks in a channel, as Discord's settings name them."""
    granted = channel.permissions_for(member)
    if not granted.view_channel:
        return [_REQUIRED_PERMISSIONS["view_channel"]]
    needless = "create_public_threads" if isinstance(channel, discord.ForumChannel) else None
    return [name for flag, name in _REQUIRED_PERMISSIONS.items() if flag != needless and not getattr(granted, flag)]


def missing_recommended(channel: ParentChannel, member: discord.Member) -> list[str]:
    """Return the optional permissions that a member lacks in a channel, each with what it is for."""
    granted = channel.permissions_for(member)
    needless = "pin_messages" if isinstance(channel, discord.ForumChannel) else None
    return [name for flag, name in _RECOMMENDED_PERMISSIONS.items() if flag != needless and not getattr(granted, flag)]
