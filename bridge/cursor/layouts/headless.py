"""The bridge's own transcripts of headless chats: one SQLite file, which `headless/transcripts.py` writes."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from bridge import paths
from bridge.cursor.database import Database, read_once
from bridge.cursor.locate import Profile, default_user_dir
from bridge.cursor.stored import StoredChat
from bridge.errors import DatabaseUnreadableError
from bridge.model import Bubble, ChatHead, Todo

FORMAT = 1
SCHEMA = f"""
    CREATE TABLE chats (id TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE bubbles (
        chat_id TEXT NOT NULL, position INTEGER NOT NULL, is_prompt INTEGER NOT NULL, shown BLOB NOT NULL, whole BLOB,
        UNIQUE (chat_id, position)
    );
    CREATE INDEX prompts ON bubbles (chat_id, position) WHERE is_prompt;
    CREATE TABLE offers (setting TEXT PRIMARY KEY, choices BLOB NOT NULL) WITHOUT ROWID;
    PRAGMA user_version = {FORMAT};
"""
_BATCH = 64


@dataclass(slots=True)
class HeadlessRecord:
    """All of a chat but its bubbles. Stored by field name."""

    head: ChatHead
    profile: str  # the User folder of the Cursor whose history it is part of
    session_ids: list[str] = field(default_factory=list)  # the agent's own, the present one last
    settings: dict[str, str] = field(default_factory=dict)  # the model and mode, as the agent names them
    revision: int = 0
    length: int = 0  # in bubbles
    status: Literal["running", "finished", "stopped", "failed"] = "finished"  # of the last turn
    reason: str = ""
    todos: tuple[Todo, ...] = ()


def read_chats(profile: Profile) -> Iterator[tuple[StoredChat, list[str]]]:
    """Each with its sessions' ids. A backup of Cursor's data is not mixed with today's chats."""
    path, user_dir = paths.transcripts_file(), os.path.realpath(profile.user_dir)
    is_usual = user_dir == os.path.realpath(default_user_dir())
    for (raw,) in read_once(path, lambda database: database.rows("SELECT record FROM chats")) if path.exists() else ():
        try:
            record = msgspec.json.decode(raw, type=HeadlessRecord)
        except msgspec.DecodeError as error:
            raise DatabaseUnreadableError(path, str(error)) from None
        if is_usual or record.profile == user_dir:
            is_running = record.status == "running"
            yield (
                StoredChat(record.head, "headless", path, str(record.revision), is_running=is_running),
                record.session_ids,
            )


def bubbles(stored: StoredChat) -> Iterator[tuple[Bubble, dict[str, Any]]]:
    """`whole` is stored only where `shown`, which is what a thread is made from, leaves something out."""
    sql = "SELECT coalesce(whole, shown) FROM bubbles WHERE chat_id = ? AND position >= ? ORDER BY position LIMIT ?"
    with Database(stored.path) as database:
        position = 0
        while rows := database.rows(sql, (stored.head.id, position, _BATCH)):
            position += len(rows)
            yield from ((msgspec.json.decode(raw, type=Bubble), {}) for (raw,) in rows)
