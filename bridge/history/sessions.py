"""Lists chats, narrowed by project and period, and opens them."""

import math
import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self, TypeVar
from zlib import crc32

import msgspec

from bridge.base import paths
from bridge.base.head import ChatHead, find_project_of
from bridge.base.workspace import Workspace
from bridge.cursor.decoding import from_uri
from bridge.cursor.heads import StoredChat, began, last_active, to_title
from bridge.cursor.listing import ChatListing
from bridge.cursor.locate import Profile, absolute, locate
from bridge.cursor.memo import ROUTINE_ROOTS, Memo
from bridge.cursor.reader import Reader
from bridge.errors import BridgeError, DatabaseNotFoundError, InvalidConfigError, SessionNotFoundError
from bridge.history.cache import cache_path, delete_other_versions
from bridge.history.types import LibraryConfig, Session, SessionMetadata

if TYPE_CHECKING:  # `list` and `find` start sooner without these
    from bridge.base.model import ToolStatus, ToolUse
    from bridge.history.messages import Message

_MAX_OPENING_BUBBLES = 50  # looked through for a first prompt


class HistoryReader(Reader):
    """A reader that caches the list of chats, and can find a chat by its title."""

    def cursor_chats(self, known_folder: str | None = None, root_budget: int = ROUTINE_ROOTS) -> list[StoredChat]:
        """List the chats that Cursor has. Past `root_budget` chats, a change that no list tells of shows late."""
        path = cache_path("chats", self.profile, ".memo")
        old = _load_memo(path, self)
        listing = ChatListing(self.profile, self.database)
        chats = listing.all(known_folder, old, root_budget)
        if listing.memo is not old:
            with suppress(OSError):  # the next listing is then slower, and no less right
                _save_memo(path, listing.memo, self)
        return chats

    def find(self, id_or_prefix: str) -> StoredChat:
        """Return the only chat with this id or start of an id, or else with this whole title, in any case."""
        try:
            return super().find(id_or_prefix)
        except SessionNotFoundError:
            wanted = to_title(id_or_prefix).casefold()
            titled = [chat for chat in self.chats() if wanted and title_of(self, chat).casefold() == wanted]
            if not titled:
                raise
        titled = [chat for chat in titled if not is_hidden(chat)] or titled
        if len(titled) > 1:
            raise SessionNotFoundError(id_or_prefix, tuple(sorted(chat.head.id for chat in titled)), is_title=True)
        return titled[0]


def is_hidden(chat: StoredChat) -> bool:
    """Return whether lists leave the chat out by default: it is empty, a draft or a subagent."""
    return chat.is_empty or chat.head.is_draft or chat.head.is_subagent


def title_of(reader: Reader, chat: StoredChat) -> str:
    """Return the chat's name, or else its first prompt, or else whatever is said first."""
    if chat.head.name or chat.is_empty:
        return chat.head.name or ""
    first = ""
    with suppress(BridgeError):  # one unreadable file must not cost a whole list
        for bubble in islice(reader.bubbles(chat, keep=0), _MAX_OPENING_BUBBLES):
            if bubble.is_injected:
                continue
            if bubble.role == "user" and bubble.text.strip():
                return to_title(bubble.text)
            first = first or to_title(bubble.text)
    return first


def _load_memo(path: Path, reader: Reader) -> Memo | None:
    to_path: Callable[..., Path] = cache(lambda _type, spelled: Path(os.fsdecode(spelled)))
    with suppress(OSError, msgspec.DecodeError):
        saved = memoryview(path.read_bytes())
        if saved[:4] == _memo_checksum(saved[4:], reader):
            return msgspec.msgpack.decode(saved[4:], type=Memo, dec_hook=to_path)
    return None


def _save_memo(path: Path, memo: Memo, reader: Reader) -> None:
    content = msgspec.msgpack.encode(memo, enc_hook=cache(os.fsencode))
    paths.private_dir(path.parent)
    if not path.exists():
        delete_other_versions(path)
    with paths.atomic_file(path) as file:
        file.writelines((_memo_checksum(content, reader), content))


