"""The rules of messages: what one may hold, whom it pings, and how it is stored, changed and paged."""

import mimetypes
import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

import msgspec
from msgspec import UNSET, UnsetType

from bridge.demo.discord import limits, payloads
from bridge.demo.discord.model import (
    Attachment,
    Change,
    Channel,
    File,
    Flag,
    Intent,
    Json,
    LoopbackMessage,
    MessageType,
    Permission,
    Thread,
    User,
)
from bridge.demo.discord.refusals import Code, Refusal, check
from bridge.demo.discord.world import World

BY_ID = attrgetter("id")
SENDABLE = Flag.NO_PREVIEWS | Flag.SILENT | Flag.VOICE | Flag.COMPONENTS_V2


class AllowedMentions(msgspec.Struct):
    """The `allowed_mentions` of a request's body."""

    parse: list[str] | None = None
    users: list[int] | None = None
    roles: list[int] | None = None
    replied_user: bool | None = None


class Reference(msgspec.Struct):
    """The `message_reference` of a request's body."""

    message_id: int
    channel_id: int | None = None
    type: int | None = None
    fail_if_not_exists: bool | None = None


class Kept(msgspec.Struct):
    """An existing attachment that an edit keeps."""

    id: int


class Draft(msgspec.Struct):
    """The body of a send or an edit. An edit leaves alone what is unset."""

    content: str | UnsetType | None = UNSET
    embeds: list[Json] | UnsetType | None = UNSET
    components: list[Json] | UnsetType | None = UNSET
    attachments: list[Kept] | UnsetType | None = UNSET
    flags: int | None = None
    allowed_mentions: AllowedMentions | None = None
    message_reference: Reference | None = None
    nonce: str | int | None = None
    enforce_nonce: bool | None = None


def compose(world: World, blank: LoopbackMessage, draft: Draft, files: Sequence[File] = ()) -> LoopbackMessage:
    """Return a checked copy of `blank` with the draft applied. Nothing is stored."""
    message = replace(blank, flags=int(blank.flags | (draft.flags or 0) & Flag.COMPONENTS_V2))
    v2 = bool(message.flags & Flag.COMPONENTS_V2)
    if draft.content is not UNSET:
        limits.sized(draft.content, "content", 2000 if message.author.bot else 4000)
        message.content = limits.clean(draft.content or "")
    if draft.embeds is not UNSET:
        message.embeds = limits.embeds(draft.embeds or [])
    if draft.components is not UNSET:
        message.components = limits.components(draft.components or [], v2=v2)
    if draft.attachments is not UNSET:
        kept = {each.id for each in draft.attachments or []}
        message.attachments = [each for each in message.attachments if each.id in kept]
    if message.author.ours and any(len(file.data) > world.rules.file_size for file in files):
        raise Refusal(Code.TOO_LARGE)
    if files and world.rules.are_uploads_limited:
        raise Refusal(Code.UPLOADS_LIMITED)
    added = [_attachment(world, message.author, file) for file in files]
    message.attachments = limits.counted(message.attachments + added, "attachments", 10)
    check(not (v2 and (message.content or message.embeds)), "content", "Cannot be used with the V2 flag.")
    if not (message.content or message.embeds or message.components or message.attachments or message.snapshot):
        raise Refusal(Code.EMPTY_MESSAGE)
    if not message.ephemeral:
        world.moderate(message.author, message.text, Code.AUTOMOD_TEXT)
    if draft.content is not UNSET or (v2 and draft.components is not UNSET):
        _resolve_mentions(world, message, draft.allowed_mentions)
    return message


def _attachment(world: World, author: User, file: File) -> Attachment:
    kind = file.content_type or (mimetypes.guess_type(file.filename)[0] if author.ours else None)
    return Attachment(world.clock.snowflake(), file.filename, file.data, kind)


