"""History's reader: every chat of a profile, in whatever layout, and its bubbles as a stream."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar
from zlib import crc32

import msgspec

from bridge.base.head import find_shared_id
from bridge.cursor.database import CursorDatabase, key_range, read_once
from bridge.cursor.decoding import decode, is_json, recover, salvage
from bridge.cursor.heads import HeadVersion, StoredChat, build_head_version, merge_heads
from bridge.cursor.listing import ChatListing
from bridge.cursor.locate import DATABASE, Profile, children
from bridge.cursor.memo import ROUTINE_ROOTS
from bridge.cursor.roots import (
    BUBBLE_PREFIX,
    ROOT_DECODER,
    ROOT_PREFIX,
    BubbleOrder,
    OrderSlot,
    has_bubbles,
    read_bubble_rows,
    read_order,
    read_run_status,
)
from bridge.errors import BridgeError, DatabaseNotFoundError, DatabaseUnreadableError, SessionNotFoundError

if TYPE_CHECKING:
    from bridge.base.model import Bubble
    from bridge.cursor.backup import Backup

log = logging.getLogger(__name__)

_ROWS_PER_BATCH = 64
_UNREADABLE_ROW = b"\0"  # which is shown as a damaged message

T = TypeVar("T")


class Reader:
    """Lists a profile's chats, with those that only its backup still has, and streams their bubbles.

    Cheap to open, and for one thread at a time. It holds no transaction between calls or across a yield.

    `database`, `database_of`, `read_row`, `records` and `raw_bubbles` give Cursor's own shapes.
    """

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.database: CursorDatabase | None = None
        self.damage: DatabaseUnreadableError | None = None  # why Cursor's database is being done without
        self._backup: Backup | None = None
        try:
            self.database = _open_global_database(profile)
        except DatabaseUnreadableError as error:
            self._do_without_database(error)
        except DatabaseNotFoundError:
            if not profile.has_backup():
                _mention_cursors_copy(profile)
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the global database and the backup."""
        if self.database:
            self.database.close()
        if self._backup:
            self._backup.close()

    def chats(self, known_folder: str | None = None, root_budget: int = ROUTINE_ROOTS) -> list[StoredChat]:
        """Return all chats in no order, with empty ones, drafts and subagents.

        `known_folder` helps to place transcripts. `root_budget` is how many roots that show no sign of change are
        compared with a cached list.
        """
        chats = self._despite_damage(lambda: self.cursor_chats(known_folder, root_budget))
        if not any(chat.source == "editor" and not chat.is_empty for chat in chats):
            _mention_cursors_copy(self.profile)
        return self._add_lost_chats(chats, "")

    def cursor_chats(self, known_folder: str | None = None, root_budget: int = ROUTINE_ROOTS) -> list[StoredChat]:
        """Return the chats that Cursor has."""
        return ChatListing(self.profile, self.database).all(known_folder)

    def find(self, id_or_prefix: str) -> StoredChat:
        """Return the one chat with that id or id prefix, or raise a SessionNotFoundError."""
        shared_part = find_shared_id(id_or_prefix)

        def search() -> list[StoredChat]:
            listing = ChatListing(self.profile, self.database, shared_part)
            chat = listing.quick()
            return [chat] if chat and shared_part == id_or_prefix else listing.all()

        found = self._add_lost_chats(self._despite_damage(search), shared_part) if id_or_prefix else []
        found = [chat for chat in found if chat.head.id.startswith(id_or_prefix)]
        found = [chat for chat in found if chat.head.id == id_or_prefix] or found
        if len(found) != 1:
            raise SessionNotFoundError(id_or_prefix, tuple(sorted(chat.head.id for chat in found)))
        return found[0]

    def database_of(self, chat: StoredChat) -> "CursorDatabase | Backup | None":
        """Return what holds the rows of one of the editor's chats, by Cursor's keys, or None for any other chat."""
        if chat.source != "editor":
            return None
        return self._open_backup() if chat.is_deleted else self.database

    def read_row(self, chat: StoredChat, key: str) -> bytes | None:
        """Return a row that one of the editor's chats names, from the backup if Cursor has lost it."""
        database = self.database_of(chat)
        if database is None or chat.is_deleted:
            return database.value(key) if database else None
        if raw := self._read_cursors_row(chat, key):
            return raw
        return self._ask_backup(lambda backup: backup.value(key)) or raw

    def refreshed(self, chat: StoredChat) -> StoredChat:
        """Return a chat that was listed some time ago with its present head and run state."""
        is_in_database = chat.source == "editor" and not chat.is_deleted
        raw = self._read_cursors_row(chat, ROOT_PREFIX + chat.head.id) if is_in_database else None
        root = decode(raw, ROOT_DECODER) if raw else None
        if root is None:
            return chat
        head = merge_heads([HeadVersion(chat.head)], build_head_version(root, chat.head.id)).head
        head = replace(head, worktree=chat.head.worktree)
        return msgspec.structs.replace(chat, head=head, is_running=read_run_status(root) == "running")

    def bubbles(
        self, chat: StoredChat, keep: int | None = None, on_row: Callable[[bytes], None] | None = None
    ) -> Iterator["Bubble"]:
        """Yield a chat's bubbles in order.

        `keep` may cut tools' results (0: only names and subjects). `on_row` is called with each undecoded row.
        """
        if chat.source != "editor":
            yield from (bubble for bubble, _ in self.raw_bubbles(chat))
            return
        for bubble, raw in self._decoded_rows(chat, keep):
            if on_row:
                on_row(raw)
            yield bubble

    def raw_bubbles(self, chat: StoredChat) -> Iterator[tuple["Bubble", dict[str, Any]]]:
        """Yield each bubble with the object that it was decoded from, whose shape depends on `chat.source`."""
        if chat.source == "editor":
            yield from ((bubble, recover(raw)) for bubble, raw in self._decoded_rows(chat, None))
            return
        if chat.source == "headless":
            from bridge.cursor.layouts import headless

            yield from headless.bubbles(chat)
        else:
            yield from decode_records(chat, self.records(chat))

    def records(self, chat: StoredChat) -> Iterable[bytes]:
        """Return the undecoded parts of a chat outside the global database, in order. The backup fills any gap."""
        if chat.is_deleted:
            return self._open_backup().records(chat.head.id)
        saved = self._ask_backup(lambda backup: backup.read_chat(chat.head.id))
        if saved is None or not saved.has_layout_of(chat):
            return read_cursors_records(chat)
        from bridge.cursor.backup import fill_records

        saved_records = self._ask_backup(lambda backup: backup.records(chat.head.id))
        return fill_records(read_cursors_records(chat), saved_records or ())

    def rows(self, chat: StoredChat) -> Iterator[tuple[OrderSlot, bytes]]:
        """Yield the undecoded bubbles of one of the editor's chats, in order. The backup fills any gap in them."""
        chat_id, database = chat.head.id, self.database
        if chat.is_deleted:
            yield from self._open_backup().bubble_rows(chat_id)
        elif database:
            try:
                order = read_best_order(database, chat_id)
            except DatabaseUnreadableError as error:
                self._require_saved_copy(chat, error)
                yield from self._open_backup().bubble_rows(chat_id)
                return
            filled = self._ask_backup(lambda backup: backup.fill_order(chat, order, database))
            order.slots = filled or order.slots
            for slot, raw in self._iter_cursors_rows(chat, database, order):
                is_lost = filled is not None and not (raw and is_json(raw))
                saved = self._open_backup().value(f"{BUBBLE_PREFIX}{chat_id}:{slot.id}") if is_lost else None
                if found := saved or raw:
                    yield slot, found

    def row_summary(self, chat: StoredChat) -> tuple[int, int]:
        """Return a chat's number of bubble rows and the sum of their rowids, which a new one changes. Reads no row."""
        if self.database is None or chat.source != "editor" or chat.is_deleted:
            return 0, 0
        sql = "SELECT count(*), total(rowid) FROM cursorDiskKV WHERE key >= ? AND key < ?"
        count, total = self.database.rows(sql, key_range(f"{BUBBLE_PREFIX}{chat.head.id}:"))[0]
        return count, int(total)

    def row_ids(self, chat: StoredChat) -> dict[str, int]:
        """Return each bubble's rowid, which holds for as long as `row_summary` stays the same. Reads no row."""
        if self.database is None or chat.source != "editor" or chat.is_deleted:
            return {}
        return self.database.row_ids(f"{BUBBLE_PREFIX}{chat.head.id}:")

    def checksum(self, row_ids: Sequence[int]) -> int:
        """Return the sum of those rows' CRCs, or -1 if one is unreadable, so that its chat counts as changed."""
        if self.database is None:
            return 0
        total = 0
        for at in range(0, len(row_ids), _ROWS_PER_BATCH):
            batch = row_ids[at : at + _ROWS_PER_BATCH]
            sql = f"SELECT CAST(value AS BLOB) FROM cursorDiskKV WHERE rowid IN ({'?,' * (len(batch) - 1)}?)"
            try:
                total += sum(crc32(raw) for (raw,) in self.database.rows(sql, batch) if raw)
            except DatabaseUnreadableError:
                return -1
        return total

    def _read_cursors_row(self, chat: StoredChat, key: str) -> bytes | None:
        """Return a row of the global database. One that SQLite cannot read counts as lost if the chat is backed up."""
        try:
            return self.database.value(key) if self.database else None
        except DatabaseUnreadableError as error:
            self._require_saved_copy(chat, error)
            return None

    def _iter_cursors_rows(
        self, chat: StoredChat, database: CursorDatabase, order: BubbleOrder
    ) -> Iterator[tuple[OrderSlot, bytes | None]]:
        """Do `iter_bubble_rows`. A row that SQLite cannot read comes as a garbled one if the chat is backed up."""
        done = 0
        try:
            for row in iter_bubble_rows(database, chat.head.id, order):
                yield row
                done += 1
        except DatabaseUnreadableError as error:
            self._require_saved_copy(chat, error)
        for slot in order.slots[done:]:
            try:
                raw = read_bubble_rows(database, chat.head.id, order, [slot.id]).get(slot.id)
            except DatabaseUnreadableError:
                raw = _UNREADABLE_ROW
            yield slot, raw

    def _require_saved_copy(self, chat: StoredChat, error: DatabaseUnreadableError) -> None:
        """Warn that the backup stands in for what cannot be read of a chat, or raise the error if it has no copy."""
        saved = self._ask_backup(lambda backup: backup.read_chat(chat.head.id))
        if saved is None or saved.source != "editor":
            raise error
        log.warning("Reading part of chat %s from the backup. %s", chat.head.id, error)

    def _decoded_rows(self, chat: StoredChat, keep: int | None) -> Iterator[tuple["Bubble", bytes]]:
        from bridge.cursor.bubbles import decode_bubble  # `list` and a later `find` start sooner without it

        for slot, raw in self.rows(chat):
            bubble = decode_bubble(raw, slot.id, slot.role, keep)
            if bubble.is_corrupted:
                log.warning("Message %s of chat %s is damaged.", slot.id, chat.head.id)
            yield bubble, raw

    def _open_backup(self) -> "Backup":
        from bridge.cursor.backup import Backup  # `list` starts sooner without it, where there is none

        self._backup = self._backup or Backup(self.profile.backup_file)
        return self._backup

    def _add_lost_chats(self, chats: list[StoredChat], prefix: str) -> list[StoredChat]:
        """Add the backup's chats to Cursor's. A backup that cannot be read is an error only if there is no other."""
        if not self.profile.has_backup():
            return chats
        try:
            return self._open_backup().add_lost_chats(chats, prefix)
        except BridgeError as error:
            if not chats and not self.database:
                raise
            log.warning("Leaving out the chats that only the backup has. %s", error)
            return chats

    def _ask_backup(self, read: Callable[["Backup"], T]) -> T | None:
        """Return what `read` finds in the backup, or None if there is none that can be read."""
        if self._has_backup:
            with suppress(BridgeError):  # a listing has warned of it
                return read(self._open_backup())
        return None

    @cached_property
    def _has_backup(self) -> bool:
        return self.profile.has_backup()

    def _despite_damage(self, list_chats: Callable[[], list[StoredChat]]) -> list[StoredChat]:
        """List chats, and if the global database proves damaged, list them again without it."""
        try:
            return list_chats()
        except DatabaseUnreadableError as error:
            if error.path != self.profile.global_db:
                raise
            self._do_without_database(error)
            return list_chats()

    def _do_without_database(self, error: DatabaseUnreadableError) -> None:
        """Go on with the backup in place of a damaged global database, or raise the error if there is none."""
        _mention_cursors_copy(self.profile)
        if not self.profile.has_backup():
            raise error
        if self.database:
            self.database.close()
        self.database, self.damage = None, error
        log.warning("Reading the editor's chats from the backup. %s", error)


