"""The REST routes, named as in Discord's OpenAPI file. Each acts as the bot and returns JSON, or None for 204."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from bridge.demo.discord import audit, channels, interactions, limits, messages, payloads, sending, threads
from bridge.demo.discord.clock import created_at
from bridge.demo.discord.faults import Request
from bridge.demo.discord.messages import Draft
from bridge.demo.discord.model import Change, Channel, ChannelType, Json, LoopbackMessage, Permission, Thread, User
from bridge.demo.discord.refusals import Code, Refusal, check
from bridge.demo.discord.world import World

T = TypeVar("T")

CHANNEL = "/channels/{channel_id}"
MESSAGES = CHANNEL + "/messages"
MESSAGE = MESSAGES + "/{message_id}"
GUILD = "/guilds/{guild_id}"
WEBHOOK = "/webhooks/{webhook_id}/{webhook_token}"
ANSWERS = WEBHOOK + "/messages/@original", WEBHOOK + "/messages/{message_id}"
COMMANDS = "/applications/{application_id}/commands", "/applications/{application_id}" + GUILD + "/commands"
THREAD_MEMBER = CHANNEL + "/thread-members/@me", CHANNEL + "/thread-members/{user_id}"


@dataclass(frozen=True, slots=True)
class Call:
    """A REST request as its handler sees it. Each lookup refuses the request if it fails."""

    world: World
    request: Request
    parts: dict[str, str]

    def body(self, shape: type[T]) -> T:
        """Return the JSON body as `shape`."""
        return limits.parse(self.request.body, shape)

    def number(self, name: str) -> int | None:
        """Return an integer from the query, or None if it is absent."""
        return limits.parse(self.request.query[name], int) if name in self.request.query else None

    def limit(self, default: int, maximum: int = 100, minimum: int = 1) -> int:
        """Return the query's `limit`, which must be within bounds, or else `default`."""
        limit = self.number("limit")
        check(limit is None or minimum <= limit <= maximum, "limit", f"Must be between {minimum} and {maximum}.")
        return limit or default

    def guild(self) -> World:
        """Return the world, if the path names its server and the bot is in it."""
        if int(self.parts["guild_id"]) != self.world.guild_id or not self.world.joined:
            raise Refusal(Code.UNKNOWN_GUILD)
        return self.world

    def channel(self) -> Channel:
        """Return the path's channel, which the bot must be able to see."""
        channel = self.world.find(int(self.parts["channel_id"]))
        self.world.require(self.world.bot, channel)
        return channel

    def thread(self) -> Thread:
        """Return the path's channel, which must be a thread."""
        if not isinstance(channel := self.channel(), Thread):
            raise Refusal(Code.WRONG_CHANNEL_TYPE)
        return channel

    def message(self) -> LoopbackMessage:
        """Return the path's message."""
        return messages.find(self.world, self.channel(), int(self.parts["message_id"]))

    def user(self, unknown: Code = Code.UNKNOWN_MEMBER) -> User:
        """Return the path's user, or the bot if it names none."""
        user = self.world.users.get(int(self.parts.get("user_id", self.world.bot_id)))
        if user is None or user.webhook:
            raise Refusal(unknown)
        return user


Handler = Callable[[Call], Any]


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A path's pattern, with its handler and its status on success."""

    template: str
    pattern: re.Pattern[str]
    handler: Handler
    status: int


ROUTES: dict[str, list[Endpoint]] = {}


def route(methods: str, *templates: str, status: int = 200) -> Callable[[Handler], Handler]:
    """Register the decorated handler for those methods and path templates."""

    def register(handler: Handler) -> Handler:
        for template in templates:
            pattern = re.sub(r"\{(\w+_id)\}", r"(?P<\1>[0-9]{1,20})", template)
            pattern = re.sub(r"\{([a-z_]+)\}", r"(?P<\1>[^/]+)", pattern)
            for method in methods.split():
                ROUTES.setdefault(method, []).append(Endpoint(template, re.compile(pattern), handler, status))
        return handler

    return register