def _memo_checksum(content: bytes | memoryview, reader: Reader) -> bytes:
    """Checksum a memo with its profile's path: it names files, so it holds only for that spelling of the path."""
    return crc32(content, crc32(os.fsencode(reader.profile.global_db))).to_bytes(4)


When = str | datetime | date | timedelta  # a timedelta means so long ago

_DAY = 86_400
_UNITS = {
    60: ("m", "min", "minute"),
    3600: ("h", "hour"),
    _DAY: ("d", "day"),
    7 * _DAY: ("w", "week"),
    30 * _DAY: ("mo", "month"),
    365 * _DAY: ("y", "year"),
}
_AGO = r"(\d{1,9}) ?([a-z]+?)s?(?: ago)?"
_DAYS_BACK = {"today": 0, "yesterday": 1}
_EXPECTED = "an age such as 12h, 7d, 2w or 3mo, a date such as 2026-06-01, a date and time, today or yesterday"


class Period(msgspec.Struct, frozen=True):
    """A span of time in epoch seconds, by default open at both ends."""

    start: float = -math.inf
    end: float = math.inf

    @classmethod
    def parse(cls, since: When | None, until: When | None) -> Self:
        """Parse `since` and `until`. A day counts whole at either end, and a time with no zone is local."""
        start = -math.inf if since is None else _to_seconds("since", since, datetime.min)
        end = math.inf if until is None else _to_seconds("until", until, datetime.max)
        if start > end:
            raise InvalidConfigError("until", until, f"later than since ({since})")
        return cls(start, end)

    def holds(self, head: ChatHead) -> bool:
        """Return whether the period overlaps the time from the chat's start to its last activity."""
        return last_active(head) >= self.start and (began(head) or math.inf) <= self.end


def _to_seconds(field: str, given: When, edge_of_day: datetime) -> float:
    try:
        when = _parse_when(given) if isinstance(given, str) else given
        if isinstance(when, timedelta):
            return time.time() - when.total_seconds()
        if not isinstance(when, datetime):
            when = datetime.combine(when, edge_of_day.time())
        return when.timestamp()
    except (ValueError, TypeError, OverflowError, OSError):
        raise InvalidConfigError(field, given, _EXPECTED) from None


def _parse_when(text: str) -> date | timedelta:
    text = text.strip()
    if text.lower() in _DAYS_BACK:
        return date.today() - timedelta(_DAYS_BACK[text.lower()])
    if age := re.fullmatch(_AGO, text.lower()):
        for seconds, names in _UNITS.items():
            if age[2] in names:
                return timedelta(seconds=int(age[1]) * seconds)
    return date.fromisoformat(text) if len(text) <= len("2026-06-01") else datetime.fromisoformat(text)


T = TypeVar("T")
Sort = Literal["started", "active"]

LIVE_SECONDS = 3600  # a chat saved as running, with no heartbeat for this long, was cut off by a crash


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
    if data_path and not os.path.exists(given := absolute(data_path)) and not profile.has_backup():
        raise DatabaseNotFoundError(given)
    return HistoryReader(profile)


def select(
    reader: Reader, config: LibraryConfig, period: Period | None = None, sort: Sort = "started"
) -> list[StoredChat]:
    """Return the chats that `config` asks for, newest first, before `limit` and `offset`."""
    return filter_chats(reader.chats(workspace_of(config)), config, period, sort)


def take_page(items: list[T], config: LibraryConfig) -> list[T]:
    """Return the items that `config.limit` and `config.offset` ask for."""
    end = None if config.limit is None else config.offset + config.limit
    return items[config.offset : end]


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
    return sort_chats(narrow_chats(chats, config, period), sort)


def sort_chats(chats: Iterable[StoredChat], sort: Sort = "started") -> list[StoredChat]:
    """Sort chats newest first: by when they began, or by their last activity."""
    if sort not in ("started", "active"):
        raise InvalidConfigError("sort", sort, "'started' or 'active'")
    moment = last_active if sort == "active" else began
    return sorted(chats, key=lambda chat: (-(moment(chat.head) or 0), chat.head.id))


