"""The library's config and sessions. Times are aware; what Cursor did not record is None."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from bridge.base.workspace import Workspace
from bridge.errors import InvalidConfigError

if TYPE_CHECKING:
    from bridge.history.messages import Message

UNTITLED = "(untitled)"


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
class SessionMetadata:
    """What else is known of a chat."""

    cursor_version: str | None = None
    last_modified: datetime | None = None


class MessageSource(Protocol):
    """Where a `Session` reads its messages from."""

    def messages(self) -> Iterator["Message"]:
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
    def messages(self) -> list["Message"]:
        """All its messages, read once and then kept."""
        return list(self._source.messages())

    @property
    def message_count(self) -> int:
        """How many messages it has. They are counted without being kept."""
        return len(self.messages) if "messages" in vars(self) else self._counted

    @cached_property
    def _counted(self) -> int:
        return self._source.count()

    def iter_messages(self) -> Iterator["Message"]:
        """Read the messages afresh, keeping none: for a chat too big to hold."""
        return self._source.messages()