def _resolve_mentions(world: World, message: LoopbackMessage, allowed: AllowedMentions | None) -> None:
    if allowed is None:
        by_webhook = message.interaction or message.author.webhook
        allowed = AllowedMentions(["users"] if by_webhook else ["users", "roles", "everyone"], replied_user=True)
    kinds = allowed.parse or []
    text = replace(message, embeds=[]).text  # embeds never ping

    def named(kind: str, pattern: str, listed: list[int] | None) -> list[int]:
        check(not (kind in kinds and listed), "allowed_mentions", f"parse:[{kind!r}] and {kind} exclude each other.")
        return [each for each in map(int, re.findall(pattern, text)) if kind in kinds or each in (listed or [])]

    users = named("users", r"<@!?(\d{1,20})>", allowed.users)
    roles = named("roles", r"<@&(\d{1,20})>", allowed.roles)
    if message.type is MessageType.REPLY and message.reference and allowed.replied_user:
        users.append(message.reference.author.id)
    loud = world.may(message.author, message.channel, Permission.MENTION_EVERYONE)
    message.mentions = tuple(each for each in dict.fromkeys(users) if each in world.users)
    message.mention_roles = tuple(each for each in dict.fromkeys(roles) if loud and each in world.roles)
    message.mention_everyone = loud and "everyone" in kinds and bool(re.search("@everyone|@here", text))


def store(world: World, message: LoopbackMessage) -> LoopbackMessage:
    """Add a message to its channel, record whom it pings, and announce it."""
    channel = message.channel
    if not message.silent and not message.ephemeral:
        message.pinged = tuple(
            user.id
            for user in world.members
            if message.mention_everyone or user.id in message.mentions or set(user.roles) & set(message.mention_roles)
            if user is not message.author and world.sees(user, channel)
        )
    world.attachments.update((each.id, each) for each in message.attachments)
    if not message.ephemeral:
        world.messages[message.id] = message
        channel.messages.append(message)
        channel.last_message_id = message.id
        if message.author.ours:
            channel.typing_until = 0
        if isinstance(channel, Thread):
            channel.active_at = world.clock.now()
            channel.sent += message.id != channel.id and message.type is not MessageType.THREAD_STARTER
        _announce(world, "MESSAGE_CREATE", message, {} if message.nonce is None else {"nonce": message.nonce})
    world.changed(Change("message", channel, message))
    return message


def store_system(
    world: World,
    channel: Channel,
    kind: MessageType,
    by: User,
    content: str = "",
    *,
    about: LoopbackMessage | None = None,
) -> LoopbackMessage:
    """Add a system message, such as the notice of a pin."""
    return store(world, LoopbackMessage(world.clock.snowflake(), channel, by, content, kind, reference=about))


def _announce(world: World, event: str, message: LoopbackMessage, extra: Json) -> None:
    data = payloads.message(world, message) | payloads.place(world, message.channel) | extra
    if "guild_id" in data:
        data["channel_type"] = int(message.channel.type)
        if not message.author.webhook:
            data["member"] = {key: value for key, value in payloads.member(message.author).items() if key != "user"}
    world.emit(event, data, Intent.MESSAGES, message.channel)


def announce_update(world: World, message: LoopbackMessage) -> None:
    """Send MESSAGE_UPDATE, unless the message is ephemeral."""
    if not message.ephemeral:
        _announce(world, "MESSAGE_UPDATE", message, {})


def preview_links(world: World, message: LoopbackMessage) -> None:
    """Send a message's link previews as an update, which is no edit."""
    if link := re.search(r"(?<!<)https?://\S+", message.content):
        message.embeds = [{"type": "link", "url": link[0]}]
        announce_update(world, message)


def find(world: World, channel: Channel, message_id: int) -> LoopbackMessage:
    """Return a channel's message by id, or refuse it as unknown."""
    message = world.messages.get(message_id)
    if message is None or message.channel is not channel:
        raise Refusal(Code.UNKNOWN_MESSAGE)
    return message


def edit(world: World, by: User, message: LoopbackMessage, draft: Draft, files: Sequence[File] = ()) -> LoopbackMessage:
    """Apply a draft to a message as that user, and announce the change."""
    if message.deleted:
        raise Refusal(Code.UNKNOWN_MESSAGE)
    if message.system:
        raise Refusal(Code.SYSTEM_MESSAGE)
    if message.author is not by:
        raise Refusal(Code.NOT_THE_AUTHOR)
    if not message.ephemeral:
        world.require_active(by, message.channel)
    if files and not message.interaction:
        world.require(by, message.channel, Permission.ATTACH_FILES)
    edited = compose(world, message, draft, files)
    for name in ("content", "embeds", "components", "attachments", "mentions", "mention_roles", "mention_everyone"):
        setattr(message, name, getattr(edited, name))
    if not message.loading:
        message.edits += 1
        message.edited_at = world.clock.now()
    message.flags = edited.flags & ~Flag.LOADING.value
    if draft.flags is not None:
        message.flags = message.flags & ~Flag.NO_PREVIEWS.value | draft.flags & Flag.NO_PREVIEWS.value
    world.attachments.update((each.id, each) for each in message.attachments)
    announce_update(world, message)
    world.changed(Change("edit", message.channel, message))
    return message


