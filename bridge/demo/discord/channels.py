"""The rules of text, forum and direct-message channels."""

from typing import Literal

import msgspec

from bridge.demo.discord import limits, payloads, threads
from bridge.demo.discord.model import Channel, ChannelType, Permission, Tag, User
from bridge.demo.discord.refusals import check
from bridge.demo.discord.world import World


class NewTag(msgspec.Struct):
    """A forum tag in a request's body."""

    name: str
    id: int | None = None
    moderated: bool | None = None
    emoji_name: str | None = None


class Overwrite(msgspec.Struct):
    """A permission overwrite in a request's body."""

    id: int
    allow: int = 0
    deny: int = 0


class ChannelEdit(msgspec.Struct):
    """The body of a request that creates or changes a channel."""

    name: str | None = None
    type: Literal[0, 15] | None = None
    topic: str | None = None
    flags: int | None = None
    available_tags: list[NewTag] | None = None
    permission_overwrites: list[Overwrite] | None = None


def create(world: World, by: User, new: ChannelEdit) -> Channel:
    """Create a channel, and announce it on the gateway."""
    world.require(by, None, Permission.MANAGE_CHANNELS)
    check(new.name, "name", "This field is required")
    channel = Channel(world.clock.snowflake(), "", ChannelType(new.type or 0))
    _apply(world, channel, new)
    world.channels[channel.id] = channel
    world.emit("CHANNEL_CREATE", payloads.gateway_channel(world, channel))
    return channel


def update(world: World, by: User, channel: Channel, edit: ChannelEdit) -> None:
    """Apply an edit to a channel, and announce it on the gateway."""
    world.require(by, channel, Permission.MANAGE_CHANNELS)
    _apply(world, channel, edit)
    announce(world, channel)


def announce(world: World, channel: Channel) -> None:
    """Send CHANNEL_UPDATE for a channel."""
    world.emit("CHANNEL_UPDATE", payloads.gateway_channel(world, channel))


def _apply(world: World, channel: Channel, edit: ChannelEdit) -> None:
    limits.sized(edit.topic, "topic", 4096 if channel.type is ChannelType.FORUM else 1024)
    for tag in limits.counted(edit.available_tags, "available_tags", 20):
        limits.sized(tag.name, "available_tags.name", 20, 1)
    if edit.name is not None:
        limits.sized(edit.name.strip(), "name", 100, 1)
        channel.name = "-".join(edit.name.lower().split())
    if edit.topic is not None:
        channel.topic = edit.topic
    if edit.flags is not None:
        channel.require_tag = bool(edit.flags & payloads.REQUIRE_TAG)
    if edit.permission_overwrites is not None:
        channel.overwrites = {each.id: (each.allow, each.deny) for each in edit.permission_overwrites}
    if edit.available_tags is not None:
        channel.available_tags = [
            Tag(tag.id or world.clock.snowflake(), tag.name, bool(tag.moderated), tag.emoji_name)
            for tag in edit.available_tags
        ]


def delete(world: World, by: User, channel: Channel) -> None:
    """Delete a channel with its threads and messages."""
    world.require(by, channel, Permission.MANAGE_CHANNELS)
    world.emit("CHANNEL_DELETE", payloads.gateway_channel(world, channel))
    del world.channels[channel.id]
    for gone in [*(thread for thread in world.threads.values() if thread.parent is channel), channel]:
        threads.forget(world, gone)


def direct(world: World, user: User) -> Channel:
    """Return the bot's DM channel with a user, creating it on first use."""
    for channel in world.dms.values():
        if channel.recipient is user:
            return channel
    channel = Channel(world.clock.snowflake(), f"dm-{user.name}", ChannelType.DM, recipient=user)
    world.dms[channel.id] = channel
    return channel
