"""The state as Discord's JSON."""

from datetime import UTC, datetime
from urllib.parse import quote

from bridge.demo.discord.clock import created_at
from bridge.demo.discord.model import (
    Attachment,
    AuditEntry,
    Channel,
    ChannelType,
    Flag,
    InteractionType,
    Json,
    LoopbackMessage,
    MessageType,
    Role,
    Thread,
    User,
)
from bridge.demo.discord.world import World

GUILD_NAME = "Loopback"
REQUIRE_TAG = 1 << 4
PINNED_POST = 1 << 1


def iso(seconds: float) -> str:
    """Format a Unix time as Discord does."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")


def nulls(names: str) -> Json:
    """Return an object in which each of the space-separated names is null."""
    return dict.fromkeys(names.split())


def place(world: World, where: Channel) -> Json:
    """Return the channel and guild ids that an event carries."""
    in_guild = {} if where.type is ChannelType.DM else {"guild_id": str(world.guild_id)}
    return {"channel_id": str(where.id), **in_guild}


def user(who: User) -> Json:
    """Return a user object."""
    return {
        "id": str(who.id),
        "username": who.name,
        "discriminator": "0",
        "public_flags": 0,
        "flags": 0,
        **nulls("avatar global_name primary_guild"),
        **({"bot": True} if who.bot else {}),
    }


def me(world: World) -> Json:
    """Return the bot's own user object."""
    return user(world.bot) | {"mfa_enabled": False, "locale": "en-US", "verified": True}


def member(who: User) -> Json:
    """Return a guild member object."""
    return {
        "user": user(who),
        "roles": [str(role_id) for role_id in who.roles],
        "joined_at": iso(created_at(who.id)),
        "flags": 0,
        **dict.fromkeys(("pending", "mute", "deaf"), False),
        **nulls("avatar banner communication_disabled_until nick premium_since"),
    }


def application(world: World) -> Json:
    """Return the bot's application object, with its owner or team."""
    owner, team = user(world.users[world.owner_id]), None
    if world.team_id:
        team_id = str(world.team_id)
        seat = {"user": owner, "team_id": team_id, "membership_state": 2, "role": "admin", "permissions": ["*"]}
        team = {"id": team_id, "icon": None, "name": "Team", "owner_user_id": owner["id"], "members": [seat]}
        owner = user(User(world.team_id, f"team{team_id}"))  # a stand-in who is nobody
    flags = 1 << 19 if world.message_content else 0
    return {
        "id": str(world.bot_id),
        "name": world.bot.name,
        "description": "",
        "verify_key": "0" * 64,
        "flags": flags,
        "flags_new": str(flags),
        "bot": user(world.bot),
        "bot_public": False,
        "bot_require_code_grant": False,
        "owner": owner,
        "team": team,
        "redirect_uris": [],
        "eligible_oauth2_scopes": [],
        "explicit_content_filter": 0,
        "approximate_guild_count": int(world.joined),
        "approximate_user_install_count": 0,
        "approximate_user_authorization_count": 0,
        **nulls("icon type interactions_endpoint_url role_connections_verification_url"),
    }


def role(world: World, which: Role) -> Json:
    """Return a role object."""
    return {
        "id": str(which.id),
        "name": which.name,
        "permissions": str(which.permissions),
        "position": list(world.roles).index(which.id),
        "color": 0,
        "colors": {"primary_color": 0, **nulls("secondary_color tertiary_color")},
        "hoist": False,
        "managed": which is world.bot_role,
        "mentionable": False,
        **({"tags": {"bot_id": str(world.bot_id)}} if which is world.bot_role else {}),
        "flags": 0,
        **nulls("icon unicode_emoji"),
    }


def guild_summary(world: World) -> Json:
    """Return the partial guild object that a list of guilds holds."""
    return {"id": str(world.guild_id), "name": GUILD_NAME, "features": [], **nulls("icon banner")}


def guild(world: World) -> Json:
    """Return the full guild object."""
    zeros = (
        "system_channel_flags verification_level default_message_notifications mfa_level explicit_content_filter "
        "premium_tier premium_subscription_count nsfw_level"
    )
    return {
        **guild_summary(world),
        "owner_id": str(world.owner_id),
        "roles": [role(world, each) for each in world.roles.values()],
        "region": "deprecated",
        "preferred_locale": "en-US",
        "afk_timeout": 300,
        "max_members": 500_000,
        "max_stage_video_channel_users": 50,
        "max_video_channel_users": 25,
        "emojis": [],
        "stickers": [],
        **dict.fromkeys(zeros.split(), 0),
        **dict.fromkeys(("widget_enabled", "premium_progress_bar_enabled", "nsfw"), False),
        **nulls("description home_header splash discovery_splash application_id afk_channel_id system_channel_id"),
        **nulls("widget_channel_id max_presences vanity_url_code rules_channel_id safety_alerts_channel_id"),
        **nulls("public_updates_channel_id incidents_data"),
    }


