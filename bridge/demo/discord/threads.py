"""The rules of threads and forum posts."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from bridge.demo.discord import audit, limits, messages, payloads
from bridge.demo.discord.model import (
    Change,
    Channel,
    ChannelType,
    File,
    Flag,
    Json,
    LoopbackMessage,
    MessageType,
    Permission,
    Thread,
    User,
)
from bridge.demo.discord.refusals import Code, Refusal, check
from bridge.demo.discord.world import World

Duration = Literal[60, 1440, 4320, 10080]


class NewThread(msgspec.Struct):
    """The body of a request that starts a thread."""

    name: str
    auto_archive_duration: Duration | None = None
    type: Literal[11, 12] | None = None
    applied_tags: list[int] | None = None
    message: messages.Draft | None = None


class ThreadEdit(msgspec.Struct):
    """The body of a request that changes a thread."""

    name: str | None = None
    archived: bool | None = None
    locked: bool | None = None
    auto_archive_duration: Duration | None = None
    applied_tags: list[int] | None = None
    flags: int | None = None


def from_message(world: World, by: User, starter: LoopbackMessage, new: NewThread) -> Thread:
    """Start a public thread from a message in a text channel."""
    parent = starter.channel
    if parent.type is not ChannelType.TEXT:
        raise Refusal(Code.WRONG_CHANNEL_TYPE)
    world.require(by, parent, Permission.CREATE_PUBLIC_THREADS)
    if starter.id in world.threads:
        raise Refusal(Code.HAS_THREAD)
    thread = _create(world, by, parent, new, starter.id, ChannelType.PUBLIC_THREAD, starter)
    starter.flags |= Flag.HAS_THREAD.value
    messages.announce_update(world, starter)
    messages.store_system(world, thread, MessageType.THREAD_STARTER, by, about=starter)
    return thread


def start(world: World, by: User, parent: Channel, new: NewThread, files: Sequence[File] = ()) -> Thread:
    """Start a thread with no starter message, or a post in a forum."""
    if parent.type is ChannelType.FORUM:
        return _post(world, by, parent, new, files)
    if parent.type is not ChannelType.TEXT:
        raise Refusal(Code.WRONG_CHANNEL_TYPE)
    kind = ChannelType(new.type or ChannelType.PRIVATE_THREAD)
    public = kind is ChannelType.PUBLIC_THREAD
    world.require(by, parent, Permission.CREATE_PUBLIC_THREADS if public else Permission.CREATE_PRIVATE_THREADS)
    thread = _create(world, by, parent, new, world.clock.snowflake(), kind, None)
    if public:
        notice = LoopbackMessage(thread.id, parent, by, thread.name, MessageType.THREAD_CREATED, Flag.HAS_THREAD.value)
        messages.store(world, notice)
    return thread


def _post(world: World, by: User, forum: Channel, new: NewThread, files: Sequence[File]) -> Thread:
    world.require(by, forum, Permission.SEND_MESSAGES | Permission.ATTACH_FILES if files else Permission.SEND_MESSAGES)
    if new.message is None:
        raise Refusal(Code.INVALID_BODY, "message", "This field is required")
    _check_tags(world, by, forum, [], new.applied_tags or [])
    blank = LoopbackMessage(0, forum, by, flags=(new.message.flags or 0) & messages.SENDABLE.value)
    first = messages.compose(world, blank, new.message, files)
    first.id = world.clock.snowflake()
    first.channel = thread = _create(world, by, forum, new, first.id, ChannelType.PUBLIC_THREAD, first)
    forum.last_message_id = thread.id
    messages.store(world, first)
    return thread


def _create(
    world: World, by: User, parent: Channel, new: NewThread, id: int, kind: ChannelType, starter: LoopbackMessage | None
) -> Thread:
    name = _checked_name(world, by, new.name)
    _require_room(world)
    now = world.clock.now()
    thread = world.threads[id] = Thread(
        id,
        name,
        kind,
        parent=parent,
        owner_id=by.id,
        created_at=now,
        archive_timestamp=now,
        active_at=now,
        starter=starter,
        auto_archive_duration=new.auto_archive_duration or 4320,
        members={by.id: now},
        applied_tags=new.applied_tags or [],
    )
    world.emit("THREAD_CREATE", payloads.channel(world, thread) | {"newly_created": True}, where=thread)
    audit.record(world, audit.THREAD_CREATE, by, id, {"name": (None, name)})
    world.changed(Change("thread", thread))
    return thread


def _checked_name(world: World, by: User, name: str) -> str:
    name = limits.clean(name)
    limits.sized(name, "name", 100, 1)
    world.moderate(by, name, Code.AUTOMOD_TITLE)
    return name


def _require_room(world: World) -> None:
    if sum(not thread.archived for thread in world.threads.values()) >= world.rules.active_threads:
        raise Refusal(Code.THREAD_CAP)


def _check_tags(world: World, by: User, forum: Channel, old: list[int], new: list[int]) -> None:
    limits.counted(new, "applied_tags", 5)
    check(set(new) <= {tag.id for tag in forum.available_tags}, "applied_tags", "Unknown tag")
    if forum.require_tag and not new:
        raise Refusal(Code.TAG_REQUIRED)
    if any(tag.moderated and (tag.id in old) != (tag.id in new) for tag in forum.available_tags):
        world.require(by, forum, Permission.MANAGE_THREADS)


def update(world: World, by: User, thread: Thread, edit: ThreadEdit) -> None:
    """Apply an edit to a thread as that user, and record it in the audit log."""
    if edit.name is not None:
        edit.name = _checked_name(world, by, edit.name)
    wanted = msgspec.structs.asdict(edit)
    if (flags := wanted.pop("flags")) is not None:
        wanted["pinned"] = bool(flags & payloads.PINNED_POST)
    changes = {
        key: (getattr(thread, key), new) for key, new in wanted.items() if new not in (None, getattr(thread, key))
    }
    _check_update(world, by, thread, edit, changes)
    if not changes:
        return
    for key, (_, new) in changes.items():
        if key != "archived":
            setattr(thread, key, new)
    if "auto_archive_duration" in changes:
        thread.archive_timestamp = thread.active_at = world.clock.now()
    if "name" in changes:
        world.changed(Change("renamed", thread))
    if "applied_tags" in changes:
        world.changed(Change("tagged", thread))
    if "locked" in changes:
        world.changed(Change("locked" if thread.locked else "unlocked", thread))
    if "archived" in changes:
        set_archived(world, thread, not thread.archived)
    announce(world, thread)
    if "name" in changes:
        messages.store_system(world, thread, MessageType.RENAMED, by, thread.name)
    if logged := {key: change for key, change in changes.items() if key not in ("applied_tags", "pinned")}:
        audit.record(world, audit.THREAD_UPDATE, by, thread.id, logged)


def _check_update(world: World, by: User, thread: Thread, edit: ThreadEdit, changes: dict[str, Any]) -> None:
    world.require(by, thread)
    if thread.archived and edit.archived is not False and (changes or edit.archived is None):
        raise Refusal(Code.ARCHIVED)
    world.require_unlocked(by, thread)
    reopening = thread.archived and edit.archived is False
    if changes.keys() & {"locked", "pinned"} or (by.id != thread.owner_id and len(changes) > reopening):
        world.require(by, thread, Permission.MANAGE_THREADS)
    if reopening:
        if not world.may(by, thread, Permission.MANAGE_THREADS):
            world.require(by, thread, Permission.SEND_MESSAGES_IN_THREADS)
        _require_room(world)
    if "applied_tags" in changes:
        _check_tags(world, by, thread.parent, *changes["applied_tags"])
    if "name" in changes and by.ours:
        world.rate_limits.spend("rename", thread.id, world.rate_limits.renames, scope="shared")


def set_archived(world: World, thread: Thread, archived: bool) -> None:
    """Archive or reopen a thread, with no permission check and no gateway event."""
    if not archived:
        _require_room(world)
        thread.active_at = world.clock.now()
    thread.archived = archived
    thread.archive_changes += 1
    # Never equal to another's, or paging the archived list by this time would skip threads.
    thread.archive_timestamp = world.last_archived_at = max(world.clock.now(), world.last_archived_at + 0.001)
    world.changed(Change("archived" if archived else "reopened", thread))


def announce(world: World, thread: Thread) -> None:
    """Send THREAD_UPDATE for a thread."""
    data = payloads.channel(world, thread)
    data.pop("member", None)
    world.emit("THREAD_UPDATE", data, where=thread)


def archive_idle(world: World) -> None:
    """Archive each thread that has been idle for its auto-archive duration."""
    for thread in list(world.threads.values()):
        limit = thread.auto_archive_duration * 60 if world.rules.idle_archive is None else world.rules.idle_archive
        if not thread.archived and not thread.pinned and world.clock.now() - thread.active_at >= limit:
            set_archived(world, thread, True)
            announce(world, thread)


def join(world: World, thread: Thread, user: User) -> None:
    """Add a user to a thread, with no system message."""
    if user.id not in thread.members:
        thread.members[user.id] = world.clock.now()
        _announce_members(world, thread, user, {"added_members": [payloads.thread_member(thread, user.id)]})


def join_mentioned(world: World, message: LoopbackMessage) -> None:
    """Add mentioned users to the thread with no system message, even if the mention was edited in."""
    if isinstance(thread := message.channel, Thread):
        for user in world.members:
            if user.id in message.mentions and world.sees(user, thread.parent):
                join(world, thread, user)


def set_member(world: World, by: User, thread: Thread, user: User, *, member: bool) -> None:
    """Add a user to a thread or remove one, as `by`."""
    world.require_active(by, thread)
    if user is not by:
        world.require(by, thread, Permission.SEND_MESSAGES_IN_THREADS if member else Permission.MANAGE_THREADS)
    if member == (user.id in thread.members):
        return
    if member:
        world.require(user, thread.parent)
        join(world, thread, user)
    else:
        del thread.members[user.id]
        _announce_members(world, thread, user, {"removed_member_ids": [str(user.id)]})
    if user is not by:
        kind = MessageType.MEMBER_ADDED if member else MessageType.MEMBER_REMOVED
        messages.store(world, LoopbackMessage(world.clock.snowflake(), thread, by, type=kind, mentions=(user.id,)))


def _announce_members(world: World, thread: Thread, user: User, change: Json) -> None:
    if user.ours:  # news of the others takes a privileged intent
        data = {"id": str(thread.id), "guild_id": str(world.guild_id), "member_count": len(thread.members)}
        world.emit("THREAD_MEMBERS_UPDATE", data | change, where=thread)
    world.changed(Change("member", thread))


def delete(world: World, by: User, thread: Thread) -> None:
    """Delete a thread as that user, and announce it."""
    world.require(by, thread, Permission.MANAGE_THREADS)
    data = payloads.channel(world, thread)
    world.emit("THREAD_DELETE", {key: data[key] for key in ("id", "guild_id", "parent_id", "type")}, where=thread)
    if thread.starter:
        thread.starter.flags &= ~Flag.HAS_THREAD.value
    audit.record(world, audit.THREAD_DELETE, by, thread.id, {"name": (thread.name, None)})
    forget(world, thread)


def forget(world: World, channel: Channel) -> None:
    """Drop a channel or thread and its messages, with no check and no gateway event."""
    channel.deleted = True
    world.threads.pop(channel.id, None)
    for message in channel.messages:
        messages.forget(world, message)
    world.changed(Change("channel_deleted", channel))
