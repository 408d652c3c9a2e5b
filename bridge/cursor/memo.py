"""What one listing leaves for the next, which then need not read every chat's root: they average 70 KB.

With Cursor's files as they were, all of it holds. After a write, a chat is read again if its list entry or its
root's place has changed, if it has new rows, or if its root is compared and differs.
"""

import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from bridge.cursor import roots
from bridge.cursor.database import Database, database_stamp, file_stamp, find_last_write, key_range
from bridge.cursor.heads import Sighting, last_active
from bridge.cursor.stored import StoredChat

CLOCK_TICK_NS = 20_000_000  # two writes this close together can leave a file with the same stamp
RECENT_ROOTS, ROUTINE_ROOTS = 20, 80  # compared after each write: the last active, and the others in turn
_MOST_NEW_ROWS = 20_000  # past this, comparing every root is no dearer than finding whose they are


class KeptWorkspace(msgspec.Struct, array_like=True, gc=False):
    """What one workspace's database says."""

    stamp: str | None
    listed: list[Sighting] = []
    shown: list[str] = []
    chats: list[StoredChat] = []  # those that it holds whole
    folder: str | None = None


class EditorChat(msgspec.Struct, array_like=True, gc=False):
    chat: StoredChat | None  # None once deleted
    sign: int = 0  # of all that went into it besides its root's content
    is_damaged: bool = False
    version: int = 0  # of its format


class Memo(msgspec.Struct, gc=False):
    stamp: str | None = None  # the global database's
    inode: int = 0
    last_row: int = 0
    next_root: int = 0  # whose turn it is to be compared
    is_thorough: bool = False  # every root was compared
    workspaces: dict[str, KeptWorkspace] = {}
    chats: dict[str, EditorChat] = {}


def lasting_stamp(database: str | Path, *others: str) -> str | None:
    """None for files that have only just changed, and so could change again unnoticed."""
    stamp = database_stamp(database) + tuple(part for other in others for part in file_stamp(other))
    return None if 0 <= time.time_ns() - find_last_write(stamp) < CLOCK_TICK_NS else str(stamp)


def root_places(database: Database) -> dict[str, tuple[int, bytes]]:
    """Each root's rowid and its type, which a deletion changes. Reads no value."""
    sql = "SELECT key, rowid, typeof(value) FROM cursorDiskKV WHERE key >= ? AND key < ?"
    rows = database.rows(sql, key_range(roots.PREFIX))
    return {key.decode(errors="replace")[len(roots.PREFIX) :]: (row_id, kind) for key, row_id, kind in rows}


def choose_roots(database: Database, old: Memo, new: Memo) -> set[str]:
    """The chats whose roots are worth comparing with `old`. Notes in `new` where to go on from."""
    new.inode = sum(file_stamp(database.path)[:1]) & 0xFFFFFFFF
    new.last_row = database.rows("SELECT coalesce(max(rowid), 0) FROM cursorDiskKV")[0][0]
    ids = list(old.chats)
    is_continuation = new.inode == old.inode and 0 <= new.last_row - old.last_row <= _MOST_NEW_ROWS
    if new.is_thorough or not is_continuation or len(ids) <= RECENT_ROOTS + ROUTINE_ROOTS:
        new.is_thorough = True
        return set(ids)
    keys = database.rows("SELECT key FROM cursorDiskKV WHERE rowid >= ?", (old.last_row,))
    grown = {key.partition(b":")[2].partition(b":")[0].decode(errors="replace") for (key,) in keys if key}
    new.next_root = (old.next_root + ROUTINE_ROOTS) % len(ids)
    routine = (ids + ids)[old.next_root % len(ids) :][:ROUTINE_ROOTS]
    return {*grown, *routine, *_last_active([known.chat for known in old.chats.values() if known.chat])}


def _last_active(chats: Sequence[StoredChat]) -> list[str]:
    return [head.id for head in sorted((chat.head for chat in chats), key=last_active)[-RECENT_ROOTS:]]
