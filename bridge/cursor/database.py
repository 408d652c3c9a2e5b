"""A read-only connection to one of Cursor's SQLite files.

Every query is fetched whole, because an unfinished one blocks Cursor's checkpoints. The files are never opened
except through SQLite: closing any other descriptor would drop this process's locks on them.
"""

import os
import sqlite3
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from bridge.cursor.decoding import as_bytes, as_text
from bridge.errors import BridgeError, DatabaseLockedError, DatabaseNotFoundError, DatabaseUnreadableError

# Login tokens are in the same table, so only these keys can be asked for.
READABLE_ITEMS = frozenset(
    {
        "composer.composerData",
        "composer.composerHeaders",
        "workbench.panel.aichat.view.aichat.chatdata",
        "aicontext.personalContext",
        "mcpService.knownServerIds",
        "cursor/disabledMcpServers",
    }
)
_KEYS_PER_QUERY = 200

Stamp = tuple[int, ...]
T = TypeVar("T")


class RowCounter:
    """Counts the rows that any number of connections return."""

    rows = 0


def file_stamp(path: str | Path) -> Stamp:
    """Return a file's inode, size and modification time, or () if it is missing or empty."""
    try:
        found = os.stat(path)
    except OSError:
        return ()
    return (found.st_ino, found.st_size, found.st_mtime_ns) if found.st_size else ()


def database_stamp(path: str | Path) -> Stamp:
    """Return the stamp of a database and its WAL. A commit changes it, to the precision of the file system's clock."""
    return file_stamp(path) + file_stamp(f"{path}-wal")


def find_last_write(stamp: Stamp) -> int:
    """Return the latest modification time in a stamp, in nanoseconds, or 0."""
    return max(stamp[2::3], default=0)


def key_range(prefix: str) -> tuple[str, str]:
    """Return the bounds that select keys with a prefix through the index, where LIKE would scan the table."""
    return prefix, prefix[:-1] + chr(ord(prefix[-1]) + 1)


class Blob(msgspec.Struct, frozen=True):
    """A value that is left on disk to be read in parts, inside the snapshot in which it was found."""

    size: int
    open: Callable[[], AbstractContextManager[sqlite3.Blob]]

    def read_start(self, size: int) -> bytes:
        """Return the first `size` bytes."""
        with self.open() as blob:
            return blob.read(size)

    def read_blocks(self, size: int) -> Generator[bytes, None, None]:
        """Yield the value in blocks of `size` bytes."""
        with self.open() as blob:
            while block := blob.read(size):
                yield block


