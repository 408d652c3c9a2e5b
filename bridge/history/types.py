"""The library's public values. Times are aware; what Cursor did not record is None."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, Generic, Literal, Protocol, TypeVar

from bridge.base.model import Role, ToolStatus
from bridge.base.workspace import Workspace
from bridge.errors import InvalidConfigError

T = TypeVar("T")

UNTITLED = "(untitled)"

SearchKind = Literal["message", "thinking", "command", "diff", "output"]


@dataclass(frozen=True, slots=True)
class LibraryConfig:
    """Where to read chats from, and which of them to return."""

    data_path: str | os.PathLike[str] | None = None  # Cursor's User folder; by default the platform's
    workspace: str | os.PathLike[str] | None = None  # only this project's chats
    limit: int | None = None
    offset: int = 0
    context: int = 0  # lines on each side of a match
    include_hidden: bool = False  # also never-used chats, drafts and subagents

    def __post_init__(self) -> None:
        for name, minimum in (("limit", 1), ("offset", 0), ("context", 0)):
            value = getattr(self, name)
            if (type(value) is not int or value < minimum) and (name, value) != ("limit", None):
                raise InvalidConfigError(name, value, f"a whole number, {minimum} or more")
        for name in ("data_path", "workspace"):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, str | os.PathLike) or "\0" in os.fspath(value)):
                raise InvalidConfigError(name, value, "a path")
        if self.workspace is not None and not Workspace(os.path.expanduser(self.workspace)).is_absolute:
            raise InvalidConfigError("workspace", self.workspace, "an absolute path or a URI")


@dataclass(frozen=True, slots=True)
class ToolCall:
    """One use of a tool by the agent, and how it ended."""

    name: str  # Cursor's stored name
    status: ToolStatus
    params: dict[str, Any] = field(default_factory=dict)
    result: str | None = None  # only when completed
    error: str | None = None  # only when it failed
    files: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class MessageMetadata:
    """How a message was stored."""

    corrupted: bool = False
    bubble_type: int | None = None  # Cursor's number: 1 for the user, 2 for the assistant


@dataclass(frozen=True, slots=True)
class MessagePart:
    """One thought, piece of text or tool call."""

    kind: Literal["thinking", "text", "tool_call"]
    text: str | None = None  # for the first two kinds
    tool_call: ToolCall | None = None


@dataclass(frozen=True, slots=True)
class Message:
    """A prompt, or a piece of the agent's prose with the thinking before it and the tool calls after it.

    The `parts` of all messages, one after another, are the chat in its recorded order.

    A thought that led to a call is among the parts of that call's message, though it is a later message's `thinking`.
    """

    id: str
    role: Role
    content: str  # never empty
    timestamp: datetime | None = None
    tool_calls: list[ToolCall] = field(default_factory=list)
    thinking: str | None = None
    model: str | None = None
    metadata: MessageMetadata = MessageMetadata()
    parts: list[MessagePart] = field(default_factory=list, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class SessionMetadata:
    """What else is known of a chat."""

    cursor_version: str | None = None
    last_modified: datetime | None = None


class MessageSource(Protocol):
    """Where a `Session` reads its messages from."""

    def messages(self) -> Iterator[Message]:
        """Read the messages from disk, in order."""

    def count(self) -> int:
        """Count the messages, keeping none."""

    def title(self) -> str | None:
        """Return a title made of the first words, or None if they cannot be read."""


@dataclass(frozen=True)
class Session:
    """A chat. Its messages are read from disk when first used."""

    id: str
    name: str | None
    workspace: str | None  # an absolute path, or a URI when remote
    timestamp: datetime | None  # when it began
    is_archived: bool
    metadata: SessionMetadata
    _source: MessageSource = field(repr=False, compare=False)
    repository: str | None = None  # what the workspace belongs to, if the chat ran in a git worktree
    branch: str | None = None  # of that worktree
    is_deleted: bool = False  # Cursor has lost it, and it is read from the backup
    agent: str | None = None  # the name of the agent that the bridge ran for it; None for Cursor's editor and terminal

    @property
    def project(self) -> str | None:
        """The repository of a chat in a worktree, and otherwise its workspace."""
        return self.repository or self.workspace

    @cached_property
    def title(self) -> str:
        """What to call it, in one line: its name, or else the start of its first prompt."""
        return self.name or self._source.title() or UNTITLED

    @cached_property
    def messages(self) -> list[Message]:
        """All its messages, read once and then kept."""
        return list(self._source.messages())

    @property
    def message_count(self) -> int:
        """How many messages it has. They are counted without being kept."""
        return len(self.messages) if "messages" in vars(self) else self._counted

    @cached_property
    def _counted(self) -> int:
        return self._source.count()

    def iter_messages(self) -> Iterator[Message]:
        """Read the messages afresh, keeping none: for a chat too big to hold."""
        return self._source.messages()


@dataclass(frozen=True, slots=True)
class SearchResult:
    """One line that holds the query."""

    session: Session
    match: str  # the matching line
    message_index: int
    offset: int  # where the query starts in the message's content
    context_before: list[str] = field(default_factory=list)
    context_after: list[str] = field(default_factory=list)
    kind: SearchKind = "message"  # any other is from a deep search, and `offset` is then in that text


@dataclass(frozen=True, slots=True)
class Pagination:
    """Where a page lies among all the results."""

    total: int
    limit: int | None
    offset: int
    has_more: bool


@dataclass(frozen=True)
class PaginatedResult(Generic[T]):
    """One page of results. Iterating over it gives its `data`."""

    data: list[T]
    pagination: Pagination

    def __iter__(self) -> Iterator[T]:
        return iter(self.data)


MatchKind = Literal["title", "prompt", "prose", "change", "file", "command", "code", "project"]


@dataclass(frozen=True, slots=True)
class FindMatch:
    """An excerpt that shows why a chat was found."""

    kind: MatchKind  # "change" is a file that was edited or deleted, and "file" one that was only looked at
    text: str  # one line, with "…" where it was cut
    highlights: list[tuple[int, int]]  # slices of `text`, in order and apart
    message_index: int | None  # None for a title or a project's name
    session_id: str  # the chat that holds it: the one that was found, or a subagent of it


@dataclass(frozen=True, slots=True)
class FindResult:
    """One chat that was found, and why."""

    session: Session
    score: float  # higher is better, among the results of one query
    matches: list[FindMatch]  # best first
    missing: list[str]  # the query's words that this chat lacks; seldom any, unless `is_nearest`
    is_nearest: bool = False  # no chat has every word