def resolve(request: Request) -> tuple[Endpoint | None, dict[str, str]]:
    """Return the endpoint that matches a request, or None, and the path's parameters."""
    for each in ROUTES.get(request.method, []):
        if match := each.pattern.fullmatch(request.path):
            return each, match.groupdict()
    return None, {}


@route("GET", "/users/@me")
def _me(call: Call) -> Json:
    return payloads.me(call.world)


@route("GET", "/users/{user_id}")
def _user(call: Call) -> Json:
    return payloads.user(call.user(Code.UNKNOWN_USER))


@route("GET", "/oauth2/applications/@me", "/applications/@me")
def _application(call: Call) -> Json:
    return payloads.application(call.world)


@route("GET", "/gateway", "/gateway/bot")
def _gateway(call: Call) -> Json:
    data: Json = {"url": call.world.gateway_url}
    if call.request.path.endswith("/bot"):
        left = max(0, 1000 - call.world.identifies)
        budget = {"total": 1000, "remaining": left, "reset_after": 86_400_000, "max_concurrency": 1}
        data |= {"shards": 1, "session_start_limit": budget}
    return data


@route("GET", "/users/@me/guilds")
def _guilds(call: Call) -> list[Json]:
    world = call.world
    if not world.joined or not (call.number("after") or 0) < world.guild_id < (call.number("before") or 1 << 64):
        return []
    return [payloads.guild_summary(world) | {"owner": False, "permissions": str(world.permissions(world.bot))}]


@route("POST", "/users/@me/channels")
def _open_dm(call: Call) -> Json:
    user = call.world.users.get(limits.parse(call.body(Json).get("recipient_id"), int))
    if user is None:
        raise Refusal(Code.UNKNOWN_USER)
    return payloads.channel(call.world, channels.direct(call.world, user))


@route("GET", GUILD)
def _guild(call: Call) -> Json:
    world = call.guild()
    if call.request.query.get("with_counts", "").lower() not in ("1", "true"):
        return payloads.guild(world)
    counted_until = world.clock.now() - world.rules.member_count_lag
    newcomers = [user for user in world.members if user.id > world.channel_id and created_at(user.id) > counted_until]
    lagging = len(newcomers) if world.rules.member_count_lag else 0
    return payloads.guild(world) | {"approximate_member_count": len(world.members) - lagging}


@route("GET", GUILD + "/roles")
def _roles(call: Call) -> list[Json]:
    return [payloads.role(call.world, role) for role in call.guild().roles.values()]


@route("GET", GUILD + "/members")
def _members(call: Call) -> list[Json]:
    if not call.guild().members_intent:
        raise Refusal(Code.MISSING_ACCESS)
    after = call.number("after") or 0
    return [payloads.member(user) for user in call.world.members if user.id > after][: call.limit(1, 1000)]


@route("GET", GUILD + "/members/{user_id}")
def _member(call: Call) -> Json:
    if call.user() not in call.guild().members:
        raise Refusal(Code.UNKNOWN_MEMBER)
    return payloads.member(call.user())


@route("GET", GUILD + "/channels")
def _channels(call: Call) -> list[Json]:
    world = call.guild()
    return [payloads.channel(world, each) for each in world.channels.values() if world.sees(world.bot, each)]


@route("POST", GUILD + "/channels", status=201)
def _create_channel(call: Call) -> Json:
    return payloads.channel(call.world, channels.create(call.guild(), call.world.bot, call.body(channels.ChannelEdit)))


@route("GET", GUILD + "/threads/active")
def _active_threads(call: Call) -> Json:
    return payloads.thread_list(call.guild(), payloads.active_threads(call.world)[::-1])


