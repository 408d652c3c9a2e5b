"""What the indexes of `search` and `find` share: a disposable SQLite file that is kept in step with Cursor's.

Chats are read outside any transaction and written in short ones, and nobody waits long for a lock, so a process
that is suspended holds up no other.
"""

import math
import os
import sqlite3
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ClassVar
from zlib import crc32

import msgspec
from msgspec.structs import replace

from bridge.base import paths
from bridge.cursor.heads import StoredChat
from bridge.cursor.reader import Reader
from bridge.history.cache import IndexedState, IndexingPass, delete_cache, delete_other_versions, find_changed_chats

INDEX_ERRORS = (OSError, sqlite3.Error, msgspec.DecodeError, UnicodeDecodeError)  # of an index that cannot be used
BUSY_SECONDS = 2.0
BLOCK_BITS = 24  # a block's id is its chat's number, followed by this many bits of its own
_BATCH_BYTES = 1_000_000
_DAY = 86_400

_SCHEMA = """
PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON; PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS chats (number INTEGER PRIMARY KEY, id UNIQUE, state);
CREATE TABLE IF NOT EXISTS blocks (id INTEGER PRIMARY KEY, checksum, content);
"""
_STATE = "CAST(coalesce(state, '') AS BLOB)"  # one packed column loads three times as fast as a column for each field
_decode_state = msgspec.msgpack.Decoder(IndexedState).decode
_encode_state = msgspec.msgpack.encode
_CREATING = threading.Lock()  # closing the new file would drop another thread's locks on it

IndexProgress = Callable[[int, int], None]  # chats read, and how many there are to read
Blocks = list[tuple[int, bytes]]  # a chat's copy in pieces, each with its own part of an id


class RefreshScope(msgspec.Struct, frozen=True):
    """What an index has to catch up with."""

    stamp: str  # the database's, from before the chats were listed
    every: Sequence[StoredChat]  # any other chat is dropped
    wanted: Sequence[StoredChat]  # these are brought up to date
    is_shown: bool = False  # they are about to be shown, so all their prompts and prose are compared


class DamageError(sqlite3.DatabaseError):
    """Damage that SQLite itself does not notice, since its pages have no checksums."""


def is_busy(error: BaseException) -> bool:
    """Return whether the error only means that another connection holds a lock."""
    return _sqlite_code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


def delete_if_damaged(path: Path, error: BaseException) -> None:
    """Delete the index that raised `error`, unless it was only locked or the disk was full."""
    if not is_busy(error) and _sqlite_code(error) != sqlite3.SQLITE_FULL:
        with suppress(OSError):
            delete_cache(path)


def _sqlite_code(error: BaseException) -> int:
    return (getattr(error, "sqlite_errorcode", None) or 0) & 0xFF


