"""The bridge's backup of Cursor's chats: its format, and how it is read. `history/backup/` writes it.

It keeps Cursor's own rows under Cursor's own keys, so that every decoder reads a lost chat as it reads any other.
"""

import logging
import zlib
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from bridge.base.head import NAMESAKE_MARK, ChatHead
from bridge.base.versioning import Migration, upgrade_record
from bridge.cursor.database import CursorDatabase, key_range
from bridge.cursor.decoding import as_text, decode, encodable, is_json
from bridge.cursor.heads import StorageKind, StoredChat, last_active
from bridge.cursor.roots import BUBBLE_PREFIX, BubbleOrder, OrderSlot
from bridge.errors import BridgeError, DatabaseUnreadableError

log = logging.getLogger(__name__)

# Renaming a field of `BackedUpChat` or of its head needs a step. A reader applies only the moves of the steps
# that a file has not had, so after the first a step's statements must not change what is read here.
BACKUP_MIGRATIONS = (
    Migration(
        1,
        "create the tables",
        (
            # `stamp` is what Cursor's copy was like at `checked_at`, and `checked` its whole database's stamp then.
            """CREATE TABLE chats (
                id TEXT PRIMARY KEY, source TEXT NOT NULL, stamp TEXT NOT NULL, checked TEXT NOT NULL,
                checked_at REAL NOT NULL, record BLOB NOT NULL
            )""",
            "CREATE INDEX sources ON chats (id, source)",
            "CREATE TABLE rows (id INTEGER PRIMARY KEY, key TEXT UNIQUE NOT NULL, value BLOB NOT NULL)",  # in zlib
            # Which chats need a row. A file's text is stored once for all of them.
            "CREATE TABLE links (chat_id TEXT, row_id INTEGER, PRIMARY KEY (chat_id, row_id)) WITHOUT ROWID",
            "CREATE INDEX linked_rows ON links (row_id)",
            "CREATE TABLE forgotten (id TEXT PRIMARY KEY) WITHOUT ROWID",
        ),
    ),
)
ORDER_PREFIX = "order:"  # of our own row that lists an editor chat's bubbles
RECORD_PREFIX = "record:"  # of the numbered parts of any other chat
SET_ASIDE_SUFFIX = f"{NAMESAKE_MARK}backup"  # ends the id of a fuller copy of a chat that has gone on without it
ORDER_DECODER = msgspec.json.Decoder(list[OrderSlot])
_MAX_LOOKED_UP = 500
_DAMAGED_ROW = b"\0\n"  # which every decoder shows as a damaged message
_TRANSCRIPT_LAG_SECONDS = 600  # a transcript that was written later than this after a chat's end has more turns


class BackupError(BridgeError):
    """The backup cannot be read or written."""

    @classmethod
    def damaged(cls, path: Path, reason: object) -> "BackupError":
        """Return the error for a backup that cannot be read."""
        return cls(
            f"Cannot read the backup {path}: {reason}. If it is damaged, put back a copy of it, "
            "or move it aside and run `cursor-bridge backup` to begin a new one."
        )


class BackedUpChat(msgspec.Struct, gc=False):
    """All that the backup has of a chat but its rows. Stored by field name."""

    head: ChatHead
    source: StorageKind
    path: str  # of the file in which Cursor had it
    size: int  # in bubbles
    changed_at: float  # when its rows last changed
    workspace_id: str | None = None
    utc_offset: int = 0

    def has_layout_of(self, chat: StoredChat) -> bool:
        """Return whether the saved parts are in the same form as that chat's, and so can be mixed with them."""
        return self.source == chat.source and Path(self.path).suffix == chat.path.suffix

    def as_deleted(self) -> StoredChat:
        """Return the chat as it is listed once Cursor has lost it."""
        return StoredChat(
            self.head,
            self.source,
            _to_path(self.path),
            stamp=f"backup {self.changed_at}",
            workspace_id=self.workspace_id,
            utc_offset=self.utc_offset,
            is_deleted=True,
        )


RECORD_DECODER = msgspec.json.Decoder(BackedUpChat)
_to_path = lru_cache(Path)  # most chats were in the same file


def check_version(path: Path, version: int) -> None:
    """Raise a BackupError if the backup's format is newer than this program knows."""
    if version > len(BACKUP_MIGRATIONS):
        raise BackupError(
            f"The backup {path} was written by a newer cursor-bridge (format {version}), and is left as it is. "
            "Upgrade cursor-bridge."
        )


def decompress(value: bytes) -> bytes | None:
    """Return a stored row's content, or None if it is damaged."""
    try:
        return zlib.decompress(value)
    except (zlib.error, TypeError):
        return None


