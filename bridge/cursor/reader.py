"""History's reader: every chat of a profile, in whatever layout, and its bubbles as a stream."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self
from zlib import crc32

from bridge.base.model import Bubble
from bridge.cursor.database import CursorDatabase, key_range
from bridge.cursor.decoding import decode, recover, salvage
from bridge.cursor.heads import HeadVersion, StoredChat, build_head_version, merge_heads
from bridge.cursor.listing import ChatListing
from bridge.cursor.locate import DATABASE, Profile, children
from bridge.cursor.roots import (
    BUBBLE_PREFIX,
    ROOT_DECODER,
    ROOT_PREFIX,
    BubbleOrder,
    OrderSlot,
    read_bubble_rows,
    read_order,
    read_run_status,
)
from bridge.errors import DatabaseNotFoundError, DatabaseUnreadableError, SessionNotFoundError

log = logging.getLogger(__name__)

_ROWS_PER_BATCH = 64


class Reader:
    """Lists a profile's chats and streams their bubbles.

    Cheap to open, and for one thread at a time. It holds no transaction between calls or across a yield.

    `database` and `raw_bubbles` give Cursor's own shapes, and are for this package only.
    """

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.database: CursorDatabase | None = None
        try:
            database = CursorDatabase(profile.global_db)
        except DatabaseNotFoundError:
            if not _has_other_sources(profile):
                raise DatabaseNotFoundError(profile.user_dir) from None
            return
        if database.has_table("cursorDiskKV"):
            self.database = database
            return
        is_cursors = database.has_table("ItemTable") or _has_other_sources(profile)  # the oldest had only that table
        database.close()
        if not is_cursors:
            raise DatabaseUnreadableError(profile.global_db, "it has none of Cursor's tables")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the global database."""
        if self.database:
            self.database.close()

    def chats(self, known_folder: str | None = None) -> list[StoredChat]:
        """Return all chats in no order, with empty ones, drafts and subagents.

        `known_folder` helps to place transcripts.
        """
        return ChatListing(self.profile, self.database).all(known_folder)

    def find(self, id_or_prefix: str) -> StoredChat:
        """Return the one chat with that id or id prefix, or raise a SessionNotFoundError."""
        listing = ChatListing(self.profile, self.database, id_or_prefix)
        if chat := listing.quick():
            return chat
        found = listing.all() if id_or_prefix else []
        found = [chat for chat in found if chat.head.id == id_or_prefix] or found
        if len(found) != 1:
            raise SessionNotFoundError(id_or_prefix, tuple(sorted(chat.head.id for chat in found)))
        return found[0]

    def refreshed(self, chat: StoredChat) -> StoredChat:
        """Return a chat that was listed some time ago with its present head and run state."""
        raw = self._root_row(chat)
        root = decode(raw, ROOT_DECODER) if raw else None
        if root is None:
            return chat
        head = merge_heads([HeadVersion(chat.head)], build_head_version(root, chat.head.id)).head
        head = replace(head, worktree=chat.head.worktree)
        return replace(chat, head=head, is_running=read_run_status(root) == "running")

    def bubbles(
        self, chat: StoredChat, keep: int | None = None, on_row: Callable[[bytes], None] | None = None
    ) -> Iterator[Bubble]:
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

    def raw_bubbles(self, chat: StoredChat) -> Iterator[tuple[Bubble, dict[str, Any]]]:
        """Yield each bubble with the object that it was decoded from, whose shape depends on `chat.source`."""
        if chat.source == "editor":
            yield from ((bubble, recover(raw)) for bubble, raw in self._decoded_rows(chat, None))
            return
        from bridge.cursor.layouts import headless
        from bridge.cursor.layouts.agent_store import read_store_bubbles
        from bridge.cursor.layouts.lists import read_aichat_bubbles, read_inline_bubbles
        from bridge.cursor.layouts.transcripts import read_transcript_bubbles

        layouts = {
            "aichat": read_aichat_bubbles,
            "workspace": read_inline_bubbles,
            "transcript": read_transcript_bubbles,
            "store": read_store_bubbles,
            "headless": headless.bubbles,
        }
        yield from layouts[chat.source](chat)

    def rows(self, chat: StoredChat) -> Iterator[tuple[OrderSlot, bytes]]:
        """Yield the undecoded bubbles of one of the editor's chats, in order."""
        if self.database is None:
            return
        order = self._read_order(self.database, chat.head.id)
        for at in range(0, len(order.slots), _ROWS_PER_BATCH):
            slots = order.slots[at : at + _ROWS_PER_BATCH]
            found = read_bubble_rows(self.database, chat.head.id, order, [slot.id for slot in slots])
            yield from ((slot, found[slot.id]) for slot in slots if slot.id in found)

    def row_summary(self, chat: StoredChat) -> tuple[int, int]:
        """Return a chat's number of bubble rows and the sum of their rowids, which a new one changes. Reads no row."""
        if self.database is None or chat.source != "editor":
            return 0, 0
        sql = "SELECT count(*), total(rowid) FROM cursorDiskKV WHERE key >= ? AND key < ?"
        count, total = self.database.rows(sql, key_range(f"{BUBBLE_PREFIX}{chat.head.id}:"))[0]
        return count, int(total)

    def row_ids(self, chat: StoredChat) -> dict[str, int]:
        """Return each bubble's rowid, which holds for as long as `row_summary` stays the same. Reads no row."""
        if self.database is None or chat.source != "editor":
            return {}
        return self.database.row_ids(f"{BUBBLE_PREFIX}{chat.head.id}:")

    def checksum(self, row_ids: Sequence[int]) -> int:
        """Return the sum of those rows' CRCs."""
        if self.database is None:
            return 0
        total = 0
        for at in range(0, len(row_ids), _ROWS_PER_BATCH):
            batch = row_ids[at : at + _ROWS_PER_BATCH]
            sql = f"SELECT CAST(value AS BLOB) FROM cursorDiskKV WHERE rowid IN ({'?,' * (len(batch) - 1)}?)"
            total += sum(crc32(raw) for (raw,) in self.database.rows(sql, batch) if raw)
        return total

    def _decoded_rows(self, chat: StoredChat, keep: int | None) -> Iterator[tuple[Bubble, bytes]]:
        from bridge.cursor.bubbles import decode_bubble  # `list` and a later `find` start sooner without it

        for slot, raw in self.rows(chat):
            bubble = decode_bubble(raw, slot.id, slot.role, keep)
            if bubble.is_corrupted:
                log.warning("Message %s of chat %s is damaged.", slot.id, chat.head.id)
            yield bubble, raw

    def _root_row(self, chat: StoredChat) -> bytes | None:
        return self.database.value(ROOT_PREFIX + chat.head.id) if self.database and chat.source == "editor" else None

    def _read_order(self, database: CursorDatabase, chat_id: str) -> BubbleOrder:
        """Read a chat's order, and fall back on its bubbles' times if the list is lost."""
        with database.snapshot():
            raw = database.value(ROOT_PREFIX + chat_id)
            root = decode(raw, ROOT_DECODER) if raw else None
            saved = root or (salvage(raw, ROOT_DECODER) if raw else None)
            order = read_order(database, chat_id, saved) if saved else BubbleOrder()
        if order.is_partial:
            log.warning("Part of the order of chat %s is missing or unreadable.", chat_id)
        if raw != b"" and (root is None or (order.is_partial and not order.slots)):
            order.slots += _order_by_time(database, chat_id, {slot.id for slot in order.slots})
        return order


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
