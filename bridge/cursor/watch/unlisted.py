"""Cursor writes a new bubble within a second, but may take half a minute to list it and to save the ones before it."""

import time
from pathlib import Path

from bridge.cursor import roots
from bridge.cursor.bubbles import decode_bubble
from bridge.cursor.watch.rows import HugeRows, LiveDatabase, load
from bridge.cursor.watch.window import read_record
from bridge.live import ChatView

_BUSY_SECONDS = 2.0


def has_bubble_beyond(global_db: Path, view: ChatView, since: float) -> bool:
    """Whether the chat has a bubble that `view` lacks. One from before `since` is the orphan of a rewind."""
    chat_id = view.head.id
    prefix = f"{roots.BUBBLE_PREFIX}{chat_id}:"
    with LiveDatabase(global_db, _BUSY_SECONDS, HugeRows(time.time)) as database, database.snapshot():
        record = read_record(database, chat_id, database.root(chat_id) or b"")
        if record is None:
            return True
        seen = {slot.id for slot in record.order.slots[: view.end]}
        rows = database.bubbles(chat_id, [name for name in database.names(prefix) if name not in seen])
        times = (decode_bubble(load(row), name, "assistant", 0).created_at for name, row in rows.items())
        return any((created_at or 0) >= since for created_at in times)
