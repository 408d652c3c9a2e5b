"""Works out who archived a thread. Discord does not say, so go by how long it had been idle, then by the audit log."""

from datetime import timedelta

import discord

from bridge.daemon.discord.context import Context
from bridge.daemon.mirror.archive import could_be_automatic

_SAME_MOMENT = timedelta(seconds=30)


def was_idle_enough(thread: discord.Thread, opened_at: float) -> bool:
    """Return whether a thread had been idle for long enough that Discord may have archived it by itself."""
    written_at = discord.utils.snowflake_time(thread.last_message_id or thread.id).timestamp()
    idle = thread.archive_timestamp.timestamp() - max(written_at, opened_at)
    return could_be_automatic(idle, thread.auto_archive_duration)


async def was_closed_by_hand(context: Context, thread: discord.Thread) -> bool:
    """Return whether the audit log shows that someone besides the bot archived the thread. False without access."""
    try:
        async for entry in thread.guild.audit_logs(limit=300, action=discord.AuditLogAction.thread_update):
            if entry.created_at < thread.archive_timestamp - _SAME_MOMENT:
                break
            is_this = entry.target is not None and entry.target.id == thread.id
            if is_this and getattr(entry.after, "archived", False) and entry.user_id != context.link.bot_id:
                return True
    except (discord.Forbidden, discord.NotFound):
        pass  # the permission is optional
    return False
