"""History's reader: every chat of a profile, in whatever layout, and its bubbles as a stream."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self
from zlib import crc32

from bridge.cursor import roots
from bridge.cursor.database import Database, key_range
from bridge.cursor.decoding import decode, recover, salvage
from bridge.cursor.heads import Sighting, merge, sighting
from bridge.cursor.listing import Listing
from bridge.cursor.locate import DATABASE, Profile, children
from bridge.cursor.order import Order, Slot
from bridge.cursor.stored import StoredChat
from bridge.errors import DatabaseNotFoundError, DatabaseUnreadableError, SessionNotFoundError
from bridge.model import Bubble

log = logging.getLogger(__name__)

_BATCH = 64


class Reader:
    """Cheap to open, and for one thread at a time. It holds no transaction between calls or across a yield.

    `database` and `raw_bubbles` give Cursor's own shapes, and are for this package only.
    """

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.database: Database | None = None
        try:
            database = Database(profile.global_db)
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
        if self.database:
            self.database.close()

    def chats(self, known_folder: str | None = None) -> list[StoredChat]:
        """In no order, with empty chats, drafts and subagents. `known_folder` helps to place transcripts."""
        return Listing(self.profile, self.database).all(known_folder)

    def find(self, id_or_prefix: str) -> StoredChat:
        listing = Listing(self.profile, self.database, id_or_prefix)
        if chat := listing.quick():
            return chat
        found = listing.all() if id_or_prefix else []
        found = [chat for chat in found if chat.head.id == id_or_prefix] or found
        if len(found) != 1:
            raise SessionNotFoundError(id_or_prefix, tuple(sorted(chat.head.id for chat in found)))
        return found[0]

    def refreshed(self, chat: StoredChat) -> StoredChat:
        """With the present state of its run, for a chat that was listed some time ago."""
        raw = self._root_row(chat)
        root = decode(raw, roots.ROOT) if raw else None
        if root is None:
            return chat
        head = merge([Sighting(chat.head)], sighting(root, chat.head.id)).head
        head = replace(head, worktree=chat.head.worktree)
        return replace(chat, head=head, is_running=roots.status(root) == "running")

    def bubbles(
        self, chat: StoredChat, keep: int | None = None, on_row: Callable[[bytes], None] | None = None
    ) -> Iterator[Bubble]:
        """In order. `keep` may cut tools' results (0: only names and subjects). `on_row` is given each of `rows`."""
        if chat.source != "editor":
            yield from (bubble for bubble, _ in self.raw_bubbles(chat))
            return
        for bubble, raw in self._decoded_rows(chat, keep):
            if on_row:
                on_row(raw)
            yield bubble

    def raw_bubbles(self, chat: StoredChat) -> Iterator[tuple[Bubble, dict[str, Any]]]:
        """Each with what it was decoded from, whose shape depends on `chat.source`."""
        if chat.source == "editor":
            yield from ((bubble, recover(raw)) for bubble, raw in self._decoded_rows(chat, None))
            return
        from bridge.cursor.layouts import agent_store, aichat, headless, transcripts, workspace_inline

        layouts = {
            "aichat": aichat.bubbles,
            "workspace": workspace_inline.bubbles,
            "transcript": transcripts.bubbles,
            "store": agent_store.bubbles,
            "headless": headless.bubbles,
        }
        yield from layouts[chat.source](chat)

    def rows(self, chat: StoredChat) -> Iterator[tuple[Slot, bytes]]:
        """The undecoded bubbles of one of the editor's chats."""
        if self.database is None:
            return
        order = self._order(self.database, chat.head.id)
        for at in range(0, len(order.slots), _BATCH):
            slots = order.slots[at : at + _BATCH]
            found = roots.read_bubbles(self.database, chat.head.id, order, [slot.id for slot in slots])
            yield from ((slot, found[slot.id]) for slot in slots if slot.id in found)

    def row_summary(self, chat: StoredChat) -> tuple[int, int]:
        """How many bubble rows a chat has, and the sum of their `row_ids`, which a new one changes. Reads no row."""
        if self.database is None or chat.source != "editor":
            return 0, 0
        sql = "SELECT count(*), total(rowid) FROM cursorDiskKV WHERE key >= ? AND key < ?"
        count, total = self.database.rows(sql, key_range(f"{roots.BUBBLE_PREFIX}{chat.head.id}:"))[0]
        return count, int(total)

    def row_ids(self, chat: StoredChat) -> dict[str, int]:
        """Where each bubble's row is, for as long as `row_summary` stays the same. Reads no row."""
        if self.database is None or chat.source != "editor":
            return {}
        return self.database.row_ids(f"{roots.BUBBLE_PREFIX}{chat.head.id}:")

    def checksum(self, row_ids: Sequence[int]) -> int:
        """The sum of those rows' CRCs."""
        total = 0
        for at in range(0, len(row_ids), _BATCH):
            batch = row_ids[at : at + _BATCH]
            sql = f"SELECT CAST(value AS BLOB) FROM cursorDiskKV WHERE rowid IN ({'?,' * (len(batch) - 1)}?)"
            total += sum(crc32(raw) for (raw,) in (self.database.rows(sql, batch) if self.database else ()) if raw)
        return total

    def _decoded_rows(self, chat: StoredChat, keep: int | None) -> Iterator[tuple[Bubble, bytes]]:
        from bridge.cursor.bubbles import decode_bubble  # `list` and a later `find` start sooner without it

        for slot, raw in self.rows(chat):
            bubble = decode_bubble(raw, slot.id, slot.role, keep)
            if bubble.is_corrupted:
                log.warning("Message %s of chat %s is damaged.", slot.id, chat.head.id)
            yield bubble, raw

    def _root_row(self, chat: StoredChat) -> bytes | None:
        return self.database.value(roots.PREFIX + chat.head.id) if self.database and chat.source == "editor" else None

    def _order(self, database: Database, chat_id: str) -> Order:
        with database.snapshot():
            raw = database.value(roots.PREFIX + chat_id)
            root = decode(raw, roots.ROOT) if raw else None
            saved = root or (salvage(raw, roots.ROOT) if raw else None)
            order = roots.read_order(database, chat_id, saved) if saved else Order()
        if order.is_partial:
            log.warning("Part of the order of chat %s is missing or unreadable.", chat_id)
        if raw != b"" and (root is None or (order.is_partial and not order.slots)):
            order.slots += _by_time(database, chat_id, {slot.id for slot in order.slots})
        return order


def _by_time(database: Database, chat_id: str, placed: set[str]) -> list[Slot]:
    """The best guess at an order, for a chat whose list is lost."""
    from bridge.cursor.bubbles import decode_bubble

    prefix = f"{roots.BUBBLE_PREFIX}{chat_id}:"
    row_ids = database.row_ids(prefix)
    times: dict[str, float] = {}
    latest = 0.0
    for bubble_id in sorted(row_ids, key=row_ids.__getitem__):
        if bubble_id not in placed and (raw := database.value(prefix + bubble_id)):
            times[bubble_id] = latest = decode_bubble(raw, bubble_id, "assistant", 0).created_at or latest
    return [Slot(bubble_id) for bubble_id in sorted(times, key=times.__getitem__)]


def _has_other_sources(profile: Profile) -> bool:
    from bridge.cursor.layouts import headless

    storage = profile.workspace_storage
    return (
        any(headless.read_chats(profile))
        or any(os.path.isfile(storage / name / DATABASE) for name in children(storage))
        or any(
            children(folder / name) for folder in profile.agent_dirs for name in ("projects", "chats", "acp-sessions")
        )
    )
