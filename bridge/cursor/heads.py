"""What Cursor's lists and roots say about a chat before any bubble is read, and how their versions are reconciled."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any, Literal

import msgspec

from bridge.base.head import NAMESAKE_MARK, ChatHead, Worktree, find_shared_id
from bridge.base.workspace import Workspace
from bridge.cursor.decoding import decode, encodable, from_uri, record, string, to_epoch_seconds

MAX_TITLE_CHARS = 120
TRANSCRIPT_SUFFIX = f"{NAMESAKE_MARK}transcript"
_PLACEHOLDERS = frozenset({"new agent", "new chat", "new composer", "untitled", "untitled chat"})


class HeadFields(msgspec.Struct, rename="camel", gc=False):
    """The fields that every list's entries share with a chat's root."""

    composer_id: Any = None
    name: Any = None
    created_at: Any = None
    last_updated_at: Any = None
    conversation_checkpoint_last_updated_at: Any = None
    is_archived: Any = None
    is_draft: Any = None
    is_subagent: Any = None
    is_best_of_n_subcomposer: Any = None
    has_pending_plan: Any = None
    subagent_info: Any = None
    workspace_identifier: Any = None
    agent_location: Any = None
    git_worktree: Any = None


class _ChatList(msgspec.Struct, rename="camel"):
    all_composers: list[msgspec.Raw] = []


HEAD_DECODER = msgspec.json.Decoder(HeadFields)
_CHAT_LIST_DECODER = msgspec.json.Decoder(_ChatList)


class HeadVersion(msgspec.Struct, frozen=True, array_like=True):
    """A chat's head as one list or root has it."""

    head: ChatHead
    workspace_id: str | None = None  # a folder of workspaceStorage


def build_head_version(fields: HeadFields, chat_id: str, workspace_id: str | None = None) -> HeadVersion:
    """Build a chat's head from the fields of a list entry or a root."""
    identifier = record(fields.workspace_identifier)
    location = record(fields.agent_location)
    environment = record(location.get("environment"))
    places = (
        environment.get("uri"),
        environment.get("configPath"),
        identifier.get("uri"),
        identifier.get("configPath"),
        location.get("sourceRepoRootPath"),
    )
    workspace = next(filter(None, map(from_uri, filter(None, places))), None)
    parent_id = string(record(fields.subagent_info).get("parentComposerId")) or None
    head = ChatHead(
        id=chat_id,
        name=string(fields.name).strip() or None,
        workspace=workspace,
        created_at=to_epoch_seconds(fields.created_at),
        updated_at=to_epoch_seconds(fields.last_updated_at),
        active_at=to_epoch_seconds(fields.conversation_checkpoint_last_updated_at),
        is_archived=bool(fields.is_archived),
        is_draft=bool(fields.is_draft) or chat_id == "empty-state-draft",
        is_subagent=bool(
            parent_id or fields.is_subagent or fields.is_best_of_n_subcomposer or chat_id.startswith("task-")
        ),
        parent_id=parent_id,
        has_pending_plan=bool(fields.has_pending_plan),
        worktree=_read_worktree(location, record(fields.git_worktree), workspace),
    )
    return HeadVersion(head, string(identifier.get("id")) or workspace_id)


def _read_worktree(location: dict[str, Any], own: dict[str, Any], workspace: str | None) -> Worktree | None:
    """Return the worktree as far as the chat records it. `Worktrees.place` completes it."""
    if location.get("type") != "worktree" and not own.get("worktreePath"):
        return None

    def on_its_host(path: object) -> str:
        folder = from_uri(path) or ""
        if workspace and "://" in workspace and folder.startswith("/"):
            return "/".join(workspace.split("/")[:3]) + folder
        return folder

    repository = on_its_host(location.get("sourceRepoRootPath"))
    source = on_its_host(record(location.get("sourceEnvironment")).get("uri"))
    if source and (not repository or Workspace(repository).holds(Workspace(source))):
        repository = source  # the project can be one folder of its repository
    folder = on_its_host(location.get("worktreePath") or own.get("worktreePath"))
    return Worktree(repository, to_title(string(own.get("branchName"))), folder)


def split_chat_list(value: bytes | None) -> list[bytes]:
    """Return the undecoded members of an `allComposers` list."""
    found = decode(value, _CHAT_LIST_DECODER) if value else None
    return [bytes(entry) for entry in found.all_composers] if found else []