def active_threads(world: World) -> list[Thread]:
    """Return the unarchived threads that the bot can see."""
    return [each for each in world.threads.values() if not each.archived and world.sees(world.bot, each)]


def guild_create(world: World) -> Json:
    """Return the data of GUILD_CREATE."""
    return guild(world) | {
        "unavailable": False,
        "large": False,
        "joined_at": iso(created_at(world.bot_id)),
        "member_count": len(world.members),
        "members": [member(world.bot)],  # the others take a privileged intent
        "channels": [gateway_channel(world, each) for each in world.channels.values()],
        "threads": [channel(world, each) for each in active_threads(world)],
    }


def gateway_channel(world: World, which: Channel) -> Json:
    """Return a channel object for the gateway, which masks a channel that the bot cannot see."""
    hidden = {} if world.sees(world.bot, which) else {"name": "___hidden___", "flags": 1 << 17, "topic": None}
    return channel(world, which) | hidden


def channel(world: World, which: Channel) -> Json:
    """Return the channel object of a channel, a DM or a thread."""
    last = which.last_message_id
    data: Json = {"id": str(which.id), "type": int(which.type), "flags": 0, "last_message_id": last and str(last)}
    if which.recipient:
        return data | {"recipients": [user(which.recipient)]}
    data |= {"guild_id": str(world.guild_id), "name": which.name, "rate_limit_per_user": 0}
    if isinstance(which, Thread):
        return data | _thread(world, which)
    data |= {"position": 0, "parent_id": None, "nsfw": False, "topic": which.topic}
    data["permission_overwrites"] = [
        {"id": str(target), "type": int(target not in world.roles), "allow": str(allow), "deny": str(deny)}
        for target, (allow, deny) in which.overwrites.items()
    ]
    if which.type is ChannelType.FORUM:
        data["flags"] = REQUIRE_TAG if which.require_tag else 0
        data["available_tags"] = [
            {"id": str(tag.id), "name": tag.name, "moderated": tag.moderated, "emoji_id": None, "emoji_name": tag.emoji}
            for tag in which.available_tags
        ]
    return data


def _thread(world: World, which: Thread) -> Json:
    data = {
        "parent_id": str(which.parent.id),
        "owner_id": str(which.owner_id),
        "flags": PINNED_POST if which.pinned else 0,
        "message_count": max(0, len(which.messages) - bool(which.starter)),
        "total_message_sent": which.sent,
        "member_count": len(which.members),
        "thread_metadata": {
            "archived": which.archived,
            "locked": which.locked,
            "auto_archive_duration": which.auto_archive_duration,
            "archive_timestamp": iso(which.archive_timestamp),
            "create_timestamp": iso(which.created_at),
        },
    }
    if which.parent.type is ChannelType.FORUM:
        data["applied_tags"] = [str(tag_id) for tag_id in which.applied_tags]
    if world.bot_id in which.members:
        data["member"] = thread_member(which, world.bot_id)
    return data


def thread_member(thread: Thread, user_id: int) -> Json:
    """Return a thread member object."""
    return {"id": str(thread.id), "user_id": str(user_id), "join_timestamp": iso(thread.members[user_id]), "flags": 0}


def thread_list(world: World, threads: list[Thread], *, more: bool = False) -> Json:
    """Return a page of threads, with the bot's memberships of them."""
    return {
        "threads": [channel(world, each) for each in threads],
        "members": [thread_member(each, world.bot_id) for each in threads if world.bot_id in each.members],
        "has_more": more,
    }


def attachment(world: World, where: Channel, which: Attachment) -> Json:
    """Return an attachment object, with a URL that expires."""
    now = int(world.clock.now())
    query = f"ex={now + int(world.rules.attachment_lifetime):x}&is={now:x}&hm={which.id:x}"
    url = f"{world.origin}/attachments/{where.id}/{which.id}/{quote(which.filename, safe='')}?{query}"
    data = {"id": str(which.id), "filename": which.filename, "size": len(which.data), "url": url, "proxy_url": url}
    return data | ({"content_type": which.content_type} if which.content_type else {})