def read_cursors_records(chat: StoredChat) -> Iterable[bytes]:
    """Return the undecoded parts that Cursor has of a chat outside the global database, in order."""
    from bridge.cursor.layouts import agent_store, lists, transcripts

    if chat.source == "transcript":
        return transcripts.read_transcript_lines(chat.path)
    if chat.source == "store":
        return agent_store.read_store_messages(chat.path)
    return lists.read_aichat_bubbles(chat) if chat.source == "aichat" else lists.read_inline_entry(chat)


def decode_records(chat: StoredChat, records: Iterable[bytes]) -> Iterator[tuple["Bubble", dict[str, Any]]]:
    """Decode what `Reader.records` gives, and yield each bubble with the object that it was decoded from."""
    from bridge.cursor.layouts import agent_store, lists, transcripts

    if chat.source == "transcript":
        return transcripts.decode_transcript(chat, records)
    if chat.source == "store":
        return agent_store.decode_store(chat, records)
    return lists.decode_aichat(records) if chat.source == "aichat" else lists.decode_inline_chat(records)


def read_best_order(database: CursorDatabase, chat_id: str) -> BubbleOrder:
    """Read a chat's order. If its list is lost, the order goes by its bubbles' times, and is marked as partial."""
    with database.snapshot():
        raw = database.value(ROOT_PREFIX + chat_id)
        root = decode(raw, ROOT_DECODER) if raw else None
        saved = root or (salvage(raw, ROOT_DECODER) if raw else None)
        order = read_order(database, chat_id, saved) if saved else BubbleOrder()
    if order.is_partial:
        log.warning("Part of the order of chat %s is missing or unreadable.", chat_id)
    if raw != b"" and (root is None or (order.is_partial and not order.slots)):
        order.slots += _order_by_time(database, chat_id, {slot.id for slot in order.slots})
        order.is_partial = True
    return order


