"""The cache that one listing leaves for the next, which then need not read every root: they average 70 KB.

With Cursor's files as they were, all of it holds. After a write, a chat is read again if its list entry or its
root's place has changed, if it has new rows, or if its root is compared and differs.
"""

import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from bridge.cursor.database import CursorDatabase, database_stamp, file_stamp, find_last_write, key_range
from bridge.cursor.heads import HeadVersion, last_active
from bridge.cursor.roots import ROOT_PREFIX
from bridge.cursor.stored import StoredChat

CLOCK_TICK_NS = 20_000_000  # two writes this close together can leave a file with the same stamp
RECENT_ROOTS, ROUTINE_ROOTS = 20, 80  # compared after each write: the last active, and the others in turn
_MAX_NEW_ROWS = 20_000  # past this, comparing every root is no dearer than finding whose they are


class CachedWorkspace(msgspec.Struct, array_like=True, gc=False):
    """The cached contents of one workspace's database."""

    stamp: str | None
    listed: list[HeadVersion] = []
    shown: list[str] = []
    chats: list[StoredChat] = []  # those that it holds whole
    folder: str | None = None


class CachedEditorChat(msgspec.Struct, array_like=True, gc=False):
    """The cached listing of one of the editor's chats."""

    chat: StoredChat | None  # None once deleted
    inputs_hash: int = 0  # of all that went into it besides its root's content
    is_damaged: bool = False
    version: int = 0  # of its format


class Memo(msgspec.Struct, gc=False):
    """All that a listing caches for the next one."""

    stamp: str | None = None  # the global database's
    inode: int = 0
    last_row: int = 0
    next_root: int = 0  # whose turn it is to be compared
    is_thorough: bool = False  # every root was compared
    workspaces: dict[str, CachedWorkspace] = {}
    chats: dict[str, CachedEditorChat] = {}


def stable_stamp(database: str | Path, *others: str) -> str | None:
    """Return a stamp of the files, or None if they have only just changed and so could change again unnoticed."""
    stamp = database_stamp(database) + tuple(part for other in others for part in file_stamp(other))
    return None if 0 <= time.time_ns() - find_last_write(stamp) < CLOCK_TICK_NS else str(stamp)


def read_root_rowids(database: CursorDatabase) -> dict[str, tuple[int, bytes]]:
    """Return each root's rowid and its type, which a deletion changes. Reads no value."""
    sql = "SELECT key, rowid, typeof(value) FROM cursorDiskKV WHERE key >= ? AND key < ?"
    rows = database.rows(sql, key_range(ROOT_PREFIX))
    return {key.decode(errors="replace")[len(ROOT_PREFIX) :]: (row_id, kind) for key, row_id, kind in rows}


def choose_roots_to_compare(database: CursorDatabase, old: Memo, new: Memo) -> set[str]:
    """Return the chats whose roots are worth comparing with `old`, and note in `new` where to go on from."""
    new.inode = sum(file_stamp(database.path)[:1]) & 0xFFFFFFFF
    new.last_row = database.rows("SELECT coalesce(max(rowid), 0) FROM cursorDiskKV")[0][0]
    ids = list(old.chats)
    is_continuation = new.inode == old.inode and 0 <= new.last_row - old.last_row <= _MAX_NEW_ROWS
    if new.is_thorough or not is_continuation or len(ids) <= RECENT_ROOTS + ROUTINE_ROOTS:
        new.is_thorough = True
        return set(ids)
    keys = database.rows("SELECT key FROM cursorDiskKV WHERE rowid >= ?", (old.last_row,))
    grown = {key.partition(b":")[2].partition(b":")[0].decode(errors="replace") for (key,) in keys if key}
    new.next_root = (old.next_root + ROUTINE_ROOTS) % len(ids)
    routine = (ids + ids)[old.next_root % len(ids) :][:ROUTINE_ROOTS]
    return {*grown, *routine, *_list_recent_chat_ids([known.chat for known in old.chats.values() if known.chat])}


def _list_recent_chat_ids(chats: Sequence[StoredChat]) -> list[str]:
    return [head.id for head in sorted((chat.head for chat in chats), key=last_active)[-RECENT_ROOTS:]]
