"""What a listing caches for the next, and which roots that one compares with it. Roots average 70 KB."""

import sys
import time
from collections.abc import Container, Sequence
from heapq import nlargest
from pathlib import Path

import msgspec

from bridge.cursor.database import CursorDatabase, database_stamp, file_stamp, find_last_write
from bridge.cursor.heads import HeadVersion, StoredChat, last_active
from bridge.cursor.roots import ROOT_PREFIX

CLOCK_TICK_NS = 20_000_000  # two writes this close together can leave a file with the same stamp
RECENT_ROOTS = 20  # those of the last active chats are compared after each write
ROUTINE_ROOTS = 80  # and so many others in turn, unless the caller has a larger budget
EVERY_ROOT = sys.maxsize
ROOTS_PER_TURN = 1000  # looked at in turn for a deletion that no list tells of, which reads one page of each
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
    """What a listing caches so that the next need not read every root.

    After a write, a chat is read again if its list entry or its root's place has changed, or if its root is compared
    and differs. Once no turns are left, all of it holds for as long as Cursor's files stay as they are.
    """

    stamp: str | None = None  # the global database's
    root_budget: int = 0  # how many roots were compared in turn
    turns_left: int = 0  # listings until every root has had its turn since the last write
    inode: int = 0
    last_row: int = 0
    next_root: int = 0  # whose turn it is to be compared
    next_peek: int = 0
    workspaces: dict[str, CachedWorkspace] = {}
    chats: dict[str, CachedEditorChat] = {}


def stable_stamp(database: str | Path, *others: str) -> str | None:
    """Return a stamp of the files, or None if they have only just changed and so could change again unnoticed."""
    stamp = database_stamp(database) + tuple(part for other in others for part in file_stamp(other))
    return None if 0 <= time.time_ns() - find_last_write(stamp) < CLOCK_TICK_NS else str(stamp)


def choose_roots_to_compare(database: CursorDatabase, old: Memo, new: Memo, listed: Container[str]) -> set[str]:
    """Return the chats whose roots are worth comparing with `old`, and note in `new` where to go on from.

    `listed` has the chats that are in any of Cursor's lists.
    """
    new.inode = sum(file_stamp(database.path)[:1]) & 0xFFFFFFFF
    new.last_row = database.rows("SELECT coalesce(max(rowid), 0) FROM cursorDiskKV")[0][0]
    ids = list(old.chats)
    is_continuation = new.inode == old.inode and 0 <= new.last_row - old.last_row <= _MAX_NEW_ROWS
    if not is_continuation or len(ids) <= RECENT_ROOTS + new.root_budget:
        new.root_budget, new.turns_left = EVERY_ROOT, 0
        return set(ids)
    is_repeat = new.stamp and new.stamp == old.stamp and old.root_budget >= new.root_budget
    new.turns_left = max(old.turns_left - 1, 0) if is_repeat else (len(ids) - 1) // ROOTS_PER_TURN
    keys = database.rows("SELECT key FROM cursorDiskKV WHERE rowid >= ?", (old.last_row,))
    grown = {key.partition(b":")[2].partition(b":")[0].decode(errors="replace") for (key,) in keys if key}
    heads = [known.chat.head for known in old.chats.values() if known.chat]
    recent = [head.id for head in nlargest(RECENT_ROOTS, heads, key=last_active)]
    routine, new.next_root = _take_turn(ids, old.next_root, new.root_budget)
    peeked, new.next_peek = _take_turn(ids, old.next_peek, ROOTS_PER_TURN)
    peeked += [head.id for head in heads if head.id not in listed]  # Cursor deletes the entry and the root apart
    tombstones = database.find_tombstones(ROOT_PREFIX, peeked)
    flipped = [chat_id for chat_id in peeked if (chat_id in tombstones) != (old.chats[chat_id].chat is None)]
    return {*grown, *recent, *routine, *flipped}


def _take_turn(ids: Sequence[str], start: int, count: int) -> tuple[list[str], int]:
    """Return up to `count` ids from `start` on, going round at the end, and where the next turn starts."""
    return [*ids[start:], *ids[:start]][:count], (start + count) % len(ids)
