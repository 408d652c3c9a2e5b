"""Lists chats and opens them."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, TypeVar

from bridge.base.model import ChatHead, ToolStatus, ToolUse, find_project_of
from bridge.base.workspace import Workspace
from bridge.cursor.heads import began, last_active
from bridge.cursor.locate import Profile, absolute, locate
from bridge.cursor.reader import Reader
from bridge.cursor.stored import StoredChat
from bridge.cursor.uris import from_uri
from bridge.errors import BridgeError, DatabaseNotFoundError, InvalidConfigError
from bridge.history.catalog import HistoryReader, is_hidden, title_of
from bridge.history.folding import Fold, fold
from bridge.history.period import Period, When
from bridge.history.types import (
    LibraryConfig,
    Message,
    MessageMetadata,
    MessagePart,
    PaginatedResult,
    Pagination,
    Session,
    SessionMetadata,
    ToolCall,
)

T = TypeVar("T")
Sort = Literal["started", "active"]

LIVE_SECONDS = 3600  # a chat saved as running, with no heartbeat for this long, was cut off by a crash


def list_sessions(
    config: LibraryConfig | None = None, *, sort: Sort = "started", since: When | None = None, until: When | None = None
) -> PaginatedResult[Session]:
    """List the chats, newest first: by when they began, or with `sort="active"` by their last activity.

        for session in list_sessions(sort="active", since="7d"):
            print(session.title, session.metadata.last_modified)

    No message is read until a session's `messages` or `message_count` is used, or the `title` of one with no name.
    """
    config, period = config or LibraryConfig(), Period.parse(since, until)
    with open_reader(config) as reader:
        chats, pagination = paginate(select(reader, config, period, sort), config)
    return PaginatedResult([to_session(reader.profile, chat) for chat in chats], pagination)


def get_session(session_id: str, config: LibraryConfig | None = None) -> Session:
    """Return the only chat with this id, start of an id or title. Drafts and subagents open too."""
    return to_session(*find_chat(session_id, config))


def find_chat(session_id: str, config: LibraryConfig | None) -> tuple[Profile, StoredChat]:
    """Return the profile, and its only chat with this id, start of an id or title."""
    if not isinstance(session_id, str):
        raise InvalidConfigError("session_id", session_id, "a string")
    with open_reader(config) as reader:
        return reader.profile, reader.find(session_id)


def open_reader(config: LibraryConfig | None) -> HistoryReader:
    """Open the profile that `config` names, or else the platform's. The caller closes it."""
    data_path = config.data_path if config else None
    profile = locate(data_path)
    if data_path and not os.path.exists(given := absolute(data_path)):
        raise DatabaseNotFoundError(given)
    return HistoryReader(profile)


def select(
    reader: Reader, config: LibraryConfig, period: Period | None = None, sort: Sort = "started"
) -> list[StoredChat]:
    """Return the chats that `config` asks for, newest first, before `limit` and `offset`."""
    return filter_chats(reader.chats(workspace_of(config)), config, period, sort)


def paginate(chats: list[T], config: LibraryConfig) -> tuple[list[T], Pagination]:
    """Return the page that `config.limit` and `config.offset` ask for, and where it lies in the whole."""
    end = None if config.limit is None else config.offset + config.limit
    has_more = end is not None and end < len(chats)
    return chats[config.offset : end], Pagination(len(chats), config.limit, config.offset, has_more)


def workspace_of(config: LibraryConfig) -> str | None:
    """Return `config.workspace` spelled as chats' workspaces are, or None if it is not set."""
    if config.workspace is None:
        return None
    workspace = os.path.expanduser(config.workspace)
    return os.path.normpath(workspace) if workspace.startswith("/") else from_uri(workspace)