class CursorDatabase:
    """A read-only connection to one of Cursor's SQLite files. SQLite's errors come out as BridgeErrors."""

    def __init__(
        self, path: Path, timeout: float = 2.0, row_counter: RowCounter | None = None, is_frozen: bool = False
    ) -> None:
        self.path = path
        self._row_counter = row_counter or RowCounter()
        self._tables: frozenset[str] | None = None
        self.is_frozen = is_frozen  # opened as immutable, so blind to later commits
        try:
            os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            raise DatabaseNotFoundError(path) from None
        except OSError as error:
            raise DatabaseUnreadableError(path, str(error.strerror)) from error
        try:
            self._connection = self._connect(timeout)
        except sqlite3.Error as error:
            raise self._translate_error(error) from error

    def _connect(self, timeout: float) -> sqlite3.Connection:
        try:
            if not self.is_frozen:
                return _connect_read_only(self.path, "mode=ro", timeout)
        except sqlite3.OperationalError as error:
            # With Cursor closed, the WAL's side files are not recreated by Apple's SQLite, in a read-only folder, or on
            # a full disk.
            cannot_create = _sqlite_error_code(error) in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)
            cannot_create |= error.sqlite_errorcode in (sqlite3.SQLITE_IOERR_SHMOPEN, sqlite3.SQLITE_IOERR_SHMSIZE)
            if not cannot_create or file_stamp(f"{self.path}-wal") or file_stamp(f"{self.path}-journal"):
                raise
        self.is_frozen = True
        return _connect_read_only(self.path, "mode=ro&immutable=1", timeout)

    def _translate_error(self, error: Exception) -> BridgeError:
        if _sqlite_error_code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL):
            return DatabaseLockedError(self.path)
        return DatabaseUnreadableError(self.path, str(error))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection."""
        self._connection.close()

    def _execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except UnicodeEncodeError:
            return []  # a key that is not valid Unicode names no row
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise self._translate_error(error) from error

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        """Run a query and return all its rows. Text comes back as bytes."""
        rows = self._execute(sql, parameters)
        self._row_counter.rows += len(rows)
        return rows

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Make the queries in the block one consistent read. Keep it short, and never yield inside it."""
        self._execute("BEGIN")
        try:
            yield
        finally:
            if self._connection.in_transaction:
                self._execute("ROLLBACK")

    def data_version(self) -> int:
        """Return a number that changes when another connection commits."""
        return int(self._execute("PRAGMA data_version")[0][0])

    def schema_version(self) -> int:
        """Return a number that changes with a VACUUM or a new table. Asking brings `has_table` up to date."""
        self._tables = None
        return int(self._execute("PRAGMA schema_version")[0][0])

    def has_table(self, name: str) -> bool:
        """Return whether the table exists, from a cached list."""
        if self._tables is None:
            found = self._execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            self._tables = frozenset(as_text(row[0]) for row in found)
        return name in self._tables

    def item(self, key: str) -> bytes | None:
        """Return a value of `ItemTable`, or None. The key must be in `READABLE_ITEMS`."""
        if key not in READABLE_ITEMS:
            raise ValueError(f"{key} is not on the list of keys that may be read")
        if not self.has_table("ItemTable"):
            return None
        rows = self.rows("SELECT value FROM ItemTable WHERE key = ?", (key,))
        return as_bytes(rows[0][0]) if rows else None

    def value(self, key: str) -> bytes | None:
        """Return a value of `cursorDiskKV`: None if there is no such row, and empty for a tombstone."""
        rows = self.rows("SELECT value FROM cursorDiskKV WHERE key = ?", (key,))
        return as_bytes(rows[0][0]) if rows else None

    def values(self, prefix: str, names: Sequence[str]) -> dict[str, bytes]:
        """Return the rows `prefix + name` that exist and are not tombstones, by name."""
        # As text, each would be copied once more to give it a terminator.
        return {name: value for name, value in self._select("CAST(value AS BLOB)", prefix, names) if value}

    def find_tombstones(self, prefix: str, names: Sequence[str]) -> set[str]:
        """Return the names whose row `prefix + name` has been set to NULL. Reads no value."""
        return {name for name, is_null in self._select("typeof(value) = 'null'", prefix, names) if is_null}

    def values_or_blobs(self, prefix: str, names: Sequence[str], max_bytes: int) -> dict[str, bytes | Blob]:
        """Return the existing rows `prefix + name`, by name.

        One over `max_bytes` is a `Blob`, and a tombstone is empty.
        """
        # SQL's `length` loads a text to count it. With this limit, SQLite refuses a long value instead.
        usual = self._connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, max_bytes)
        try:
            return {name: as_bytes(value) for name, value in self._select("value", prefix, names)}
        except DatabaseUnreadableError as error:
            if _sqlite_error_code(error.__cause__) != sqlite3.SQLITE_TOOBIG:
                raise
        finally:
            self._connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, usual)
        found = self._select("CASE WHEN typeof(value) IN ('text', 'blob') THEN rowid END", prefix, names)
        return {name: b"" if rowid is None else self._value_or_blob(rowid, max_bytes) for name, rowid in found}

    def _value_or_blob(self, rowid: int, max_bytes: int) -> bytes | Blob:
        with self._open_blob(rowid) as blob:
            return blob.read() if len(blob) <= max_bytes else Blob(len(blob), partial(self._open_blob, rowid))

    @contextmanager
    def _open_blob(self, rowid: int) -> Iterator[sqlite3.Blob]:
        try:
            with self._connection.blobopen("cursorDiskKV", "value", rowid, readonly=True) as blob:
                yield blob
        except sqlite3.Error as error:
            raise self._translate_error(error) from error

    def _select(self, column: str, prefix: str, names: Sequence[str]) -> Iterator[tuple[str, Any]]:
        for at in range(0, len(names), _KEYS_PER_QUERY):
            keys = [prefix + name for name in names[at : at + _KEYS_PER_QUERY]]
            marks = "?," * (len(keys) - 1) + "?"
            for key, value in self.rows(f"SELECT key, {column} FROM cursorDiskKV WHERE key IN ({marks})", keys):
                yield _strip_prefix(key, prefix), value

    def names(self, prefix: str, limit: int = -1) -> list[str]:
        """Return what follows `prefix` in each key that has it, tombstones included. Reads only the index."""
        rows = self.rows("SELECT key FROM cursorDiskKV WHERE key >= ? AND key < ? LIMIT ?", (*key_range(prefix), limit))
        return [_strip_prefix(key, prefix) for (key,) in rows]

    def row_ids(self, prefix: str) -> dict[str, int]:
        """Return the rowid of each key with that prefix, by the rest of the key."""
        rows = self.rows("SELECT key, rowid FROM cursorDiskKV WHERE key >= ? AND key < ?", key_range(prefix))
        return {_strip_prefix(key, prefix): row_id for key, row_id in rows}


def read_once(
    path: Path, read: Callable[[CursorDatabase], T], timeout: float = 2.0, row_counter: RowCounter | None = None
) -> T:
    """Open a database, call `read` on it and close it.

    A file that nobody has open is read as immutable, which is quicker and leaves no `-wal` and `-shm` behind.
    """

    def is_open_elsewhere() -> bool:
        return os.path.exists(f"{path}-wal") or os.path.exists(f"{path}-journal")

    if not is_open_elsewhere():
        before = file_stamp(path)
        with suppress(DatabaseUnreadableError), CursorDatabase(path, timeout, row_counter, is_frozen=True) as database:
            found = read(database)
            if not is_open_elsewhere() and file_stamp(path) == before:
                return found
    with CursorDatabase(path, timeout, row_counter) as database:
        return read(database)


def _strip_prefix(key: bytes, prefix: str) -> str:
    return key.decode(errors="replace")[len(prefix) :]


def _sqlite_error_code(error: BaseException | None) -> int:
    return (getattr(error, "sqlite_errorcode", None) or 0) & 0xFF


def _connect_read_only(path: Path, options: str, timeout: float) -> sqlite3.Connection:
    # An empty authority keeps a Windows network path from being taken for a host.
    uri = path.absolute().as_uri()
    if not uri.startswith("file:///"):
        uri = "file:////" + uri.removeprefix("file://")
    connection = sqlite3.connect(
        f"{uri}?{options}", uri=True, timeout=timeout, isolation_level=None, check_same_thread=False
    )
    try:
        connection.text_factory = bytes
        connection.execute("PRAGMA query_only = ON")
        connection.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall()
    except BaseException:
        connection.close()
        raise
    return connection
