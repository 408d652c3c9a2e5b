"""Sending a message: permissions, the nonce, replies, and the reopening of a thread."""

from collections.abc import Sequence
from dataclasses import replace

from bridge.demo.discord import limits, messages, threads
from bridge.demo.discord.messages import Draft, Reference
from bridge.demo.discord.model import (
    Channel,
    ChannelType,
    File,
    Flag,
    LoopbackMessage,
    MessageType,
    Permission,
    Thread,
    User,
)
from bridge.demo.discord.refusals import Code, Refusal, check
from bridge.demo.discord.world import World

FORWARD = 1


def require_can_send(world: World, by: User, channel: Channel) -> None:
    """Refuse unless the user may send messages in the channel."""
    if channel.type is ChannelType.FORUM:
        raise Refusal(Code.FORUM_SEND)
    in_thread = isinstance(channel, Thread)
    world.require(by, channel, Permission.SEND_MESSAGES_IN_THREADS if in_thread else Permission.SEND_MESSAGES)
    world.require_unlocked(by, channel)


def send(world: World, by: User, channel: Channel, draft: Draft, files: Sequence[File] = ()) -> LoopbackMessage:
    """Post a message as that user. With `enforce_nonce`, a repeat returns the earlier message."""
    require_can_send(world, by, channel)
    if isinstance(draft.nonce, str):
        limits.sized(draft.nonce, "nonce", 25)
    if draft.enforce_nonce and (earlier := _sent_before(world, draft.nonce)):
        return earlier
    if files:
        world.require(by, channel, Permission.ATTACH_FILES)
    if draft.embeds:
        world.require(by, channel, Permission.EMBED_LINKS)
    blank = LoopbackMessage(0, channel, by, flags=(draft.flags or 0) & messages.SENDABLE.value, nonce=draft.nonce)
    if draft.message_reference:
        _refer(world, blank, draft.message_reference)
    message = messages.compose(world, blank, draft, files)
    if isinstance(channel, Thread):
        if channel.archived and not channel.locked:
            threads.set_archived(world, channel, False)
            threads.announce(world, channel)
        if not by.webhook:
            threads.join(world, channel, by)
    message.id = world.clock.snowflake()
    if draft.nonce is not None:
        world.nonces[str(draft.nonce)] = message
    threads.join_mentioned(world, message)
    return messages.store(world, message)


def _sent_before(world: World, nonce: str | int | None) -> LoopbackMessage | None:
    # A nonce is the author's, not the channel's: the message that comes back may be in another thread.
    earlier = None if nonce is None else world.nonces.get(str(nonce))
    if earlier is None or world.clock.now() - earlier.created_at > world.rules.nonce_window:
        return None
    if earlier.deleted:
        raise Refusal(Code.UNKNOWN_MESSAGE)
    return earlier


def _refer(world: World, message: LoopbackMessage, reference: Reference) -> None:
    target = world.messages.get(reference.message_id)
    if reference.type == FORWARD:
        if target is None:
            raise Refusal(Code.UNKNOWN_MESSAGE)
        message.reference, message.snapshot = target, replace(target.snapshot or target)
        message.flags |= Flag.HAS_SNAPSHOT.value
    elif not world.may(message.author, message.channel, Permission.READ_MESSAGE_HISTORY):
        raise Refusal(Code.REPLY_NEEDS_HISTORY)
    elif target and target.channel is message.channel:
        check(not target.system, "message_reference", "Cannot reply to a system message")
        message.reference, message.type = target, MessageType.REPLY
    else:
        check(reference.fail_if_not_exists is False, "message_reference", "Unknown message")
