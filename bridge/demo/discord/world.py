"""One server's state, who may do what in it, and the announcing of changes."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field

from bridge.demo.discord.clock import LoopbackClock
from bridge.demo.discord.model import (
    Attachment,
    AuditEntry,
    Change,
    Channel,
    ChannelType,
    Intent,
    Interaction,
    Json,
    LoopbackMessage,
    Permission,
    Role,
    Thread,
    User,
)
from bridge.demo.discord.ratelimits import RateLimits
from bridge.demo.discord.refusals import Code, Refusal

TOKEN = "bG9vcGJhY2stZGlzY29yZC1ib3Q.Gloop0.this-token-works-only-on-the-loopback-00"
INVITE = 326417632448 | 1 << 51
API = "/api/v10"
EVERYTHING = (1 << 53) - 1
ORDINARY = int(
    Permission.VIEW_CHANNEL
    | Permission.SEND_MESSAGES
    | Permission.SEND_MESSAGES_IN_THREADS
    | Permission.READ_MESSAGE_HISTORY
    | Permission.ADD_REACTIONS
    | Permission.ATTACH_FILES
    | Permission.EMBED_LINKS
    | Permission.MENTION_EVERYONE
    | Permission.CREATE_PUBLIC_THREADS
    | Permission.CREATE_PRIVATE_THREADS
    | Permission.USE_APPLICATION_COMMANDS
)


@dataclass(slots=True)
class Rules:
    """Numbers that Discord does not publish, or that a test wants smaller. Times are in seconds."""

    nonce_window: float = 180  # documented only as "a few minutes"
    resume_window: float = 180  # and 5000 events
    heartbeat_interval: float = 41.25
    interaction_deadline: float = 3
    audit_lag: float = 0  # every close by a person or bot has an entry, and auto-archiving has none
    idle_archive: float | None = None  # None: each thread's auto_archive_duration
    active_threads: int = 1000  # reopening counts too
    file_size: int = 10 * 1024 * 1024  # the lower of the published limits
    attachment_lifetime: float = 24 * 3600
    latency: float = 0  # the most that a request, and separately its answer, spends on the way
    event_lag: float = 0  # the same for a gateway event; events keep their order
    repeated_events: float = 0  # the share of events about messages and threads that come twice
    automod_words: list[str] = field(default_factory=list)  # matched as substrings, and only for the bot
    harmful_links: list[str] = field(default_factory=list)  # likewise
    are_uploads_limited: bool = False  # as Discord does to a server that it distrusts
    member_count_lag: float = 0  # before the approximate count includes someone who has joined


class World:
    """All of the simulated server's state, and its permission rules."""

    def __init__(
        self, clock: LoopbackClock, *, joined: bool, message_content: bool, team: bool, rate_limits: bool
    ) -> None:
        self.clock = clock
        self.rules = Rules()
        self.chance = random.Random(0)
        self.rate_limits = RateLimits(clock, enabled=rate_limits)
        self.joined = joined
        self.message_content = message_content  # the switch in the developer portal
        self.members_intent = False
        self.token = TOKEN
        self.identifies = 0
        self.origin = ""

        self.guild_id = clock.snowflake()
        self.team_id = clock.snowflake() if team else None
        self.bot_role = Role(clock.snowflake(), "Bridge", INVITE)
        # People have a role of their own, so that taking a permission from the bot leaves theirs.
        # Only these two roles see the channels, which are therefore private until `show_to_everyone`.
        self.people_role = Role(clock.snowflake(), "People", ORDINARY)
        everyone = Role(self.guild_id, "@everyone", ORDINARY & ~Permission.VIEW_CHANNEL.value)
        self.roles = {role.id: role for role in (everyone, self.people_role, self.bot_role)}
        self.bot = User(clock.snowflake(), "bridge", bot=True, ours=True, roles=[self.bot_role.id])
        self.bot_id = self.bot.id
        self.users = {self.bot_id: self.bot}
        self.owner_id = self.add_user("owner").id
        self.stranger_id = self.add_user("stranger").id

        self.channel_id = clock.snowflake()
        self.channels = {self.channel_id: Channel(self.channel_id, "cursor")}
        self.threads: dict[int, Thread] = {}
        self.last_archived_at = 0.0
        self.dms: dict[int, Channel] = {}
        self.messages: dict[int, LoopbackMessage] = {}
        self.attachments: dict[int, Attachment] = {}
        self.nonces: dict[str, LoopbackMessage] = {}
        self.audit_log: list[AuditEntry] = []
        self.audit_backlog: list[AuditEntry] = []
        self.commands: dict[int | None, list[Json]] = {}  # by guild id; None holds the global ones
        self.commands_created: list[float] = []
        self.interactions: dict[str, Interaction] = {}  # by token

        self.listeners: list[Callable[[Change], None]] = []
        self.subscribers: list[Callable[[str, Json, Intent], None]] = []

    @property
    def api_url(self) -> str:
        """The base URL of the REST API."""
        return self.origin + API

    @property
    def gateway_url(self) -> str:
        """The URL of the gateway's WebSocket."""
        return self.origin.replace("http", "ws", 1) + "/gateway"

    def add_user(self, name: str, *, bot: bool = False, webhook: bool = False) -> User:
        """Add a person, a bot or a webhook to the server."""
        user = User(self.clock.snowflake(), name, bot=bot or webhook, webhook=webhook, roles=[self.people_role.id])
        self.users[user.id] = user
        return user

    @property
    def members(self) -> list[User]:
        """The users who are in the server now."""
        present = (user for user in self.users.values() if not (user.webhook or user.has_left))
        return [user for user in present if self.joined or not user.ours]

    def find(self, channel_id: int) -> Channel:
        """Return a thread, channel or DM by id, or refuse it as unknown."""
        for kind in (self.threads, self.channels, self.dms):
            if channel_id in kind:
                return kind[channel_id]
        raise Refusal(Code.UNKNOWN_CHANNEL)

    def permissions(self, user: User, channel: Channel | None = None) -> int:
        """Return a user's permission bits in a channel, or in the server if it is None."""
        if channel and channel.type is ChannelType.DM:
            return ORDINARY | Permission.PIN_MESSAGES.value
        if user.has_left or (user.ours and not self.joined):
            return 0
        held = self.roles[self.guild_id].permissions
        for role_id in user.roles:
            held |= self.roles[role_id].permissions
        if user.id == self.owner_id or held & Permission.ADMINISTRATOR.value:
            return EVERYTHING
        if channel is None:
            return held
        overwrites = (channel.parent if isinstance(channel, Thread) else channel).overwrites
        for level in ([self.guild_id], user.roles, [user.id]):
            allowed = denied = 0
            for allow, deny in (overwrites[target] for target in level if target in overwrites):
                allowed, denied = allowed | allow, denied | deny
            held = held & ~denied | allowed
        return held if held & Permission.VIEW_CHANNEL.value else 0

    def may(self, user: User, channel: Channel | None, permission: Permission) -> bool:
        """Return whether a user has all of those permissions in a channel."""
        return self.permissions(user, channel) & permission.value == permission.value

    def sees(self, user: User, channel: Channel) -> bool:
        """Return whether a user can view a channel or thread."""
        if (
            isinstance(channel, Thread)
            and channel.type is ChannelType.PRIVATE_THREAD
            and user.id not in channel.members
        ):
            return self.may(user, channel, Permission.MANAGE_THREADS)
        return self.may(user, channel, Permission.VIEW_CHANNEL)

    def require(self, user: User, channel: Channel | None, permission: Permission | None = None) -> None:
        """Refuse unless the user can see the channel and has the permission."""
        if channel and not self.sees(user, channel):
            raise Refusal(Code.MISSING_ACCESS)
        if permission and not self.may(user, channel, permission):
            raise Refusal(Code.MISSING_PERMISSIONS)

    def require_unlocked(self, user: User, channel: Channel) -> None:
        """Refuse if the thread is locked and the user cannot manage threads."""
        if isinstance(channel, Thread) and channel.locked and not self.may(user, channel, Permission.MANAGE_THREADS):
            raise Refusal(Code.LOCKED)

    def require_active(self, user: User, channel: Channel) -> None:
        """Refuse if the thread is archived, or locked to this user."""
        if isinstance(channel, Thread) and channel.archived:
            raise Refusal(Code.ARCHIVED)
        self.require_unlocked(user, channel)

    def moderate(self, user: User, text: str, reason: Code) -> None:
        """Refuse the bot's text if it holds an AutoMod word or a harmful link."""
        if user.ours and any(word.casefold() in text.casefold() for word in self.rules.automod_words):
            raise Refusal(reason)
        if user.ours and any(link in text for link in self.rules.harmful_links):
            raise Refusal(Code.HARMFUL_LINK)

    def emit(self, name: str, data: Json, intent: Intent = Intent.GUILDS, where: Channel | None = None) -> None:
        """Send a gateway event, unless it happened where the bot cannot see."""
        if where and where.type is ChannelType.DM:
            intent = Intent(intent << 3)  # each direct-message intent is three bits above its twin
        if self.sees(self.bot, where) if where else self.joined:
            for subscriber in self.subscribers:
                subscriber(name, data, intent)

    def changed(self, change: Change) -> None:
        """Pass a change to every listener."""
        for listener in self.listeners:
            listener(change)
