"""What the loopback Discord holds. Tests read these objects; only the server changes them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum, IntFlag
from typing import Any, Literal

from bridge.demo.discord.clock import created_at

Json = dict[str, Any]


class Permission(IntFlag):
    """The permission bits that are simulated."""

    ADMINISTRATOR = 1 << 3
    MANAGE_CHANNELS = 1 << 4
    ADD_REACTIONS = 1 << 6
    VIEW_AUDIT_LOG = 1 << 7
    VIEW_CHANNEL = 1 << 10
    SEND_MESSAGES = 1 << 11
    MANAGE_MESSAGES = 1 << 13
    EMBED_LINKS = 1 << 14
    ATTACH_FILES = 1 << 15
    READ_MESSAGE_HISTORY = 1 << 16
    MENTION_EVERYONE = 1 << 17
    USE_APPLICATION_COMMANDS = 1 << 31
    MANAGE_THREADS = 1 << 34
    CREATE_PUBLIC_THREADS = 1 << 35
    CREATE_PRIVATE_THREADS = 1 << 36
    SEND_MESSAGES_IN_THREADS = 1 << 38
    PIN_MESSAGES = 1 << 51


class Intent(IntFlag):
    """The gateway intents that are simulated."""

    GUILDS = 1 << 0
    MEMBERS = 1 << 1
    MODERATION = 1 << 2
    PRESENCES = 1 << 8
    MESSAGES = 1 << 9
    REACTIONS = 1 << 10
    TYPING = 1 << 11
    DIRECT_MESSAGES = 1 << 12
    DIRECT_REACTIONS = 1 << 13
    DIRECT_TYPING = 1 << 14
    MESSAGE_CONTENT = 1 << 15


class Flag(IntFlag):
    """The message flags that are simulated."""

    NO_PREVIEWS = 1 << 2
    HAS_THREAD = 1 << 5
    EPHEMERAL = 1 << 6
    LOADING = 1 << 7
    SILENT = 1 << 12
    VOICE = 1 << 13
    HAS_SNAPSHOT = 1 << 14
    COMPONENTS_V2 = 1 << 15


class ChannelType(IntEnum):
    """Discord's numbers for the types of channel."""

    TEXT = 0
    DM = 1
    PUBLIC_THREAD = 11
    PRIVATE_THREAD = 12
    FORUM = 15


class MessageType(IntEnum):
    """Discord's numbers for the types of message."""

    DEFAULT = 0
    MEMBER_ADDED = 1
    MEMBER_REMOVED = 2
    RENAMED = 4
    PINNED = 6
    THREAD_CREATED = 18
    REPLY = 19
    COMMAND_ANSWER = 20
    THREAD_STARTER = 21


class InteractionType(IntEnum):
    """Discord's numbers for the types of interaction."""

    COMMAND = 2
    COMPONENT = 3
    AUTOCOMPLETE = 4
    MODAL_SUBMIT = 5


@dataclass(slots=True, eq=False)
class User:
    """A person, a bot or a webhook."""

    id: int
    name: str
    bot: bool = False
    webhook: bool = False
    ours: bool = False  # the bot that the server's token belongs to
    blocks_bot: bool = False
    has_left: bool = False
    roles: list[int] = field(default_factory=list, repr=False)


@dataclass(slots=True)
class Role:
    """A role in the server, with its permission bits."""

    id: int
    name: str
    permissions: int


@dataclass(slots=True)
class Tag:
    """A tag that a forum offers for its posts."""

    id: int
    name: str
    moderated: bool = False
    emoji: str | None = None


@dataclass(frozen=True, slots=True)
class File:
    """Something to upload."""

    filename: str
    data: bytes = field(repr=False)
    content_type: str | None = None


@dataclass(frozen=True, slots=True)
class Attachment:
    """A stored file of a message."""

    id: int
    filename: str
    data: bytes = field(repr=False)
    content_type: str | None


@dataclass(slots=True, eq=False, repr=False)
class LoopbackMessage:
    """A message as the server holds it."""

    id: int
    channel: Channel
    author: User
    content: str = ""
    type: MessageType = MessageType.DEFAULT
    flags: int = 0
    embeds: list[Json] = field(default_factory=list)
    components: list[Json] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)
    reacted: dict[str, list[int]] = field(default_factory=dict)  # emoji: user ids
    mentions: tuple[int, ...] = ()  # after allowed_mentions, as of the last edit
    mention_roles: tuple[int, ...] = ()
    mention_everyone: bool = False
    pinged: tuple[int, ...] = ()  # whose phone buzzed: neither a silent message nor an edit does that
    nonce: str | int | None = None
    reference: LoopbackMessage | None = None  # what it replies to, forwards, or starts a thread from
    snapshot: LoopbackMessage | None = None  # the forwarded message as it was then
    interaction: Interaction | None = None
    edits: int = 0
    edited_at: float | None = None
    pinned: bool = False
    deleted: bool = False

    def __repr__(self) -> str:
        text = self.text if len(self.text) <= 300 else self.text[:300] + "…"
        notes = [
            *([self.type.name.lower()] if self.system else []),
            *(attachment.filename for attachment in self.attachments),
            *(f"[{label}]" for label in self.buttons),
            *self.reactions,
        ]
        return " ".join([f"<{self.author.name}: {text!r}", *notes]) + ">"

    @property
    def created_at(self) -> float:
        """The Unix time at which it was sent."""
        return created_at(self.id)

    @property
    def system(self) -> bool:
        """Whether Discord wrote it, as it does for a pin or a rename."""
        return self.type not in (MessageType.DEFAULT, MessageType.REPLY, MessageType.COMMAND_ANSWER)

    @property
    def silent(self) -> bool:
        """Whether it was sent with notifications suppressed."""
        return bool(self.flags & Flag.SILENT)

    @property
    def ephemeral(self) -> bool:
        """Whether only the interaction's user sees it."""
        return bool(self.flags & Flag.EPHEMERAL)

    @property
    def loading(self) -> bool:
        """Whether it is a deferred answer that is not yet filled in."""
        return bool(self.flags & Flag.LOADING)

    @property
    def reactions(self) -> list[str]:
        """The emoji that it has been reacted with."""
        return list(self.reacted)

    @property
    def buttons(self) -> list[str]:
        """Each button's label, or else its custom id."""
        return [part.get("label") or part.get("custom_id", "") for part in walk(self.components) if part["type"] == 2]

    @property
    def text(self) -> str:
        """All that a reader sees: the content, text components and embeds."""
        pieces = [self.content, *(part["content"] for part in walk(self.components) if part["type"] == 10)]
        for embed in self.embeds:
            pieces += [embed.get("title"), embed.get("description")]
            pieces += [f"{entry['name']}: {entry['value']}" for entry in embed.get("fields") or []]
            pieces.append((embed.get("footer") or {}).get("text"))
        return "\n".join(filter(None, pieces))