def filter_chats(
    chats: list[StoredChat], config: LibraryConfig, period: Period | None = None, sort: Sort = "started"
) -> list[StoredChat]:
    """Keep the chats that fit `config` and `period`, and sort them newest first."""
    if sort not in ("started", "active"):
        raise InvalidConfigError("sort", sort, "'started' or 'active'")
    if period and period != Period():
        chats = [chat for chat in chats if period.holds(chat.head)]
    if not config.include_hidden:
        chats = [chat for chat in chats if not is_hidden(chat)]
    if workspace := workspace_of(config):
        wanted = Workspace(workspace)
        places = {
            place for place in list_project_folders(chat.head for chat in chats) if wanted.leads_to(Workspace(place))
        }
        chats = [chat for chat in chats if chat.head.workspace in places or find_project_of(chat.head) in places]
    moment = last_active if sort == "active" else began
    return sorted(chats, key=lambda chat: (-(moment(chat.head) or 0), chat.head.id))


def list_project_folders(heads: Iterable[ChatHead]) -> set[str]:
    """Return the folders by which those chats can be asked for: workspaces, and worktrees' repositories."""
    return {place for head in heads for place in (head.workspace, find_project_of(head)) if place}


def to_session(profile: Profile, chat: StoredChat) -> Session:
    """Return the library's `Session` for a stored chat, reading no messages."""
    head = chat.head
    metadata = SessionMetadata(last_modified=chat.moment(last_active(head)))
    started, source = chat.moment(began(head)), StoredMessages(profile, chat)
    repository, branch = describe_worktree(head)
    return Session(head.id, head.name, head.workspace, started, head.is_archived, metadata, source, repository, branch)


def describe_worktree(head: ChatHead) -> tuple[str | None, str | None]:
    """Return a worktree chat's repository and branch, or two Nones. With no branch, its folder's name stands in."""
    if head.worktree is None:
        return None, None
    return head.worktree.repository, head.worktree.branch or os.path.basename(head.workspace or "")


def to_message(folded: Fold, chat: StoredChat) -> Message:
    """Return the library's `Message` for a group of bubbles."""
    bubble_type = None
    if chat.source == "editor":
        bubble_type = 1 if folded.role == "user" else 2
    parts = list(_to_parts(folded, chat))
    return Message(
        id=folded.lead.id,
        role=folded.role,
        content=folded.content,
        timestamp=chat.moment(folded.created_at),
        tool_calls=[part.tool_call for part in parts if part.tool_call],
        thinking=folded.thinking or None,
        model=folded.model,
        metadata=MessageMetadata(
            corrupted=any(bubble.is_corrupted for bubble in folded.bubbles),
            bubble_type=bubble_type,
        ),
        parts=parts,
    )


def _to_parts(folded: Fold, chat: StoredChat) -> Iterator[MessagePart]:
    for kind, bubble in folded.order:
        if kind == "tools":
            for tool in bubble.tools:
                yield MessagePart("tool_call", tool_call=_to_tool_call(tool, chat, bubble.created_at))
        else:
            yield MessagePart(kind, bubble.thinking if kind == "thinking" else folded.content)


def tool_status(tool: ToolUse, chat: StoredChat, called_at: float | None) -> ToolStatus:
    """Return a call's real status: "cancelled" if it is still saved as running though its turn was cut off."""
    if tool.status != "running":
        return tool.status
    is_live = chat.is_running and time.time() - max(last_active(chat.head), called_at or 0) < LIVE_SECONDS
    is_this_turn = called_at is None or called_at >= (chat.head.updated_at or 0)
    return "running" if is_live and is_this_turn else "cancelled"


@dataclass(frozen=True, slots=True)
class StoredMessages:
    """A session's `MessageSource`. It opens a reader for each use, so that it holds no file and suits any thread."""

    profile: Profile
    chat: StoredChat

    def messages(self) -> Iterator[Message]:
        with Reader(self.profile) as reader:
            chat = reader.refreshed(self.chat)
            for folded in fold(reader.bubbles(chat), chat.head.created_at):
                yield to_message(folded, chat)

    def count(self) -> int:
        with Reader(self.profile) as reader:
            return sum(1 for _ in fold(reader.bubbles(self.chat, keep=0)))

    def title(self) -> str | None:
        with suppress(BridgeError), Reader(self.profile) as reader:
            return title_of(reader, self.chat)
        return None


def _to_tool_call(tool: ToolUse, chat: StoredChat, called_at: float | None) -> ToolCall:
    status = tool_status(tool, chat, called_at)
    result = tool.result if status == "completed" else None
    return ToolCall(tool.name, status, dict(tool.params), result, tool.error, list(tool.files))