def narrow_chats(chats: list[StoredChat], config: LibraryConfig, period: Period | None = None) -> list[StoredChat]:
    """Keep the chats that fit `config` and `period`, in the order given."""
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
    return chats


def list_project_folders(heads: Iterable[ChatHead]) -> set[str]:
    """Return the folders by which those chats can be asked for: workspaces, and worktrees' repositories."""
    return {place for head in heads for place in (head.workspace, find_project_of(head)) if place}


def to_session(profile: Profile, chat: StoredChat) -> Session:
    """Return the library's `Session` for a stored chat, reading no messages."""
    head = chat.head
    metadata = SessionMetadata(last_modified=chat.moment(last_active(head)))
    started, source = chat.moment(began(head)), StoredMessages(profile, chat)
    repository, branch = describe_worktree(head)
    return Session(
        head.id,
        head.name,
        head.workspace,
        started,
        head.is_archived,
        metadata,
        source,
        repository,
        branch,
        chat.is_deleted,
        head.agent or None,
    )


def describe_worktree(head: ChatHead) -> tuple[str | None, str | None]:
    """Return a worktree chat's repository and branch, or two Nones. With no branch, its folder's name stands in."""
    if head.worktree is None:
        return None, None
    return head.worktree.repository, head.worktree.branch or os.path.basename(head.workspace or "")


def tool_status(tool: "ToolUse", chat: StoredChat, called_at: float | None) -> "ToolStatus":
    """Return a call's real status: "cancelled" if it is still saved as running though its turn was cut off."""
    if tool.status != "running":
        return tool.status
    is_live = chat.is_running and time.time() - max(last_active(chat.head), called_at or 0) < LIVE_SECONDS
    is_this_turn = called_at is None or called_at >= (chat.head.updated_at or 0)
    return "running" if is_live and is_this_turn else "cancelled"


class StoredMessages:
    """A session's `MessageSource`. It opens a reader for each use, so that it holds no file and suits any thread."""

    def __init__(self, profile: Profile, chat: StoredChat) -> None:
        self.profile, self.chat = profile, chat

    def messages(self) -> Iterator["Message"]:
        from bridge.history.folding import fold
        from bridge.history.messages import to_message

        with Reader(self.profile) as reader:
            chat = reader.refreshed(self.chat)
            for folded in fold(reader.bubbles(chat), chat.head.created_at):
                yield to_message(folded, chat)

    def count(self) -> int:
        from bridge.history.folding import fold

        with Reader(self.profile) as reader:
            return sum(1 for _ in fold(reader.bubbles(self.chat, keep=0)))

    def title(self) -> str | None:
        with suppress(BridgeError), Reader(self.profile) as reader:
            return title_of(reader, self.chat)
        return None


def resolve_project(given: str, projects: Collection[str], worktrees: Collection[str | None] = ()) -> str:
    """Return the project that `given` means: by its folder, else its name in any case, else a folder inside it.

    With none, it is the folder itself, in which a list finds no chats. A name that a repository shares with some of
    the `worktrees` among the projects means the repository.
    """
    expanded = os.path.expanduser(given)
    is_absolute = Workspace(expanded).is_absolute
    folder = Workspace(expanded if is_absolute else os.path.abspath(expanded))
    if any(folder.leads_to(Workspace(project)) for project in projects):
        return folder.spelling
    named = sorted(project for project in projects if not is_absolute and Workspace(project).has_name(given))
    named = [project for project in named if project not in worktrees] or named
    if not all(Workspace(project).leads_to(Workspace(named[0])) for project in named):
        raise InvalidConfigError("workspace", given, f"one project, so give its path ({', '.join(named)})")
    if named:
        return named[0]
    is_folder = is_absolute or os.path.isdir(folder.spelling)  # a misspelt name is not a folder of the project here
    around = [project for project in projects if is_folder and Workspace(project).holds(folder)]
    return max(around, key=len, default=folder.spelling)