def iter_bubble_rows(
    database: CursorDatabase, chat_id: str, order: BubbleOrder
) -> Iterator[tuple[OrderSlot, bytes | None]]:
    """Yield each slot of a chat's order with its undecoded bubble, or with None if there is no such row."""
    for at in range(0, len(order.slots), _ROWS_PER_BATCH):
        slots = order.slots[at : at + _ROWS_PER_BATCH]
        found = read_bubble_rows(database, chat_id, order, [slot.id for slot in slots])
        yield from ((slot, found.get(slot.id)) for slot in slots)


def _order_by_time(database: CursorDatabase, chat_id: str, placed: set[str]) -> list[OrderSlot]:
    """Order the bubbles that are not yet `placed` by their times, for a chat whose list is lost."""
    from bridge.cursor.bubbles import decode_bubble

    prefix = f"{BUBBLE_PREFIX}{chat_id}:"
    row_ids = database.row_ids(prefix)
    times: dict[str, float] = {}
    latest = 0.0
    for bubble_id in sorted(row_ids, key=row_ids.__getitem__):
        if bubble_id not in placed and (raw := database.value(prefix + bubble_id)):
            times[bubble_id] = latest = decode_bubble(raw, bubble_id, "assistant", 0).created_at or latest
    return [OrderSlot(bubble_id) for bubble_id in sorted(times, key=times.__getitem__)]


