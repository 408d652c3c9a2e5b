"""The rules of application commands and of answering an interaction."""

import secrets
from collections.abc import Sequence

import msgspec

from bridge.demo.discord import limits, messages, payloads
from bridge.demo.discord.clock import created_at
from bridge.demo.discord.messages import Draft
from bridge.demo.discord.model import (
    Channel,
    File,
    Flag,
    Intent,
    Interaction,
    InteractionType,
    Json,
    LoopbackMessage,
    MessageType,
    User,
)
from bridge.demo.discord.refusals import Code, Refusal, check
from bridge.demo.discord.world import World

TOKEN_LIFETIME = 15 * 60
ANSWER, DEFER, DEFER_UPDATE, UPDATE, CHOICES, MODAL = 4, 5, 6, 7, 8, 9


class Callback(msgspec.Struct):
    """The body of the bot's first response to an interaction."""

    type: int
    data: Json | None = None


def sync(world: World, scope: int | None, given: list[Json]) -> list[Json]:
    """Replace the whole set. A command keeps its id for as long as its name stays."""
    for command in limits.counted(given, "commands", 110):
        limits.command(command)
    names = [(command.get("type", 1), command.get("name")) for command in given]
    check(len(set(names)) == len(names), "name", "Application command names must be unique")
    ids = {(command["type"], command["name"]): command["id"] for command in world.commands.get(scope, [])}
    now = world.clock.now()
    created = [at for at in world.commands_created if at > now - 24 * 3600] + [now] * len(set(names) - set(ids))
    if len(created) > 200:
        raise Refusal(Code.TOO_MANY_COMMANDS)
    world.commands_created = created
    world.commands[scope] = []
    for name, command in zip(names, given, strict=True):
        permissions = command.get("default_member_permissions")
        stored = {key: value for key, value in command.items() if value not in (None, [])} | {
            "id": ids.get(name) or str(world.clock.snowflake()),
            "application_id": str(world.bot_id),
            "version": str(world.clock.snowflake()),
            "default_member_permissions": None if permissions is None else str(permissions),
        }
        in_guild = {"guild_id": str(scope)} if scope else {}
        world.commands[scope].append({"type": 1, "description": ""} | stored | in_guild)
    return world.commands[scope]


def begin(
    world: World, by: User, channel: Channel, kind: InteractionType, data: Json, message: LoopbackMessage | None = None
) -> Interaction:
    """Create a user's interaction, and send it to the bot."""
    world.require(by, channel)
    world.require_active(by, channel)
    interaction = Interaction(world.clock.snowflake(), kind, by, channel, secrets.token_urlsafe(24), data, message)
    world.interactions[interaction.token] = interaction
    event = {
        "id": str(interaction.id),
        "application_id": str(world.bot_id),
        "type": int(kind),
        "token": interaction.token,
        "version": 1,
        "data": data,
        "channel": payloads.channel(world, channel),
        "app_permissions": str(world.permissions(world.bot, channel)),
        "locale": "en-US",
        "entitlements": [],
        "authorizing_integration_owners": {"0": str(world.guild_id)},
        "attachment_size_limit": world.rules.file_size,
        **payloads.place(world, channel),
    }
    if channel.recipient:
        event |= {"context": 1, "user": payloads.user(by)}
    else:
        member = payloads.member(by) | {"permissions": str(world.permissions(by, channel))}
        guild = {"id": str(world.guild_id), "locale": "en-US", "features": []}
        event |= {"context": 0, "member": member, "guild": guild, "guild_locale": "en-US"}
    if message:
        event["message"] = payloads.message(world, message)
    world.emit("INTERACTION_CREATE", event, Intent(0))
    return interaction


def overdue(world: World, interaction: Interaction) -> bool:
    """Return whether the bot has missed the deadline for a first response, and mark the interaction if so."""
    if not interaction.answered and world.clock.now() - created_at(interaction.id) > world.rules.interaction_deadline:
        interaction.expired = True
    return interaction.expired