def is_lesser_source(source: str, saved: str) -> bool:
    """Return whether a chat's copy in `source` is only a leftover of the saved one: its log, or its older layout."""
    if source == "transcript":
        return saved != "transcript"
    return source in ("aichat", "workspace") and saved == "editor"


def find_droppable(database: CursorDatabase, chat_id: str, order: BubbleOrder, old: list[OrderSlot]) -> set[str]:
    """Return the ids of the bubbles that the user may have dropped from an `old` order.

    A dropped bubble leaves its row or a tombstone. One with neither was never in this copy of the database.
    """
    if order.is_partial:
        return set()
    if order.inline:  # these have no rows
        return {slot.id for slot in old}
    return set(database.names(f"{BUBBLE_PREFIX}{chat_id}:"))


def merge_orders(old: list[OrderSlot], new: list[OrderSlot], droppable: Container[str]) -> list[OrderSlot]:
    """Return Cursor's order, with the bubbles of an `old` one that it has lost other than by the user's choice.

    The user drops bubbles in two ways. Editing a prompt keeps its id and drops all that followed it, and stopping
    before any answer drops the prompt. Only those in `droppable` can have gone in either way.
    """
    new_ids = {slot.id for slot in new}
    shared_end = max((at + 1 for at, slot in enumerate(old) if slot.id in new_ids), default=0)
    if shared_end:
        was_edited = old[shared_end - 1].role == "user"
        if was_edited or [slot.role for slot in old[shared_end:]] == ["user"]:
            old = old[:shared_end] + [slot for slot in old[shared_end:] if slot.id not in droppable]
    old_ids = {slot.id for slot in old}
    if old_ids <= new_ids:
        return new
    return old + [slot for slot in new if slot.id not in old_ids]


