"""Cursor writes a new bubble within a second, but may take half a minute to list it and to save the ones before it."""

import time
from pathlib import Path

from bridge.base.live import ChatView
from bridge.cursor.bubbles import decode_bubble
from bridge.cursor.roots import BUBBLE_PREFIX
from bridge.cursor.watch.rows import HugeRowCache, LiveDatabase, load_row
from bridge.cursor.watch.window import read_record

_UNLISTED_BUSY_SECONDS = 2.0


def has_bubble_beyond(global_db: Path, view: ChatView, since: float) -> bool:
    """Return whether the chat has a bubble that `view` lacks. One from before `since` is the orphan of a rewind."""
    chat_id = view.head.id
    prefix = f"{BUBBLE_PREFIX}{chat_id}:"
    with LiveDatabase(global_db, _UNLISTED_BUSY_SECONDS, HugeRowCache(time.time)) as database, database.snapshot():
        record = read_record(database, chat_id, database.root(chat_id) or b"")
        if record is None:
            return True
        seen = {slot.id for slot in record.order.slots[: view.end]}
        rows = database.bubbles(chat_id, [name for name in database.names(prefix) if name not in seen])
        times = (decode_bubble(load_row(row), name, "assistant", 0).created_at for name, row in rows.items())
        return any((created_at or 0) >= since for created_at in times)