def respond(world: World, id: int, token: str, callback: Callback, files: Sequence[File]) -> Json:
    """Apply the bot's first response to an interaction, and return the callback's result."""
    interaction = world.interactions.get(token)
    if interaction is None or interaction.id != id:
        raise Refusal(Code.UNKNOWN_INTERACTION)
    interaction.attempts += 1
    if interaction.answered:
        raise Refusal(Code.ALREADY_ANSWERED)
    if overdue(world, interaction):
        raise Refusal(Code.UNKNOWN_INTERACTION)
    allowed = _allowed(interaction)
    check(callback.type in allowed, "type", f"Value must be one of {allowed}.")
    _apply(world, interaction, callback.type, callback.data or {}, files)
    interaction.answered = True
    interaction.deferred = callback.type in (DEFER, DEFER_UPDATE)

    summary: Json = {"id": str(id), "type": int(interaction.type)}
    if not (message := interaction.original):
        return {"interaction": summary}
    summary["response_message_id"] = str(message.id)
    summary |= {"response_message_loading": message.loading, "response_message_ephemeral": message.ephemeral}
    if interaction.deferred:
        return {"interaction": summary}
    return {"interaction": summary, "resource": {"type": callback.type, "message": payloads.message(world, message)}}


def _allowed(interaction: Interaction) -> list[int]:
    if interaction.type is InteractionType.AUTOCOMPLETE:
        return [CHOICES]
    updates = [DEFER_UPDATE, UPDATE] if interaction.message else []
    if interaction.type is InteractionType.MODAL_SUBMIT:
        return [ANSWER, DEFER, DEFER_UPDATE, *updates[1:]]
    return [ANSWER, DEFER, *updates, MODAL]


def _apply(world: World, interaction: Interaction, kind: int, data: Json, files: Sequence[File]) -> None:
    if kind == CHOICES:
        choices = limits.parse(data.get("choices"), list[Json])
        limits.choices(choices)
        interaction.choices = choices
    elif kind == MODAL:
        interaction.modal = limits.modal(data)
    elif kind in (ANSWER, DEFER):
        interaction.original = _answer(world, interaction, limits.parse(data, Draft), files, loading=kind == DEFER)
    else:
        if kind == UPDATE and interaction.message:
            messages.edit(world, world.bot, interaction.message, limits.parse(data, Draft), files)
        interaction.original = interaction.message


def _answer(
    world: World, interaction: Interaction, draft: Draft, files: Sequence[File], *, loading: bool = False
) -> LoopbackMessage:
    flags = (draft.flags or 0) & (messages.SENDABLE | Flag.EPHEMERAL).value | (Flag.LOADING.value if loading else 0)
    if interaction.channel.deleted:
        raise Refusal(Code.UNKNOWN_CHANNEL)
    if not flags & Flag.EPHEMERAL:
        world.require_active(world.bot, interaction.channel)
    kind = MessageType.COMMAND_ANSWER if interaction.type is InteractionType.COMMAND else MessageType.DEFAULT
    message = LoopbackMessage(0, interaction.channel, world.bot, type=kind, flags=flags, interaction=interaction)
    if not loading:
        message = messages.compose(world, message, draft, files)
    message.id = world.clock.snowflake()
    interaction.answers.append(message)
    return messages.store(world, message)


def by_token(world: World, token: str) -> Interaction:
    """Return the answered interaction that has this token. Refuses an unknown or expired one."""
    interaction = world.interactions.get(token)
    if interaction is None or not interaction.answered:
        raise Refusal(Code.UNKNOWN_WEBHOOK)
    if world.clock.now() - created_at(interaction.id) > TOKEN_LIFETIME:
        raise Refusal(Code.EXPIRED_WEBHOOK)
    return interaction


def follow_up(world: World, interaction: Interaction, draft: Draft, files: Sequence[File]) -> LoopbackMessage:
    """Post a further answer, or fill in the deferred one if it is still loading."""
    # The first follow-up replaces "thinking…", and so is as private as the deferral was, whatever it asks for.
    # Discord has deprecated this, and ignores the follow-up's other flags too.
    if interaction.original and interaction.original.loading and not interaction.original.deleted:
        return messages.edit(world, world.bot, interaction.original, msgspec.structs.replace(draft, flags=None), files)
    return _answer(world, interaction, draft, files)


def find_answer(interaction: Interaction, name: str) -> LoopbackMessage:
    """Return an interaction's answer by its message id or `@original`."""
    for message in filter(None, [interaction.original, *interaction.answers]):
        if not message.deleted and (
            name == str(message.id) or (name == "@original" and message is interaction.original)
        ):
            return message
    raise Refusal(Code.UNKNOWN_MESSAGE)