@route("GET", GUILD + "/audit-logs")
def _audit_log(call: Call) -> Json:
    world = call.guild()
    world.require(world.bot, None, Permission.VIEW_AUDIT_LOG)
    action, user_id, target_id, before, after = map(
        call.number, ("action_type", "user_id", "target_id", "before", "after")
    )
    entries = [
        entry
        for entry in audit.visible(world)
        if action in (None, entry.action) and user_id in (None, entry.user_id) and target_id in (None, entry.target_id)
        if (after or 0) < entry.id < (before or 1 << 64)
    ]
    entries = (entries[::-1] if after is None else entries)[: call.limit(50)]
    targets = {entry.target_id for entry in entries} & world.threads.keys()
    unused = ("integrations", "webhooks", "guild_scheduled_events", "application_commands", "auto_moderation_rules")
    return {name: [] for name in unused} | {
        "audit_log_entries": [payloads.audit_entry(entry) for entry in entries],
        "users": [payloads.user(world.users[each]) for each in {entry.user_id for entry in entries}],
        "threads": [payloads.channel(world, world.threads[each]) for each in targets],
    }


@route("GET", CHANNEL)
def _channel(call: Call) -> Json:
    return payloads.channel(call.world, call.channel())


@route("PATCH", CHANNEL)
def _edit_channel(call: Call) -> Json:
    if isinstance(channel := call.channel(), Thread):
        threads.update(call.world, call.world.bot, channel, call.body(threads.ThreadEdit))
    else:
        channels.update(call.world, call.world.bot, channel, call.body(channels.ChannelEdit))
    return payloads.channel(call.world, channel)


@route("DELETE", CHANNEL)
def _delete_channel(call: Call) -> Json:
    if isinstance(channel := call.channel(), Thread):
        threads.delete(call.world, call.world.bot, channel)
    else:
        channels.delete(call.world, call.world.bot, channel)
    return payloads.channel(call.world, channel)


@route("POST", CHANNEL + "/typing")
def _typing(call: Call) -> None:
    sending.require_can_send(call.world, call.world.bot, channel := call.channel())
    channel.typing_until = call.world.clock.now() + 10
    call.world.changed(Change("typing", channel))


@route("GET", MESSAGES)
def _history(call: Call) -> list[Json]:
    world, channel = call.world, call.channel()
    if not world.may(world.bot, channel, Permission.READ_MESSAGE_HISTORY):
        return []
    before, after, around = map(call.number, ("before", "after", "around"))
    page = messages.page(channel, call.limit(50), before=before, after=after, around=around)
    return [payloads.fetched(world, message) for message in page]


@route("POST", MESSAGES)
def _send(call: Call) -> Json:
    message = sending.send(call.world, call.world.bot, call.channel(), call.body(Draft), call.request.files)
    return payloads.fetched(call.world, message) | ({} if message.nonce is None else {"nonce": message.nonce})


@route("GET", MESSAGE)
def _message(call: Call) -> Json:
    if not call.world.may(call.world.bot, call.channel(), Permission.READ_MESSAGE_HISTORY):
        raise Refusal(Code.MISSING_ACCESS)
    return payloads.fetched(call.world, call.message())


@route("PATCH", MESSAGE)
def _edit(call: Call) -> Json:
    world, message = call.world, call.message()
    if world.rate_limits.enabled and world.clock.now() - message.created_at > 3600:
        world.rate_limits.spend("old", message.channel.id, world.rate_limits.old_edits, scope="shared", code=30046)
    messages.edit(world, world.bot, message, call.body(Draft), call.request.files)
    threads.join_mentioned(world, message)
    return payloads.fetched(world, message)


@route("DELETE", MESSAGE)
def _delete(call: Call) -> None:
    messages.delete(call.world, call.world.bot, call.message())


@route("PUT DELETE", MESSAGE + "/reactions/{emoji_name}/@me")
def _react(call: Call) -> None:
    adding = call.request.method == "PUT"
    messages.react(call.world, call.world.bot, call.message(), call.parts["emoji_name"], add=adding)


@route("PUT DELETE", MESSAGES + "/pins/{message_id}")
def _pin(call: Call) -> None:
    messages.pin(call.world, call.world.bot, call.message(), pinned=call.request.method == "PUT")


