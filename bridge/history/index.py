"""The search index: a disposable copy of every message's content, a small part of what Cursor stores.

Any substring must be found, so it is scanned rather than looked up. What takes care is knowing when it is stale,
since Cursor rewrites rows in place and keeps no log of it.
"""

import logging
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import msgspec

from bridge import paths
from bridge.cursor.heads import last_active
from bridge.cursor.reader import Reader
from bridge.cursor.stored import StoredChat
from bridge.errors import DatabaseNotFoundError, DatabaseUnreadableError
from bridge.history.folding import Fold, fold
from bridge.history.matching import fold_case
from bridge.model import Bubble

log = logging.getLogger(__name__)

VERSION = 4  # raise it when the schema, the folding or the decoding changes what is stored
ROUTINE_ROWS = 500  # of any kind, compared by each search, the chats unchecked for longest first
SHOWN_ROWS = 2000  # likewise, in the chats whose matches come first
_SETTLING_SECONDS = 600  # a chat that was active this shortly before we read it may have been rewritten since
_SEGMENT_CHARACTERS = 64_000
_COMMIT_SECONDS = 0.5
_BUSY_SECONDS = 60

_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS chats (
    id TEXT PRIMARY KEY, stamp, summary, size, digest, texts, texts_digest, seen, checked, checked_at
);
CREATE TABLE IF NOT EXISTS segments (id INTEGER PRIMARY KEY, chat TEXT, first INTEGER, folded BLOB, contents BLOB);
CREATE INDEX IF NOT EXISTS segments_of_chat ON segments (chat);
"""
_CREATING = threading.Lock()  # closing the new file would drop another thread's locks on it
_CONTENTS = msgspec.msgpack.Decoder(list[str])
_ROW_IDS = msgspec.msgpack.Decoder(list[int])

Progress = Callable[[int, int], None]  # chats read, and how many there are to read


class _State(NamedTuple):
    id: str
    stamp: str  # of the chat's root or file
    summary: int  # of its rows' ids
    size: int
    digest: int  # of its rows' content
    texts: bytes  # the ids of the rows that give its messages their content, or are still blank: a small part of it
    texts_digest: int
    seen: str  # the database's stamp when `summary` and `texts_digest` were last compared
    checked: str  # the database's stamp when `digest` was last compared
    checked_at: float


class _Digest:
    value = last = 0

    def add(self, row: bytes) -> None:
        self.last = crc32(row)
        self.value = crc32(self.last.to_bytes(4), self.value)


def folds(chat: StoredChat, bubbles: Iterable[Bubble]) -> Iterator[Fold]:
    """A chat's own file, if it is damaged or has just gone, must not stop the search of the others."""
    try:
        yield from fold(bubbles)
    except (DatabaseNotFoundError, DatabaseUnreadableError) as error:
        if chat.source == "editor":
            raise
        log.warning("Not searching all of chat %s. %s", chat.head.id, error)


def index_path(reader: Reader) -> Path:
    profile = crc32(os.fsencode(os.path.realpath(reader.profile.global_db)))
    return paths.cache_dir() / f"search-{VERSION}-{profile:08x}.db"


