"""The bridge's own transcripts of headless chats: one SQLite file, which `daemon/agents/acp/transcripts.py` writes."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import msgspec

from bridge.base import paths
from bridge.base.head import ChatHead
from bridge.base.model import Bubble, Todo
from bridge.base.usage import Usage
from bridge.base.versioning import FieldMoves, Migration, upgrade_record
from bridge.cursor.database import CursorDatabase, read_once
from bridge.cursor.heads import StoredChat
from bridge.cursor.locate import Profile, default_user_dir
from bridge.errors import DatabaseUnreadableError

_TABLES = (
    "CREATE TABLE chats (id TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID",
    """CREATE TABLE bubbles (
        chat_id TEXT NOT NULL, position INTEGER NOT NULL, is_prompt INTEGER NOT NULL, shown BLOB NOT NULL, whole BLOB,
        UNIQUE (chat_id, position)
    )""",
    "CREATE INDEX prompts ON bubbles (chat_id, position) WHERE is_prompt",
    "CREATE TABLE offers (setting TEXT PRIMARY KEY, choices BLOB NOT NULL) WITHOUT ROWID",
)
# The daemon names the agent of these offers and of the older chats, since only the config says which that was.
_KEEP_OFFERS_BY_AGENT = (
    "ALTER TABLE offers RENAME TO old_offers",
    """CREATE TABLE offers (
        agent TEXT NOT NULL, setting TEXT NOT NULL, choices BLOB NOT NULL, PRIMARY KEY (agent, setting)
    ) WITHOUT ROWID""",
    "INSERT INTO offers SELECT '', setting, choices FROM old_offers",
    "DROP TABLE old_offers",
)
_BUBBLES_PER_QUERY = 64

T = TypeVar("T")


def _move_bubble_fields(paths: Mapping[str, str | None], within: str = "") -> list[FieldMoves]:
    """Return the same moves for both columns that hold a bubble."""
    return [FieldMoves("bubbles", "rowid", column, paths, within) for column in ("shown", "whole")]


# Any change to the fields of `HeadlessRecord`, `Bubble` or `Choice` needs a step. History reads files that have not had
# the later ones and applies only their moves, so after the first a step's statements must not change what it reads.
TRANSCRIPT_MIGRATIONS = (
    Migration(1, "create the tables", _TABLES),
    Migration(
        2,
        "drop the flags that a request's id and options, and a chat's kind, replaced; keep offers by agent",
        _KEEP_OFFERS_BY_AGENT,
        moves=[
            *_move_bubble_fields({"is_held": None, "can_always": None}, within="tools.*.ask"),
            FieldMoves("chats", "id", "record", {"is_headless": None, "is_terminal": None}, "head"),
        ],
    ),
)


@dataclass(frozen=True, slots=True)
class AgentCommand:
    """A command or skill that a chat's agent advertises."""

    name: str  # with no slash
    description: str = ""
    hint: str = ""  # at what may follow the name


@dataclass(frozen=True, slots=True)
class AgentOption:
    """Something other than its model and mode that a chat's agent offers to choose, such as effort."""

    id: str
    name: str
    current: str
    choices: dict[str, str]  # each value's name

    @property
    def current_name(self) -> str:
        """The name of the present value."""
        return self.choices.get(self.current, self.current)


@dataclass(slots=True)
class HeadlessRecord:
    """All of a chat but its bubbles. Stored by field name."""

    head: ChatHead
    profile: str  # the User folder of the Cursor whose history it is part of
    session_ids: list[str] = field(default_factory=list)  # the agent's own, the present one last
    settings: dict[str, str] = field(default_factory=dict)  # the model and mode, as the agent names them
    commands: tuple[AgentCommand, ...] = ()
    options: tuple[AgentOption, ...] = ()  # as last offered, which depends on the model
    chosen_options: dict[str, str] = field(default_factory=dict)  # by id, to choose again when the agent next starts
    usage: Usage = field(default_factory=Usage)
    reported_cost: float = 0  # the agent's own running total, which `usage.cost` includes
    revision: int = 0
    length: int = 0  # in bubbles
    status: Literal["running", "finished", "stopped", "failed"] = "finished"  # of the last turn
    reason: str = ""
    note_for_agent: str = ""  # about its folder, which goes with the next prompt
    has_moved: bool = False  # to another folder than that of its session
    has_lost_history: bool = False  # its newest session has yet to be given a summary of the earlier turns
    todos: tuple[Todo, ...] = ()
    is_cut_off: bool = False  # the last turn failed because its agent's process ended
    # What `head.agent` stood for, so that a config edit cannot hand the chat to another make.
    make: str = ""  # as the agent says of itself, if it does
    program: str = ""  # as its command suggests

    def __post_init__(self) -> None:
        if self.head.kind == "editor":  # the default, for a record that was stored with no kind
            self.head = replace(self.head, kind="headless")


def read_chats(profile: Profile) -> Iterator[tuple[StoredChat, list[str]]]:
    """Yield a profile's headless chats, each with its sessions' ids. A backup of Cursor's data gets only its own."""
    path, user_dir = paths.transcripts_file(), os.path.realpath(profile.user_dir)
    if not path.exists():
        return
    is_default_profile = user_dir == os.path.realpath(default_user_dir())
    for record in read_once(path, _read_chat_records):
        if is_default_profile or record.profile == user_dir:
            is_running = record.status == "running"
            chat = StoredChat(record.head, "headless", path, str(record.revision), is_running=is_running)
            yield chat, record.session_ids


def bubbles(stored: StoredChat) -> Iterator[tuple[Bubble, dict[str, Any]]]:
    """Yield a chat's bubbles in full. `whole` is stored only where `shown`, which a thread is made from, is cut."""
    sql = "SELECT coalesce(whole, shown) FROM bubbles WHERE chat_id = ? AND position >= ? ORDER BY position LIMIT ?"
    with CursorDatabase(stored.path) as database:
        position = 0
        while True:
            batch = _read_records(
                database, Bubble, "bubbles", "shown", sql, stored.head.id, position, _BUBBLES_PER_QUERY
            )
            if not batch:
                return
            position += len(batch)
            yield from ((bubble, {}) for bubble in batch)


def _read_chat_records(database: CursorDatabase) -> list[HeadlessRecord]:
    return _read_records(database, HeadlessRecord, "chats", "record", "SELECT record FROM chats")


def _read_records(
    database: CursorDatabase, kind: type[T], table: str, column: str, sql: str, *values: object
) -> list[T]:
    """Decode the records that a query selects from a column, upgrading them in memory if the file is older."""
    with database.snapshot():  # a daemon may migrate the file at any moment
        ((version,),) = database.rows("PRAGMA user_version")
        if version > len(TRANSCRIPT_MIGRATIONS):
            raise DatabaseUnreadableError(database.path, "a newer cursor-bridge wrote it; upgrade cursor-bridge")
        rows = database.rows(sql, values)
    missing_steps = TRANSCRIPT_MIGRATIONS[version:]
    try:
        return [msgspec.json.decode(upgrade_record(raw, missing_steps, table, column), type=kind) for (raw,) in rows]
    except msgspec.DecodeError as error:
        raise DatabaseUnreadableError(database.path, str(error)) from None