@route("POST", MESSAGE + "/threads", status=201)
def _thread_from_message(call: Call) -> Json:
    thread = threads.from_message(call.world, call.world.bot, call.message(), call.body(threads.NewThread))
    return payloads.channel(call.world, thread)


@route("POST", CHANNEL + "/threads", status=201)
def _start_thread(call: Call) -> Json:
    world = call.world
    thread = threads.start(world, world.bot, call.channel(), call.body(threads.NewThread), call.request.files)
    first = {"message": payloads.fetched(world, thread.starter)} if thread.starter else {}
    return payloads.channel(world, thread) | first


@route("GET", *(CHANNEL + f"/threads/archived/{kind}" for kind in ("public", "private")))
def _archived_threads(call: Call) -> Json:
    world, parent, private = call.world, call.channel(), call.request.path.endswith("private")
    world.require(world.bot, parent, Permission.READ_MESSAGE_HISTORY)
    if private:
        world.require(world.bot, parent, Permission.MANAGE_THREADS)
    found = [
        thread
        for thread in world.threads.values()
        if thread.archived and thread.parent is parent and (thread.type is ChannelType.PRIVATE_THREAD) == private
    ]
    if "before" in call.request.query:
        before = payloads.iso(limits.parse(call.request.query["before"], datetime).timestamp())
        found = [thread for thread in found if payloads.iso(thread.archive_timestamp) < before]
    found.sort(key=lambda thread: -thread.archive_timestamp)
    limit = call.limit(50, minimum=2)
    return payloads.thread_list(world, found[:limit], more=len(found) > limit)


@route("PUT DELETE", *THREAD_MEMBER)
def _set_thread_member(call: Call) -> None:
    threads.set_member(call.world, call.world.bot, call.thread(), call.user(), member=call.request.method == "PUT")


@route("GET", THREAD_MEMBER[1])
def _thread_member(call: Call) -> Json:
    if call.user().id not in call.thread().members:
        raise Refusal(Code.UNKNOWN_MEMBER)
    return payloads.thread_member(call.thread(), call.user().id)


@route("GET", CHANNEL + "/thread-members")
def _thread_members(call: Call) -> list[Json]:
    return [payloads.thread_member(call.thread(), user_id) for user_id in call.thread().members]


@route("GET PUT", *COMMANDS)
def _commands(call: Call) -> list[Json]:
    world = call.world
    scope = int(call.parts["guild_id"]) if "guild_id" in call.parts else None
    if int(call.parts["application_id"]) != world.bot_id or (scope and not (world.joined and scope == world.guild_id)):
        raise Refusal(Code.MISSING_ACCESS)
    if call.request.method == "PUT":
        return interactions.sync(world, scope, call.body(list[Json]))
    return world.commands.get(scope, [])


@route("POST", "/interactions/{interaction_id}/{interaction_token}/callback")
def _respond(call: Call) -> Json | None:
    id, token = int(call.parts["interaction_id"]), call.parts["interaction_token"]
    result = interactions.respond(call.world, id, token, call.body(interactions.Callback), call.request.files)
    return result if call.request.query.get("with_response", "").lower() in ("1", "true") else None


@route("POST", WEBHOOK)
def _follow_up(call: Call) -> Json:
    interaction = interactions.by_token(call.world, call.parts["webhook_token"])
    message = interactions.follow_up(call.world, interaction, call.body(Draft), call.request.files)
    return payloads.message(call.world, message)


@route("GET PATCH DELETE", *ANSWERS)
def _answer(call: Call) -> Json | None:
    world = call.world
    interaction = interactions.by_token(world, call.parts["webhook_token"])
    message = interactions.find_answer(interaction, call.parts.get("message_id", "@original"))
    if call.request.method == "DELETE":
        messages.delete(world, world.bot, message)
        return None
    if call.request.method == "PATCH":
        messages.edit(world, world.bot, message, call.body(Draft), call.request.files)
    return payloads.message(world, message)
