"""The live reader's connection to the global database: was it written to or replaced, and which rows are new."""

import time
from collections.abc import Container, Iterable
from pathlib import Path

from bridge.cursor.database import CursorDatabase, RowCounter, Stamp, database_stamp, file_stamp, find_last_write
from bridge.cursor.decoding import as_text
from bridge.cursor.roots import BUBBLE_PREFIX, CHUNK_PREFIX, ROOT_PREFIX
from bridge.cursor.watch.rows import HugeRowCache, LiveDatabase
from bridge.errors import DatabaseLockedError, DatabaseUnreadableError

RowMark = list[tuple[int, bytes]]  # the last rows, of which there are several since a deleted rowid is used again
_MARK_LENGTH = 16

BUSY_SECONDS = 0.1
STAMP_SECONDS = 2  # two writes closer together than this can leave the same modification time


class GlobalConnection:
    """Keeps the global database open, and flags commits and replacements.

    The flags stay up until `clear_flags`, so a pass that fails loses nothing.
    """

    def __init__(self, row_counter: RowCounter, huge: HugeRowCache) -> None:
        self._row_counter, self._huge = row_counter, huge
        self._database: LiveDatabase | None = None
        self._stamp: Stamp = ()
        self._frozen_stamp: Stamp = ()
        self._read_stamp: Stamp = ()  # of both files, before the last read
        self._was_settled = False  # that stamp was old enough for any later write to change it
        self._is_released = False
        self._inode: int | None = None
        self._version: int | None = None
        self._schema: int | None = None
        self.mark: RowMark = []
        self.has_committed = True
        self.needs_full_read = True
        self.was_rewritten = False  # by a checkpoint, or by a copy over it
        self.was_replaced = False

    def refresh(self, path: Path) -> LiveDatabase:
        """Return the open database, reconnecting if the file has changed, and update the flags."""
        stamp, both = file_stamp(path), database_stamp(path)
        is_settled = _is_settled(both)
        is_untouched = self._is_released and (both, is_settled) == (self._read_stamp, self._was_settled)
        self._read_stamp, self._was_settled = both, is_settled
        if stamp and self._inode not in (None, stamp[0]):
            self.was_replaced = True
            self.close()
        if self._database and stamp != self._stamp:
            # SQLite goes on trusting its cache when a file is overwritten in place.
            self.was_replaced |= bool(stamp) and self._was_overwritten(self._database)
            self.was_rewritten = True
            self._disconnect()
        if self._database and self._database.is_frozen and database_stamp(path) != self._frozen_stamp:
            self._disconnect()
        if self._database is None:
            self._frozen_stamp = both
            self.has_committed |= not is_untouched
            self._database = LiveDatabase(path, BUSY_SECONDS, self._huge, self._row_counter)
            if self._is_released and stamp != self._stamp:
                self.was_rewritten = True
                self.was_replaced |= self._has_gone_back(self._database)
            self._stamp, self._is_released = stamp, False
            self._version = self._database.data_version() if is_untouched else None
            self._inode = stamp[0] if stamp else self._inode
        version = self._database.data_version()
        if version != self._version:
            self.has_committed, self._version = True, version
        if self.has_committed:
            schema = self._database.schema_version()
            self.needs_full_read |= self.was_replaced or schema != self._schema  # VACUUM may renumber rows
            self._schema = schema
        return self._database

    def _was_overwritten(self, old: CursorDatabase) -> bool:
        """Return whether the file was overwritten in place: its rows differ, though SQLite has seen no commit."""
        if old.is_frozen or self.has_committed:
            return False
        try:
            with CursorDatabase(old.path, BUSY_SECONDS, self._row_counter) as fresh:
                differs = read_row_mark(fresh) != self.mark
            return differs and old.data_version() == self._version
        except DatabaseLockedError:
            return False
        except DatabaseUnreadableError:
            return True

    def _has_gone_back(self, database: CursorDatabase) -> bool:
        """Return whether the file is an older copy.

        With no old connection to ask, an older copy is known by its lack of the newest rows. VACUUM renumbers.
        """
        if not self.mark or database.schema_version() != self._schema:
            return False
        return read_row_mark(database)[:1] < self.mark[:1]

    def release(self) -> None:
        """Disconnect, and go by the files' stamps until the next `refresh`."""
        self._disconnect()
        self._is_released = True

    def is_untouched(self, path: Path) -> bool:
        """Return whether the connection is released, and nothing was written since the last read."""
        if not self._is_released or self.has_committed:
            return False
        both = database_stamp(path)
        return (both, _is_settled(both)) == (self._read_stamp, self._was_settled)

    def clear_flags(self) -> None:
        """Clear the flags, after a successful pass."""
        self.has_committed = self.needs_full_read = self.was_rewritten = self.was_replaced = False

    def _disconnect(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    def close(self) -> None:
        """Disconnect, and make the next pass read everything again, to find whatever happens meanwhile."""
        self._disconnect()
        self._is_released = False
        self.has_committed = self.needs_full_read = self.was_rewritten = True


def _is_settled(stamp: Stamp) -> bool:
    """Return whether a stamp is old enough for any later write to change it. A newer one calls for one more read."""
    return time.time() - find_last_write(stamp) / 1e9 > STAMP_SECONDS


def read_row_mark(database: CursorDatabase) -> RowMark:
    """Return the rowids and keys of the newest rows, to compare with later."""
    return database.rows("SELECT rowid, key FROM cursorDiskKV ORDER BY rowid DESC LIMIT ?", (_MARK_LENGTH,))


def find_new_rows(
    database: CursorDatabase, last: RowMark, known: Container[str]
) -> tuple[dict[str, list[str]], RowMark]:
    """Return the chats with rows newer than `last`, each with the ids of its new bubbles, and the next mark.

    They are only a hint, since a row that is updated in place keeps its rowid.
    """
    with database.snapshot():
        current = read_row_mark(database)
        if current == last:
            return {}, last
        floor = last[-1][0] if len(last) == _MARK_LENGTH else 0
        added = {*database.rows("SELECT rowid, key FROM cursorDiskKV WHERE rowid >= ?", (floor,))} - {*last}
    return group_by_chat((as_text(key) for _, key in sorted(added)), known), current


def group_by_chat(keys: Iterable[str], known: Container[str]) -> dict[str, list[str]]:
    """Return the chats that these keys belong to, each with the ids of its bubbles among them."""
    chats: dict[str, list[str]] = {}
    for key in keys:
        if key.startswith(ROOT_PREFIX):
            chats.setdefault(key.removeprefix(ROOT_PREFIX), [])
        elif key.startswith(CHUNK_PREFIX):
            chats.setdefault(key.removeprefix(CHUNK_PREFIX).rpartition(":")[0], [])
        elif key.startswith(BUBBLE_PREFIX):
            chat_id, bubble_id = _split_bubble_key(key.removeprefix(BUBBLE_PREFIX), known)
            chats.setdefault(chat_id, []).append(bubble_id)
    return chats


def _split_bubble_key(ids: str, known: Container[str]) -> tuple[str, str]:
    """Split `<chat>:<bubble>` after a known chat id, since either id may hold a colon."""
    at = ids.rfind(":")
    while at >= 0:
        if ids[:at] in known:
            return ids[:at], ids[at + 1 :]
        at = ids.rfind(":", 0, at)
    chat_id, _, bubble_id = ids.partition(":")
    return chat_id, bubble_id