@dataclass(slots=True, eq=False, repr=False)
class Channel:
    """A text channel, a forum or a DM, with its messages."""

    id: int
    name: str
    type: ChannelType = ChannelType.TEXT
    messages: list[LoopbackMessage] = field(default_factory=list)  # oldest first, system messages included
    overwrites: dict[int, tuple[int, int]] = field(default_factory=dict)  # role or user id: (allow, deny)
    topic: str | None = None
    available_tags: list[Tag] = field(default_factory=list)
    require_tag: bool = False
    recipient: User | None = None
    last_message_id: int | None = None
    typing_until: float = 0
    deleted: bool = False

    def __repr__(self) -> str:
        return f"<#{self.name}, {len(self.messages)} messages>"

    @property
    def posts(self) -> list[LoopbackMessage]:
        """What the bot wrote here."""
        return [message for message in self.messages if message.author.ours and not message.system]

    @property
    def texts(self) -> list[str]:
        """The text of each of `posts`."""
        return [message.text for message in self.posts]


@dataclass(slots=True, eq=False, repr=False, kw_only=True)
class Thread(Channel):
    """A thread in a text channel, or a post in a forum."""

    parent: Channel
    owner_id: int
    created_at: float
    archive_timestamp: float
    active_at: float
    starter: LoopbackMessage | None = None  # in the parent, or a forum post's first message
    archived: bool = False
    locked: bool = False
    pinned: bool = False
    auto_archive_duration: int = 4320
    members: dict[int, float] = field(default_factory=dict)  # user id: when they joined
    applied_tags: list[int] = field(default_factory=list)
    archive_changes: int = 0  # to show flapping
    sent: int = 0

    def __repr__(self) -> str:
        states = [state for state in ("archived", "locked", "deleted") if getattr(self, state)]
        return f"<thread {', '.join([repr(self.name), *states])}, {len(self.messages)} messages>"

    @property
    def tags(self) -> list[str]:
        """The names of its applied tags."""
        return [tag.name for tag in self.parent.available_tags if tag.id in self.applied_tags]


@dataclass(slots=True, eq=False)
class Interaction:
    """A command, press or submission, and all that the bot answered."""

    id: int
    type: InteractionType
    user: User
    channel: Channel
    token: str = field(repr=False)
    data: Json = field(repr=False)
    message: LoopbackMessage | None = field(default=None, repr=False)  # the one whose component was used
    original: LoopbackMessage | None = field(default=None, repr=False)  # what @original names
    answers: list[LoopbackMessage] = field(default_factory=list)  # new messages, in order
    choices: list[Json] | None = None
    modal: Json | None = None
    answered: bool = False
    deferred: bool = False
    expired: bool = False  # the person saw "The application did not respond"
    attempts: int = 0  # above 1 when two daemons answer

    @property
    def text(self) -> str:
        """The text of all its answers that are not deleted."""
        return "\n".join(answer.text for answer in self.answers if not answer.deleted)

    @property
    def ephemeral(self) -> bool:
        """Whether it has answers, and only its user sees them."""
        return bool(self.answers) and all(answer.ephemeral for answer in self.answers)


@dataclass(frozen=True, slots=True)
class AuditEntry:
    """One entry in the server's audit log."""

    id: int
    action: int
    user_id: int
    target_id: int
    changes: list[Json]
    visible_at: float


ChangeKind = Literal[
    "message",
    "edit",
    "delete",
    "reaction",
    "reaction_removed",
    "typing",
    "thread",
    "renamed",
    "archived",
    "reopened",
    "locked",
    "unlocked",
    "tagged",
    "member",
    "channel_deleted",
]


@dataclass(frozen=True, slots=True)
class Change:
    """Something that happened in a channel, as listeners receive it."""

    kind: ChangeKind
    channel: Channel
    message: LoopbackMessage | None = None
    emoji: str | None = None


def walk(components: list[Json]) -> Iterator[Json]:
    """Every component, at any depth."""
    for component in components:
        yield component
        yield from walk(component.get("components") or [])
        yield from walk([component[key] for key in ("accessory", "component") if component.get(key)])