def decode_list_entry(entry: bytes, workspace_id: str | None = None) -> HeadVersion | None:
    """Decode one entry of a chat list, or return None if it names no chat."""
    fields = decode(entry, HEAD_DECODER)
    if fields is None or not string(fields.composer_id):
        return None
    return build_head_version(fields, fields.composer_id, workspace_id)


def began(head: ChatHead) -> float | None:
    """Return when the chat was created, or else the next best time that it has."""
    return head.created_at or head.updated_at or head.active_at


def last_active(head: ChatHead) -> float:
    """Return the latest of the chat's times, or 0."""
    return max(head.created_at or 0, head.updated_at or 0, head.active_at or 0)


def to_title(text: str, limit: int = MAX_TITLE_CHARS) -> str:
    """Make one line of at most `limit` characters. It is cut between words, since half a secret is not recognised."""
    line = " ".join(text.lstrip()[: 20 * limit].split())
    if len(line) <= limit:
        return line
    last_space = line.rfind(" ", limit // 4, limit)
    return line[: last_space if last_space > 0 else limit - 1] + "…"


def with_clean_title(head: ChatHead) -> ChatHead:
    """Return the head with a name fit to show, or with none. Cursor can save a placeholder there, or a whole answer."""
    name = to_title(head.name or "")
    name = "" if name.lower() in _PLACEHOLDERS else name
    return head if name == (head.name or "") else replace(head, name=name or None)


def merge_heads(lists: Sequence[HeadVersion], root: HeadVersion | None) -> HeadVersion:
    """Merge versions of a head, taking each field's freshest value.

    `lists` has the newest layout first, which settles ties.
    """
    if len(lists) + bool(root) == 1:
        return root or lists[0]
    versions = sorted(filter(None, [*lists, root]), key=lambda seen: -last_active(seen.head))
    heads = [seen.head for seen in versions]
    flags = next(seen.head for seen in versions if seen is not root)  # only lists record archiving
    head = ChatHead(
        id=flags.id,
        name=_first_set(head.name for head in heads),
        workspace=_first_set(head.workspace for head in heads),
        created_at=flags.created_at or _first_set(head.created_at for head in heads),
        updated_at=max(head.updated_at or 0 for head in heads) or None,
        active_at=max(head.active_at or 0 for head in heads) or None,
        is_archived=flags.is_archived,
        is_draft=heads[0].is_draft,
        is_subagent=any(head.is_subagent for head in heads),
        parent_id=_first_set(head.parent_id for head in heads),
        has_pending_plan=flags.has_pending_plan or heads[0].has_pending_plan,
        worktree=_merge_worktrees([head.worktree for head in heads if head.worktree]),
    )
    return HeadVersion(head, _first_set(seen.workspace_id for seen in versions))


def _merge_worktrees(found: Sequence[Worktree]) -> Worktree | None:
    """Merge versions of a worktree: a list can name the repository, and the root the branch."""
    if not found:
        return None
    repository, branch = _first_set(each.repository for each in found), _first_set(each.branch for each in found)
    return replace(found[0], repository=repository or "", branch=branch or "")


def _first_set(values: Iterable[Any]) -> Any:
    return next(filter(None, values), None)


StorageKind = Literal["editor", "aichat", "workspace", "transcript", "store", "headless"]


class StoredChat(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A chat's head, and where its bubbles are stored."""

    head: ChatHead
    source: StorageKind
    path: Path  # the file that holds its bubbles
    stamp: str  # changes with its root or its file
    is_empty: bool = False
    is_running: bool = False  # can be left over from a crash
    workspace_id: str | None = None  # a folder of workspaceStorage
    utc_offset: int = 0  # seconds; only transcripts record one
    is_deleted: bool = False  # Cursor has lost it, so it is read from the backup and `path` is where it was

    def with_head(self, head: ChatHead) -> "StoredChat":
        """Return the chat with another head."""
        return msgspec.structs.replace(self, head=head)

    def with_id(self, chat_id: str) -> "StoredChat":
        """Return the chat under another id."""
        return self.with_head(replace(self.head, id=chat_id))

    def as_namesake(self) -> "StoredChat":
        """Return the chat under an id that also says where it is, for when another chat has its own."""
        suffix = TRANSCRIPT_SUFFIX
        if self.source == "store":
            suffix = NAMESAKE_MARK + encodable(self.path.parent.parent.name)[:12]
        return self.with_id(find_shared_id(self.head.id) + suffix)

    def moment(self, seconds: float | None) -> datetime | None:
        """Convert one of the chat's times to a datetime in the zone that it was recorded in."""
        return datetime.fromtimestamp(seconds, timezone(timedelta(seconds=self.utc_offset))) if seconds else None