class ChatIndex(ABC):
    """A copy of each chat in checksummed blocks, whose content a subclass decides.

    Raises one of `INDEX_ERRORS` when it cannot be used. With no path it is private, and gone once closed.

    What SQLite searches by itself is checked for damage as a whole, which is slow. So a file that was found sound is
    dated back to the day's start when it is closed, and is trusted until the day ends or a write changes that date.
    """

    schema: ClassVar[str] = ""
    # After Cursor has written, refreshes compare the prompts and prose in chats of this many rows in all.
    rows_for_each_write: ClassVar[int] = 0
    min_rows: ClassVar[int] = 2000  # compared by each refresh once those are spent

    def __init__(self, path: Path | None) -> None:
        if path:
            paths.private_dir(path.parent)
            with _CREATING:
                if not path.exists():
                    path.touch(0o600)  # SQLite gives its side files the same mode
                    delete_other_versions(path)
        self._db = sqlite3.connect(path or "", timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        self.states: dict[str, IndexedState] = {}
        self._data_version: int | None = None  # SQLite's count of other connections' writes, when `states` was loaded
        try:
            self._prepare()
        except BaseException:
            self._db.close()
            raise
        self._path = path
        self._today = int(time.time()) // _DAY * _DAY
        self._is_trusted = self._read_mtime() == self._today
        self._is_verified = False
        self._refreshed_mtime: float | None = None

    def _prepare(self) -> None:
        # Two processes that switch a new file to WAL at once are refused without waiting.
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                self._db.executescript(_SCHEMA + self.schema)
                return
            except sqlite3.OperationalError as error:
                if not is_busy(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _read_mtime(self) -> float | None:
        with suppress(OSError):
            return self._path.stat().st_mtime if self._path else None
        return None

    def close(self) -> None:
        """Close the index's database. Mark its file as sound, unless something has written to it since `refresh`."""
        is_sound = self._refreshed_mtime is not None and self._refreshed_mtime == self._read_mtime()
        self._db.close()  # which moves our own writes into the file
        if self._path and is_sound and self._read_mtime() != self._today:
            with suppress(OSError):  # the next lookup then checks it again
                os.utime(self._path, (self._today, self._today))

    def _verify_once(self) -> None:
        if not self._is_verified:
            self._verify()
            self._is_verified = True

    def _verify(self) -> None:  # noqa: B027
        """Raise a DamageError if anything is damaged that lookups read without a checksum."""

    @abstractmethod
    def _to_blocks(self, chat: StoredChat, reading: IndexingPass) -> Blocks:
        """Return what this index keeps of a chat."""

    def _stamp_of(self, chat: StoredChat) -> str:
        """Return a text that changes with whatever, outside its messages, goes into a chat's blocks."""
        return chat.stamp

    def _word_budget(self, scope: RefreshScope) -> float:
        """Return in how many rows' worth of chats this refresh compares the prompts and prose."""
        if scope.is_shown:
            return math.inf
        spent = sum(state.cost for state in self.states.values() if state.seen == scope.stamp)
        return max(self.rows_for_each_write - spent, self.min_rows)

    def refresh(self, reader: Reader, scope: RefreshScope, progress: IndexProgress) -> None:
        """Bring the index up to date, and from then on see nothing that another process does to it.

        While another keeps it locked, this one goes on in a private copy.
        """
        if not (self._is_trusted or self._is_verified):
            self._db.execute("BEGIN")
            self._verify_once()
        try:
            self._catch_up(reader, scope, progress)
        except sqlite3.OperationalError as error:
            if not is_busy(error):
                raise
            self._switch_to_private_copy()
            self._catch_up(reader, scope, progress)
        self._refreshed_mtime = self._read_mtime()

    def _switch_to_private_copy(self) -> None:
        shared, self._db = self._db, sqlite3.connect("", isolation_level=None, check_same_thread=False)
        self._data_version = None
        try:
            # A backup would wait for ever for the right to read, so that is taken first.
            if not shared.in_transaction:
                shared.execute("BEGIN")
            shared.execute("SELECT count(*) FROM chats").fetchall()
            shared.backup(self._db)
        finally:
            shared.close()

    def _catch_up(self, reader: Reader, scope: RefreshScope, progress: IndexProgress) -> None:
        self._begin_snapshot()
        stale: list[StoredChat] = []
        unverified: list[tuple[StoredChat, IndexedState]] = []
        for chat in scope.wanted:
            state = self.states.get(chat.head.id)
            if state is None or state.stamp != self._stamp_of(chat):
                stale.append(chat)
            elif chat.source == "editor" and state.checked != scope.stamp:
                unverified.append((chat, state))
        word_budget = self._word_budget(scope) if unverified else 0
        changed, unchanged = find_changed_chats(reader, scope.stamp, unverified, word_budget)
        gone = self.states.keys() - {chat.head.id for chat in scope.every}
        if not (stale or changed or unchanged or gone):
            return
        with self._writing():
            self._drop([state for chat_id in gone if (state := self._state(chat_id))])
            self._db.executemany(  # unless another process has written that chat's state since
                "UPDATE chats SET state = ? WHERE number = ? AND state = ?",
                [(_encode_state(new), new.number, _encode_state(self.states[new.id])) for new in unchanged],
            )
        self._reindex(reader, stale + changed, scope.stamp, progress)
        self._after_writes()
        self._begin_snapshot([*gone, *(new.id for new in unchanged), *(chat.head.id for chat in stale + changed)])

    def _reindex(self, reader: Reader, chats: Sequence[StoredChat], stamp: str, progress: IndexProgress) -> None:
        batch: list[tuple[IndexedState, Blocks]] = []
        size = 0
        for done, chat in enumerate(chats):
            progress(done, len(chats))
            state = self._state(chat.head.id)
            is_done_by_another = state and (state.stamp, state.checked) == (self._stamp_of(chat), stamp)
            if not is_done_by_another:
                reading = IndexingPass(reader, chat, stamp)
                blocks = self._to_blocks(chat, reading)
                batch.append((reading.state(self._stamp_of(chat)), blocks))
                size += sum(len(content) for _, content in blocks)
            if size >= _BATCH_BYTES or done == len(chats) - 1:
                with self._writing():
                    self._store(batch)
                batch, size = [], 0
        if chats:
            progress(len(chats), len(chats))

    def _store(self, batch: Sequence[tuple[IndexedState, Blocks]]) -> None:
        for state, blocks in batch:
            self._replace(state, blocks)

    def _replace(self, state: IndexedState, blocks: Blocks) -> None:
        if old := self._state(state.id):
            if old != self.states.get(old.id) and old.checked_at > state.checked_at:
                return  # another process has read it since we did
            number = old.number
        else:
            number = self._db.execute("SELECT coalesce(max(number), 0) + 1 FROM chats").fetchone()[0]
        packed = _encode_state(replace(state, number=number))
        self._db.execute("REPLACE INTO chats VALUES (?, ?, ?)", (number, state.id, packed))
        self._put_blocks(number, blocks)

    def _drop(self, states: Sequence[IndexedState]) -> None:
        for state in states:
            self._put_blocks(state.number, [])
            self._db.execute("DELETE FROM chats WHERE number = ?", (state.number,))

    def _put_blocks(self, number: int, blocks: Blocks) -> None:
        """Make these a chat's only blocks. Most are as they were, since a chat grows at its end."""
        first = number << BLOCK_BITS
        new = {first | place: content for place, content in blocks}
        for block_id, content in list(self._blocks(first, first + (1 << BLOCK_BITS))):
            if new.get(block_id) == content:
                del new[block_id]
            else:
                self._remove_block(block_id, content)
        for block_id, content in sorted(new.items()):
            self._add_block(block_id, content)

    def _add_block(self, block_id: int, content: bytes) -> None:
        self._db.execute("INSERT INTO blocks VALUES (?, ?, ?)", (block_id, crc32(content) ^ block_id, content))

    def _remove_block(self, block_id: int, content: bytes) -> None:
        self._db.execute("DELETE FROM blocks WHERE id = ?", (block_id,))

    def _after_writes(self) -> None:  # noqa: B027
        """Do whatever must follow a round of writes."""

    def _blocks(self, start: int, end: int) -> Iterator[tuple[int, bytes]]:
        return self._blocks_where("id >= ? AND id < ?", start, end)

    def _blocks_where(self, condition: str, *values: int) -> Iterator[tuple[int, bytes]]:
        sql = f"SELECT id, checksum, content FROM blocks WHERE {condition}"
        for block_id, checksum, content in self._db.execute(sql, values):
            if not isinstance(content, bytes) or crc32(content) ^ block_id != checksum:
                raise DamageError("a block does not match its checksum")
            yield block_id, content

    def _block(self, block_id: int) -> bytes:
        for _, content in list(self._blocks(block_id, block_id + 1)):
            return content
        raise DamageError("a block is missing")

    def _state(self, chat_id: str) -> IndexedState | None:
        row = self._db.execute(f"SELECT {_STATE} FROM chats WHERE id = ?", (chat_id,)).fetchone()
        return _decode_state(row[0]) if row else None

    def _begin_snapshot(self, written_ids: Sequence[str] = ()) -> None:
        """Start a read transaction, and load the chats' states as it sees them.

        After the first, it loads only the chats that we wrote since the last, unless another process wrote too.
        """
        self._db.rollback()
        self._db.execute("BEGIN")
        self._db.execute("SELECT max(number) FROM chats").fetchall()  # a transaction begins at its first read
        last_version, self._data_version = self._data_version, self._db.execute("PRAGMA data_version").fetchone()[0]
        if self._data_version != last_version:
            states = [_decode_state(packed) for (packed,) in self._db.execute(f"SELECT {_STATE} FROM chats")]
            self.states = {state.id: state for state in states}
            return
        self.states = self.states.copy()  # a caller may compare it with the last
        for chat_id in written_ids:
            if state := self._state(chat_id):
                self.states[chat_id] = state
            else:
                self.states.pop(chat_id, None)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self._db.rollback()
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield
