"""Cursor writes a new bubble within a second, but may take half a minute to list it and to save the ones before it."""

from pathlib import Path

from bridge.cursor import roots
from bridge.cursor.bubbles import decode_bubble
from bridge.cursor.database import Database
from bridge.cursor.watch.window import read_record
from bridge.model import ChatView


def has_bubble_beyond(global_db: Path, view: ChatView, since: float) -> bool:
    """Whether the chat has a bubble that `view` lacks. One from before `since` is the orphan of a rewind."""
    chat_id = view.head.id
    prefix = f"{roots.BUBBLE_PREFIX}{chat_id}:"
    with Database(global_db) as database, database.snapshot():
        record = read_record(database, chat_id, database.value(roots.PREFIX + chat_id) or b"")
        if record is None:
            return True
        seen = {slot.id for slot in record.order.slots[: view.end]}
        rows = database.values(prefix, [name for name in database.names(prefix) if name not in seen])
    return any((decode_bubble(raw, name, "assistant", 0).created_at or 0) >= since for name, raw in rows.items())