def emoji(text: str) -> Json:
    """Return the emoji object for a Unicode emoji or `name:id`."""
    name, _, custom_id = text.partition(":")
    return {"id": custom_id or None, "name": name}


def _body(world: World, which: LoopbackMessage) -> Json:
    voice = {"duration_secs": 2.5, "waveform": "AAgQGA=="} if which.flags & Flag.VOICE else {}
    return {
        "type": int(which.type),
        "content": which.content,
        "mentions": [user(world.users[user_id]) for user_id in which.mentions],
        "mention_roles": [str(role_id) for role_id in which.mention_roles],
        "attachments": [attachment(world, which.channel, each) | voice for each in which.attachments],
        "embeds": which.embeds,
        "components": which.components,
        "timestamp": iso(which.created_at),
        "edited_timestamp": iso(which.edited_at) if which.edited_at else None,
        "flags": int(which.flags),
    }


def message(world: World, which: LoopbackMessage, *, nested: bool = False) -> Json:
    """Return a message object.

    It has all its content, and lacks the nonce, which only the first sight of a message has.
    """
    data = _body(world, which) | {
        "id": str(which.id),
        "channel_id": str(which.channel.id),
        "author": user(which.author),
        "pinned": which.pinned,
        "mention_everyone": which.mention_everyone,
        "tts": False,
    }
    if which.reacted:
        data["reactions"] = [_reaction(world, text, users) for text, users in which.reacted.items()]
    if which.author.webhook:
        data["webhook_id"] = str(which.author.id)
    if which.flags & Flag.HAS_THREAD and which.id in world.threads:
        data["thread"] = channel(world, world.threads[which.id])
    if cause := which.interaction:
        data["webhook_id"] = data["application_id"] = str(world.bot_id)
        data["interaction_metadata"] = _interaction_metadata(world, cause.id, cause.type, cause.user, cause.message)
    if target := which.reference:
        kind = 1 if which.snapshot else 0
        data["message_reference"] = {"type": kind, "message_id": str(target.id), **place(world, target.channel)}
        if which.snapshot:
            data["message_snapshots"] = [{"message": _body(world, which.snapshot)}]
        elif not nested and which.type in (MessageType.REPLY, MessageType.THREAD_STARTER):
            data["referenced_message"] = None if target.deleted else message(world, target, nested=True)
    return data


def _interaction_metadata(
    world: World, id: int, kind: InteractionType, by: User, source: LoopbackMessage | None
) -> Json:
    data = {"id": str(id), "type": int(kind), "user": user(by)}
    data["authorizing_integration_owners"] = {"0": str(world.guild_id)}
    if kind is InteractionType.COMPONENT and source:
        data["interacted_message_id"] = str(source.id)
    if kind is InteractionType.MODAL_SUBMIT:
        opener = InteractionType.COMPONENT if source else InteractionType.COMMAND
        data["triggering_interaction_metadata"] = _interaction_metadata(world, id, opener, by, source)
    return data


def _reaction(world: World, text: str, users: list[int]) -> Json:
    return {
        "emoji": emoji(text),
        "count": len(users),
        "count_details": {"burst": 0, "normal": len(users)},
        "burst_colors": [],
        "me_burst": False,
        "me": world.bot_id in users,
    }


def without_content(world: World, data: Json) -> Json:
    """Return a message as a bot without the message-content intent gets it."""
    if data.get("referenced_message"):
        data = data | {"referenced_message": without_content(world, data["referenced_message"])}
    involved = [data["author"], *data["mentions"]]
    if int(data["channel_id"]) in world.dms or any(each["id"] == str(world.bot_id) for each in involved):
        return data
    blank: Json = {"content": "", "attachments": [], "embeds": [], "components": []}
    if "message_snapshots" in data:
        data = data | {
            "message_snapshots": [{"message": each["message"] | blank} for each in data["message_snapshots"]]
        }
    return data | blank


def fetched(world: World, which: LoopbackMessage) -> Json:
    """Return a message object for REST, without its content if the bot lacks that intent."""
    data = message(world, which)
    return data if world.message_content else without_content(world, data)


def audit_entry(entry: AuditEntry) -> Json:
    """Return an audit log entry object."""
    return {
        "id": str(entry.id),
        "action_type": entry.action,
        "user_id": str(entry.user_id),
        "target_id": str(entry.target_id),
        "changes": entry.changes,
    }