def discard(path: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


class Index:
    """Raises `OSError`, `sqlite3.Error` or `msgspec.DecodeError` when it cannot be used."""

    def __init__(self, path: Path) -> None:
        paths.private_dir(path.parent)
        with _CREATING:
            if not path.exists():
                path.touch(0o600)  # SQLite gives its side files the same mode
                for other in path.parent.glob(f"search-*-{path.name.rpartition('-')[2]}"):
                    if other != path:
                        discard(other)  # another version's
        self._db = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        self._ids: set[str] = set()
        self._stamp, self._budget = "", SHOWN_ROWS
        try:
            self._prepare()
        except sqlite3.Error:
            self.close()
            raise

    def _prepare(self) -> None:
        # Two processes that switch a new file to WAL at once are refused without waiting.
        deadline = time.monotonic() + 2
        while True:
            try:
                self._db.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;" + _SCHEMA)
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def __contains__(self, chat_id: object) -> bool:
        return chat_id in self._ids

    def freeze(self) -> None:
        """From here on, see nothing that another search does to the index."""
        self._db.execute("BEGIN")
        self._ids = {chat_id for (chat_id,) in self._db.execute("SELECT id FROM chats")}

    def close(self) -> None:
        self._db.close()

    def refresh(
        self, reader: Reader, stamp: str, chats: Sequence[StoredChat], every: Sequence[StoredChat], progress: Progress
    ) -> None:
        """Bring `chats` up to date and drop what is not in `every`. `stamp` is the database's from before listing."""
        self._stamp = stamp
        states = {row[0]: _State(*row) for row in self._db.execute("SELECT * FROM chats")}
        gone = [(chat_id,) for chat_id in states.keys() - {chat.head.id for chat in every}]
        behind = [chat for chat in chats if not _is_current(chat, states.get(chat.head.id), stamp)]
        if not gone and not behind:
            return
        stale, unchanged = _triage(reader, stamp, behind, states)

        self._db.execute("BEGIN IMMEDIATE")
        self._db.executemany("DELETE FROM chats WHERE id = ?", gone)
        self._db.executemany("DELETE FROM segments WHERE chat = ?", gone)
        self._db.executemany(
            "UPDATE chats SET seen = ?, checked = ?, checked_at = ? WHERE id = ? AND digest = ?",
            [(stamp, state.checked, state.checked_at, state.id, state.digest) for state in unchanged],
        )
        committed_at = time.monotonic()
        for done, chat in enumerate(stale):
            progress(done, len(stale))
            row = self._db.execute("SELECT * FROM chats WHERE id = ?", (chat.head.id,)).fetchone()
            state = _State(*row) if row else None
            if state == states.get(chat.head.id) or not _is_current(chat, state, stamp):  # else another search did it
                self._store(reader, chat, stamp)
            if time.monotonic() - committed_at > _COMMIT_SECONDS:
                self._db.execute("COMMIT")
                self._db.execute("BEGIN IMMEDIATE")
                committed_at = time.monotonic()
        self._db.execute("COMMIT")
        if stale:
            progress(len(stale), len(stale))

    def _store(self, reader: Reader, chat: StoredChat, stamp: str) -> None:
        chat_id, digest, now = chat.head.id, _Digest(), time.time()
        size, summary = reader.row_summary(chat)
        self._db.execute("DELETE FROM segments WHERE chat = ?", (chat_id,))
        row_ids, sums, silent = reader.row_ids(chat), dict[str, int](), set[str]()

        def bubbles() -> Iterator[Bubble]:
            for bubble in reader.bubbles(chat, 0, digest.add):
                sums[bubble.id] = digest.last
                if bubble.tools or bubble.thinking:
                    silent.add(bubble.id)
                yield bubble

        def contents() -> Iterator[str]:
            for folded in folds(chat, bubbles()):
                silent.discard(folded.lead.id)
                yield folded.content

        for first, segment in _segments(contents()):
            self._db.execute(
                "INSERT INTO segments VALUES (NULL, ?, ?, ?, ?)",
                (chat_id, first, fold_case("\n".join(segment)).encode(), msgspec.msgpack.encode(segment)),
            )
        # A row that was not read is a leftover of an edit, or a tombstone that may be filled again.
        sums |= {name: 0 for name, row_id in row_ids.items() if name not in sums and not reader.checksum([row_id])}
        texts = {row_id: sums[name] for name, row_id in row_ids.items() if name in sums and name not in silent}
        words = msgspec.msgpack.encode(sorted(texts)), sum(texts.values())
        state = _State(chat_id, chat.stamp, summary, size, digest.value, *words, stamp, stamp, now)
        self._db.execute("INSERT OR REPLACE INTO chats VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", state)

    def is_stale(self, reader: Reader, chat: StoredChat) -> bool:
        """Compares every row of a chat, which `refresh` cannot afford for all chats, nor this for very many."""
        state = _State(*self._db.execute("SELECT * FROM chats WHERE id = ?", (chat.head.id,)).fetchone())
        if chat.source != "editor":
            return state.stamp != chat.stamp
        if self._budget <= 0 or _is_current(chat, state, self._stamp):
            return False
        self._budget -= state.size
        return _digest(reader, chat) != state.digest

    def candidates(self, chat_id: str, needle: str) -> Iterator[tuple[int, str]]:
        """The index and content of a chat's messages, among them all that hold `needle`."""
        sql = "SELECT first, contents FROM segments WHERE chat = ? AND instr(folded, ?) ORDER BY id"
        for first, contents in self._db.execute(sql, (chat_id, needle.encode(errors="surrogatepass"))):
            yield from enumerate(_CONTENTS.decode(contents), first)


def _is_current(chat: StoredChat, state: _State | None, stamp: str) -> bool:
    return state is not None and state.stamp == chat.stamp and (chat.source != "editor" or state.checked == stamp)


def _digest(reader: Reader, chat: StoredChat) -> int:
    digest = _Digest()
    for _, row in reader.rows(chat):
        digest.add(row)
    return digest.value


def _has_same_words(reader: Reader, chat: StoredChat, state: _State) -> bool:
    has_same_rows = reader.row_summary(chat) == (state.size, state.summary)
    return has_same_rows and reader.checksum(_ROW_IDS.decode(state.texts)) == state.texts_digest


def _triage(
    reader: Reader, stamp: str, chats: list[StoredChat], states: dict[str, _State]
) -> tuple[list[StoredChat], list[_State]]:
    """Those that have changed, and the states of the others."""
    stale: list[StoredChat] = []
    doubtful: list[tuple[StoredChat, _State]] = []
    for chat in chats:
        state = states.get(chat.head.id)
        if state and state.stamp == chat.stamp and (state.seen == stamp or _has_same_words(reader, chat, state)):
            doubtful.append((chat, state))
        else:
            stale.append(chat)

    budget = ROUTINE_ROWS
    unchanged: list[_State] = []
    for chat, state in sorted(doubtful, key=lambda pair: pair[1].checked_at):
        is_settling = state.checked_at - last_active(chat.head) < _SETTLING_SECONDS
        if is_settling or budget > 0:
            budget -= state.size
            now = time.time()
            if _digest(reader, chat) != state.digest:
                stale.append(chat)
                continue
            state = state._replace(checked=stamp, checked_at=now)
        elif state.seen == stamp:
            continue
        unchanged.append(state)
    return stale, unchanged


def _segments(contents: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    first, segment, size = 0, [], 0
    for content in contents:
        segment.append(content)
        size += len(content)
        if size >= _SEGMENT_CHARACTERS:
            yield first, segment
            first, segment, size = first + len(segment), [], 0
    if segment:
        yield first, segment
