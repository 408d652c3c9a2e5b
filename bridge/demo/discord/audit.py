"""The audit log, whose entries can trail the change that they record."""

import asyncio
from typing import Any

from bridge.demo.discord import payloads
from bridge.demo.discord.model import AuditEntry, Intent, Permission, User
from bridge.demo.discord.world import World

THREAD_CREATE, THREAD_UPDATE, THREAD_DELETE = 110, 111, 112
KEPT_FOR = 45 * 24 * 3600


def record(world: World, action: int, by: User, target_id: int, changed: dict[str, tuple[Any, Any]]) -> None:
    """Add an entry to the audit log, visible after the configured lag. `changed` has old and new values."""
    changes = [
        {"key": key} | {side: value for side, value in (("old_value", old), ("new_value", new)) if value is not None}
        for key, (old, new) in changed.items()
    ]
    lag = world.rules.audit_lag
    entry = AuditEntry(world.clock.snowflake(), action, by.id, target_id, changes, world.clock.now() + lag)
    world.audit_log.append(entry)
    world.audit_backlog.append(entry)
    release(world)
    if lag:
        asyncio.get_running_loop().call_later(lag + 0.01, release, world)


def release(world: World) -> None:
    """Send the live event of each entry whose time has come."""
    now = world.clock.now()
    for entry in [each for each in world.audit_backlog if each.visible_at <= now]:
        world.audit_backlog.remove(entry)
        if world.may(world.bot, None, Permission.VIEW_AUDIT_LOG):
            data = payloads.audit_entry(entry) | {"guild_id": str(world.guild_id)}
            world.emit("GUILD_AUDIT_LOG_ENTRY_CREATE", data, Intent.MODERATION)


def visible(world: World) -> list[AuditEntry]:
    """Return the audit entries that have appeared and not yet expired."""
    now = world.clock.now()
    return [entry for entry in world.audit_log if now - KEPT_FOR < entry.visible_at <= now]