def _open_global_database(profile: Profile) -> CursorDatabase | None:
    """Open the global database, or return None for a profile that keeps its chats elsewhere."""
    try:
        database = CursorDatabase(profile.global_db)
    except DatabaseNotFoundError:
        if not _has_other_sources(profile):
            raise DatabaseNotFoundError(profile.user_dir) from None
        return None
    if database.has_table("cursorDiskKV"):
        return database
    is_cursors = database.has_table("ItemTable") or _has_other_sources(profile)  # the oldest had only that table
    database.close()
    if not is_cursors:
        raise DatabaseUnreadableError(profile.global_db, "it has none of Cursor's tables")
    return None


def _mention_cursors_copy(profile: Profile) -> None:
    """Say how to read Cursor's own copy of its database, if that has chats. Call it when the database has none."""

    def has_chats(database: CursorDatabase) -> bool:
        rows = (database.value(ROOT_PREFIX + chat_id) for chat_id in database.names(ROOT_PREFIX))
        return any((root := decode(raw, ROOT_DECODER)) and has_bubbles(root) for raw in rows if raw)

    with suppress(BridgeError):
        if profile.global_db.name == DATABASE and read_once(profile.cursors_copy, has_chats):
            import shlex

            path = f'"{profile.cursors_copy}"' if os.name == "nt" else shlex.quote(str(profile.cursors_copy))
            log.warning(
                "Cursor's database is empty or damaged, but its own copy has chats. Read them with "
                "`cursor-bridge list --data-path %s`, and keep them with `cursor-bridge backup` and the same option "
                "before Cursor next quits and overwrites that copy.",
                path,
            )


def _has_other_sources(profile: Profile) -> bool:
    """Return whether the profile may have chats outside the global database."""
    from bridge.cursor.layouts import headless

    storage = profile.workspace_storage
    return (
        any(headless.read_chats(profile))
        or any(os.path.isfile(storage / name / DATABASE) for name in children(storage))
        or any(
            children(folder / name) for folder in profile.agent_dirs for name in ("projects", "chats", "acp-sessions")
        )
    )