def fill_records(cursors: Iterable[bytes], saved: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the parts of a chat outside the global database, with the saved ones that Cursor's copy has lost.

    Parts have no ids. So where Cursor's copy has gone on in another way than the saved one, it is taken as it is.
    """
    cursors, saved = iter(cursors), iter(saved)
    for raw in cursors:
        kept = next(saved, b"")
        if kept.startswith(raw) or (kept.startswith(b"{") and is_json(kept) and not is_json(raw)):
            yield kept
        elif not kept or kept == _DAMAGED_ROW or raw.startswith(kept):
            yield raw
        else:
            rest, saved_rest = [raw, *cursors], [kept, *saved]
            unmatched = iter(saved_rest)
            has_only_lost_parts = all(part in unmatched for part in rest)
            yield from saved_rest if has_only_lost_parts else rest
            return
    yield from saved


class Backup:
    """A read-only connection to a backup. A damaged row is warned of, and costs no other."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._database = CursorDatabase(path)
        except DatabaseUnreadableError as error:
            raise BackupError.damaged(path, error.reason) from error
        try:
            self._version: int = self._select("PRAGMA user_version")[0][0]
            check_version(path, self._version)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Close the connection."""
        self._database.close()

    def add_lost_chats(self, cursors: Sequence[StoredChat], prefix: str = "") -> list[StoredChat]:
        """Return Cursor's chats, and those that only the backup has among the ids that begin with `prefix`.

        Cursor's copy wins, unless all that it has left is an empty chat, an older layout's copy or a transcript.
        """
        if not self._version:  # the first backup has only just begun
            return list(cursors)
        bounds = (prefix, prefix + "\U0010ffff")
        listed = self._select("SELECT id, source FROM chats WHERE id >= ? AND id < ?", *bounds)
        sources = {as_text(chat_id): as_text(source) for chat_id, source in listed}
        chats = {chat.head.id: chat for chat in self._with_saved_ids(cursors, sources)}
        lost = []
        for chat_id, source in sources.items():
            left = chats.get(chat_id)
            if left is None or left.is_empty or is_lesser_source(left.source, source):
                lost.append(chat_id)
        later_transcripts = []
        for saved in self._read_chats(lost):
            left = chats.get(saved.head.id)
            chats[saved.head.id] = saved.as_deleted()
            if (
                left
                and left.source == "transcript"
                and not left.is_empty
                and last_active(left.head) > last_active(saved.head) + _TRANSCRIPT_LAG_SECONDS
            ):
                later_transcripts.append(left.as_namesake())
        chats |= {chat.head.id: chat for chat in later_transcripts}
        return list(chats.values())

    def value(self, key: str) -> bytes | None:
        """Return the row that Cursor had under that key, or None if it is missing or damaged."""
        try:
            rows = self._select("SELECT value FROM rows WHERE key = ?", key) if self._version else []
        except BackupError:
            rows = [(b"",)]
        value = decompress(rows[0][0]) if rows else None
        if rows and value is None:
            log.warning("Part of the backup %s is damaged. The rest of it is read.", self.path)
        return value

    def names(self, prefix: str) -> list[str]:
        """Return what follows `prefix` in each key that has it, in the order in which they were first saved."""
        rows = self._select("SELECT key FROM rows WHERE key >= ? AND key < ? ORDER BY id", *key_range(prefix))
        return [as_text(key).removeprefix(prefix) for (key,) in rows]

    def bubble_rows(self, chat_id: str) -> Iterator[tuple[OrderSlot, bytes]]:
        """Yield the undecoded bubbles of one of the editor's chats, in order."""
        prefix = f"{BUBBLE_PREFIX}{chat_id}:"
        order = decode(self.value(ORDER_PREFIX + chat_id) or b"", ORDER_DECODER)
        for slot in order or map(OrderSlot, self.names(prefix)):
            yield slot, self.value(prefix + slot.id) or _DAMAGED_ROW

    def records(self, chat_id: str) -> Iterator[bytes]:
        """Return the undecoded parts of any other chat, in order."""
        prefix = f"{RECORD_PREFIX}{chat_id}:"
        numbers = sorted(filter(str.isdigit, self.names(prefix)))
        return (self.value(prefix + number) or _DAMAGED_ROW for number in numbers)

    def read_chat(self, chat_id: str) -> BackedUpChat | None:
        """Return the backup's record of a chat, or None if it has none."""
        return next(self._read_chats([chat_id]), None) if self._version else None

    def fill_order(self, chat: StoredChat, order: BubbleOrder, database: CursorDatabase) -> list[OrderSlot]:
        """Return the order of one of the editor's chats, with the saved bubbles that Cursor's has lost."""
        chat_id, listed = chat.head.id, {slot.id for slot in order.slots}
        old = decode(self.value(ORDER_PREFIX + chat_id) or b"", ORDER_DECODER) or []
        # Cursor leaves a tombstone where the user has dropped a bubble.
        old = [
            slot for slot in old if slot.id in listed or database.value(f"{BUBBLE_PREFIX}{chat_id}:{slot.id}") != b""
        ]
        if all(slot.id in listed for slot in old) or not (saved := self.read_chat(chat_id)):
            return order.slots
        is_later = last_active(chat.head) > last_active(saved.head)
        return merge_orders(old, order.slots, find_droppable(database, chat_id, order, old) if is_later else ())

    def _with_saved_ids(self, chats: Sequence[StoredChat], sources: dict[str, str]) -> Iterator[StoredChat]:
        """Give each of the CLI's stores the id under which it was saved, so that none takes its namesake's place."""
        for chat in chats:
            if chat.source != "store" or chat.is_empty:
                yield chat
                continue
            plain, namesake = chat.with_id(encodable(chat.path.parent.name)), chat.as_namesake()
            saved = self.read_chat(plain.head.id) if sources.get(plain.head.id) == "store" else None
            if namesake.head.id in sources:
                yield namesake
            elif saved is None:
                yield chat
            else:
                is_same_place = Path(saved.path).parts[-3:] == chat.path.parts[-3:]
                has_moved = saved.head.created_at is not None and saved.head.created_at == chat.head.created_at
                yield plain if is_same_place or (has_moved and chat.head.id == plain.head.id) else namesake

    def _read_chats(self, chat_ids: Sequence[str]) -> Iterator[BackedUpChat]:
        missing_steps = BACKUP_MIGRATIONS[self._version :]
        for chat_id, raw in self._select_records(chat_ids):
            try:
                if missing_steps:
                    raw = upgrade_record(raw, missing_steps, "chats", "record")
                yield RECORD_DECODER.decode(raw)
            except (msgspec.DecodeError, UnicodeDecodeError):
                log.warning("The record of chat %s in the backup %s is damaged.", as_text(chat_id), self.path)

    def _select_records(self, chat_ids: Sequence[str]) -> list[Any]:
        """Return those chats' ids and undecoded records. For many, reading all is quicker than looking each up."""
        if len(chat_ids) <= _MAX_LOOKED_UP:
            marks = ",".join("?" * len(chat_ids))
            return self._select(f"SELECT id, record FROM chats WHERE id IN ({marks})", *chat_ids)
        wanted = {chat_id.encode() for chat_id in chat_ids}
        return [row for row in self._select("SELECT id, record FROM chats") if row[0] in wanted]

    def _select(self, sql: str, *values: object) -> list[Any]:
        try:
            return self._database.rows(sql, values)
        except DatabaseUnreadableError as error:
            raise BackupError.damaged(self.path, error.reason) from error
