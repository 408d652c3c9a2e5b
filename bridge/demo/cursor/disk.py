"""The scripted Cursor's SQLite files. Knows the tables, and nothing of what the rows mean."""

import json
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal

Writes = Literal["upsert", "replace"]
Table = Literal["ItemTable", "cursorDiskKV"]

KEY_VALUE_TABLES = """
CREATE TABLE IF NOT EXISTS ItemTable (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB);
CREATE TABLE IF NOT EXISTS cursorDiskKV (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB);
"""
HEADER_TABLE = """
CREATE TABLE IF NOT EXISTS composerHeaders (composerId TEXT PRIMARY KEY, workspaceId TEXT, createdAt INTEGER,
  lastUpdatedAt INTEGER, isArchived INTEGER, isSubagent INTEGER, recency INTEGER, checkpointAt INTEGER,
  value TEXT, subagentTypeName TEXT);
CREATE INDEX IF NOT EXISTS idx_composerHeaders_0 ON composerHeaders (workspaceId, isSubagent, isArchived, recency);
CREATE INDEX IF NOT EXISTS idx_composerHeaders_1 ON composerHeaders (recency, composerId);
"""


def stringify(value: object) -> str:
    """Encode a value as JSON.stringify does: compact, with only lone surrogates escaped."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "backslashreplace").decode()


class StateFile:
    """One `state.vscdb`, opened at its first use. Any thread may use it."""

    def __init__(self, path: Path, writes: Writes, schema: str = KEY_VALUE_TABLES) -> None:
        self.path = path
        self._writes = writes
        self._schema = schema
        self._connection: sqlite3.Connection | None = None
        self._mutex = threading.RLock()

    def open(self) -> sqlite3.Connection:
        """Return the connection, creating the database if need be."""
        if self._connection is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
            self._connection.executescript(
                f"PRAGMA synchronous=OFF; PRAGMA journal_mode=WAL; BEGIN; {self._schema} COMMIT;"
            )
        return self._connection

    def close(self) -> None:
        """Close the connection. The next use reopens it."""
        with self._mutex:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        """Run one statement, and return its rows."""
        with self._mutex:
            return self.open().execute(sql, parameters).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Group the block's writes into one commit, even if it raises. Blocks may nest."""
        with self._mutex:
            self.execute("SAVEPOINT script")
            try:
                yield
            finally:
                self.execute("RELEASE script")

    def write(self, table: str, row: Mapping[str, object]) -> None:
        """Write a row, whose first column is its key. An upsert keeps the rowid; a replace takes a new one."""
        key, *others = row
        values = f"INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        if self._writes == "replace":
            sql = f"INSERT OR REPLACE {values}"
        else:
            sql = f"INSERT {values} ON CONFLICT({key}) DO UPDATE SET {', '.join(f'{c}=excluded.{c}' for c in others)}"
        self.execute(sql, list(row.values()))

    def put(self, key: str, value: object, table: Table = "cursorDiskKV") -> None:
        """Text, bytes and None (a tombstone) are stored as they are, and anything else as JSON."""
        stored = value if value is None or isinstance(value, str | bytes) else stringify(value)
        self.write(table, {"key": key, "value": stored})

    def get(self, key: str, table: Table = "cursorDiskKV") -> Any:
        """Return a row's parsed JSON, or None."""
        rows = self.execute(f"SELECT value FROM {table} WHERE key = ?", [key])
        return json.loads(rows[0][0]) if rows and rows[0][0] else None

    @contextmanager
    def locked(self) -> Iterator[bool]:
        """Hold the strongest lock to be had, and yield whether it shuts readers out.

        In WAL mode it can do so only if no reader already has the file open.
        """
        self.close()
        with closing(sqlite3.connect(self.path, isolation_level=None, timeout=0)) as holder:
            try:
                holder.executescript("PRAGMA locking_mode=EXCLUSIVE; BEGIN EXCLUSIVE")
            except sqlite3.OperationalError:
                pass
            else:
                yield True
                return
        with closing(sqlite3.connect(self.path, isolation_level=None)) as holder:
            holder.execute("BEGIN EXCLUSIVE")
            yield False

    def copy_to(self, path: Path) -> None:
        """Write a consistent copy of the database to `path`."""
        with self._mutex, closing(sqlite3.connect(path)) as copy:
            self.open().backup(copy)

    def delete(self) -> None:
        """Delete the database with its `-wal` and `-shm` files."""
        self.close()
        for suffix in ("", "-wal", "-shm"):
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)