def delete(world: World, by: User, message: LoopbackMessage) -> None:
    """Delete a message as that user, and announce it."""
    channel = message.channel
    if message.deleted:
        raise Refusal(Code.UNKNOWN_MESSAGE)
    if message.author is not by:
        world.require(by, channel, Permission.MANAGE_MESSAGES)
    forget(world, message)
    if not message.ephemeral:
        del channel.messages[bisect_left(channel.messages, message.id, key=BY_ID)]
        world.emit(
            "MESSAGE_DELETE", {"id": str(message.id), **payloads.place(world, channel)}, Intent.MESSAGES, channel
        )
    world.changed(Change("delete", channel, message))


def forget(world: World, message: LoopbackMessage) -> None:
    """Drop a message and its attachments, with no check and no event."""
    message.deleted = True
    world.messages.pop(message.id, None)
    for attachment in message.attachments:
        world.attachments.pop(attachment.id, None)


def page(
    channel: Channel, limit: int, *, before: int | None, after: int | None, around: int | None
) -> list[LoopbackMessage]:
    """Newest first, whichever way the paging goes."""
    stored = channel.messages
    if around is not None:
        middle = bisect_left(stored, around, key=BY_ID)
        start, end = middle - limit // 2, middle + (limit + 1) // 2
    elif after is not None:
        start = bisect_right(stored, after, key=BY_ID)
        end = start + limit
    else:
        end = len(stored) if before is None else bisect_left(stored, before, key=BY_ID)
        start = end - limit
    return stored[max(0, start) : end][::-1]


def react(world: World, by: User, message: LoopbackMessage, emoji: str, *, add: bool = True) -> None:
    """Add or remove a user's reaction."""
    channel = message.channel
    world.require(by, channel, Permission.READ_MESSAGE_HISTORY)
    world.require_active(by, channel)
    if (emoji.isascii() or any(each.isalpha() and each != "ℹ" for each in emoji)) and not re.fullmatch(
        r"\w+:\d+", emoji
    ):
        raise Refusal(Code.UNKNOWN_EMOJI)
    if add == (by.id in message.reacted.get(emoji, [])):
        return
    if add:
        if by.ours and message.author.blocks_bot:
            raise Refusal(Code.REACTION_BLOCKED)
        if emoji not in message.reacted:
            world.require(by, channel, Permission.ADD_REACTIONS)
            if len(message.reacted) >= 20:
                raise Refusal(Code.TOO_MANY_REACTIONS)
        message.reacted.setdefault(emoji, []).append(by.id)
    else:
        message.reacted[emoji].remove(by.id)
        if not message.reacted[emoji]:
            del message.reacted[emoji]
    data: Json = {"user_id": str(by.id), "message_id": str(message.id), "emoji": payloads.emoji(emoji), "type": 0}
    data |= {"burst": False, **payloads.place(world, channel)}
    world.emit("MESSAGE_REACTION_ADD" if add else "MESSAGE_REACTION_REMOVE", data, Intent.REACTIONS, channel)
    world.changed(Change("reaction" if add else "reaction_removed", channel, message, emoji))


def pin(world: World, by: User, message: LoopbackMessage, *, pinned: bool) -> None:
    """Pin or unpin a message."""
    channel = message.channel
    world.require(by, channel, Permission.PIN_MESSAGES)
    world.require_active(by, channel)
    if message.pinned == pinned:
        return
    if pinned and sum(each.pinned for each in channel.messages) >= 250:
        raise Refusal(Code.TOO_MANY_PINS)
    message.pinned = pinned
    announce_update(world, message)
    if pinned:
        store_system(world, channel, MessageType.PINNED, by, about=message)
