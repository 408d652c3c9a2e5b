"""Writes the backup's file, a chat in each transaction, so that a kill or a full disk costs only the chat in hand."""

import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from bridge.base import paths
from bridge.base.versioning import migrate
from bridge.cursor.backup import BACKUP_MIGRATIONS, RECORD_DECODER, BackedUpChat, BackupError, check_version, decompress
from bridge.cursor.decoding import decode

_BUSY_SECONDS = 60  # another backup holds the lock for one chat at a time
_COMPRESSION_LEVEL = 1  # most of a first backup's time goes on compressing


class BackupEntry(NamedTuple):
    """A backed-up chat, and what Cursor's copy was like when they were last compared."""

    chat: BackedUpChat
    stamp: str
    checked: str  # the stamp of Cursor's whole database
    checked_at: float


class ChatRows:
    """One chat's rows in the backup, within a transaction."""

    def __init__(self, connection: sqlite3.Connection, chat_id: str) -> None:
        self._db, self._chat_id = connection, chat_id
        sql = "SELECT key, id FROM links JOIN rows ON id = row_id WHERE chat_id = ?"
        self._row_ids: dict[str, int] = dict(connection.execute(sql, (chat_id,)))
        self.has_changed = False

    def __contains__(self, key: str) -> bool:
        return key in self._row_ids

    def list_keys(self, prefix: str = "") -> list[str]:
        """Return the keys of the chat's rows that begin with `prefix`."""
        return [key for key in self._row_ids if key.startswith(prefix)]

    def get(self, key: str) -> bytes | None:
        """Return one of the chat's rows, or None if it is missing or damaged."""
        return self._read(key)[1] if key in self._row_ids else None

    def put(self, key: str, value: bytes, is_sound: Callable[[bytes], bool] = bool) -> None:
        """Save a row, unless it would replace a sound one by one that is not."""
        row_id, old = self._read(key)
        if old != value and (old is None or is_sound(value) or not is_sound(old)):
            compressed = zlib.compress(value, _COMPRESSION_LEVEL)
            if row_id is None:
                row_id = self._db.execute("INSERT INTO rows (key, value) VALUES (?, ?)", (key, compressed)).lastrowid
            else:
                self._db.execute("UPDATE rows SET value = ? WHERE id = ?", (compressed, row_id))
            self.has_changed = True
        if key not in self._row_ids:
            assert row_id is not None
            self._db.execute("INSERT INTO links VALUES (?, ?)", (self._chat_id, row_id))
            self._row_ids[key], self.has_changed = row_id, True

    def remove(self, keys: Iterable[str]) -> None:
        """Take rows from the chat, and erase those that no other chat needs."""
        for row_id in [self._row_ids.pop(key) for key in keys if key in self._row_ids]:
            self._db.execute("DELETE FROM links WHERE chat_id = ? AND row_id = ?", (self._chat_id, row_id))
            sql = "DELETE FROM rows WHERE id = ? AND NOT EXISTS (SELECT 1 FROM links WHERE row_id = rows.id)"
            self._db.execute(sql, (row_id,))
            self.has_changed = True

    def _read(self, key: str) -> tuple[int | None, bytes | None]:
        found = self._db.execute("SELECT id, value FROM rows WHERE key = ?", (key,)).fetchone()
        return (found[0], decompress(found[1])) if found else (None, None)


class BackupWriter:
    """A connection that writes to a backup. `open_writer` makes one."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make the block's writes all or none, and keep other writers out meanwhile."""
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    def read_entries(self) -> dict[str, BackupEntry]:
        """Return every chat's entry by its id. A damaged one is left out, and so is saved anew."""
        return self._select_entries("")

    def read_entry(self, chat_id: str) -> BackupEntry | None:
        """Return one chat's entry, or None if it is missing or damaged."""
        return self._select_entries("WHERE id = ?", chat_id).get(chat_id)

    def write_entry(self, entry: BackupEntry) -> None:
        """Save a chat's entry."""
        chat, *checks = entry
        values = (chat.head.id, chat.source, *checks, msgspec.json.encode(chat))
        self._db.execute("REPLACE INTO chats VALUES (?, ?, ?, ?, ?, ?)", values)

    def open_rows(self, chat_id: str) -> ChatRows:
        """Return a chat's rows, for use in the present transaction."""
        return ChatRows(self._db, chat_id)

    def read_forgotten(self) -> set[str]:
        """Return the ids of the chats that are not to be backed up."""
        return {chat_id for (chat_id,) in self._db.execute("SELECT id FROM forgotten")}

    def is_forgotten(self, chat_id: str) -> bool:
        """Return whether a chat is not to be backed up."""
        return bool(self._db.execute("SELECT 1 FROM forgotten WHERE id = ?", (chat_id,)).fetchall())

    def forget(self, chat_id: str) -> None:
        """Erase a chat, and keep its id so that it is not backed up again."""
        rows = self.open_rows(chat_id)
        rows.remove(rows.list_keys())
        self._db.execute("DELETE FROM chats WHERE id = ?", (chat_id,))
        self._db.execute("REPLACE INTO forgotten VALUES (?)", (chat_id,))

    def include(self, chat_id: str) -> None:
        """Let a forgotten chat be backed up again."""
        self._db.execute("DELETE FROM forgotten WHERE id = ?", (chat_id,))

    def empty_log(self) -> bool:
        """Empty SQLite's write-ahead log, where erased rows linger. Return False if a reader is in the way."""
        is_blocked, *_ = self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        return not is_blocked

    def _select_entries(self, condition: str, *values: str) -> dict[str, BackupEntry]:
        sql = f"SELECT id, CAST(record AS BLOB), stamp, checked, checked_at FROM chats {condition}"
        return {
            chat_id: BackupEntry(chat, *checks)
            for chat_id, raw, *checks in self._db.execute(sql, values)
            if (chat := decode(raw, RECORD_DECODER))
        }


@contextmanager
def open_writer(path: Path) -> Iterator[BackupWriter]:
    """Open a backup, creating or upgrading it. SQLite's errors in the block come out as BackupErrors."""
    paths.private_dir(path.parent)
    if not path.exists():
        path.touch(0o600)  # SQLite gives its side files the same mode
    try:
        with closing(sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None)) as connection:
            check_version(path, connection.execute("PRAGMA user_version").fetchone()[0])
            # With a write-ahead log, a read-only connection can read a file whose writer was killed.
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON"
            )
            migrate(connection, BACKUP_MIGRATIONS)
            writer = BackupWriter(connection)
            yield writer
            writer.empty_log()  # so that the one file is a whole backup, to copy elsewhere
    except sqlite3.Error as error:
        raise _explain(path, error) from error


def _explain(path: Path, error: sqlite3.Error) -> BackupError:
    code = (getattr(error, "sqlite_errorcode", None) or 0) & 0xFF
    if code == sqlite3.SQLITE_BUSY:
        return BackupError(f"Another backup is writing to {path}. Try again when it has finished.")
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
        return BackupError(
            f"Cannot write the backup {path}: {error}. What it already holds is safe. "
            "Check that the disk has room and that you may write there, then run `cursor-bridge backup` again."
        )
    return BackupError.damaged(path, error)
