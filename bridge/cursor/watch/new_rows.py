"""Which rows were added. Only a hint: a row that is updated in place keeps its rowid."""

from collections.abc import Container, Iterable

from bridge.cursor import roots
from bridge.cursor.database import Database
from bridge.cursor.decoding import as_text
from bridge.cursor.layouts import chunked_order

Mark = list[tuple[int, bytes]]  # the last rows, of which there are several since a deleted rowid is used again
_MARK_LENGTH = 16


def mark(database: Database) -> Mark:
    return database.rows("SELECT rowid, key FROM cursorDiskKV ORDER BY rowid DESC LIMIT ?", (_MARK_LENGTH,))


def since(database: Database, last: Mark, known: Container[str]) -> tuple[dict[str, list[str]], Mark]:
    """The chats that have new rows, each with the ids of its new bubbles, and the next mark."""
    with database.snapshot():
        current = mark(database)
        if current == last:
            return {}, last
        floor = last[-1][0] if len(last) == _MARK_LENGTH else 0
        added = {*database.rows("SELECT rowid, key FROM cursorDiskKV WHERE rowid >= ?", (floor,))} - {*last}
    return group_by_chat((as_text(key) for _, key in sorted(added)), known), current


def group_by_chat(keys: Iterable[str], known: Container[str]) -> dict[str, list[str]]:
    """The chats that these rows belong to, each with the ids of its bubbles among them."""
    chats: dict[str, list[str]] = {}
    for key in keys:
        if key.startswith(roots.PREFIX):
            chats.setdefault(key.removeprefix(roots.PREFIX), [])
        elif key.startswith(chunked_order.PREFIX):
            chats.setdefault(key.removeprefix(chunked_order.PREFIX).rpartition(":")[0], [])
        elif key.startswith(roots.BUBBLE_PREFIX):
            chat_id, bubble_id = _split(key.removeprefix(roots.BUBBLE_PREFIX), known)
            chats.setdefault(chat_id, []).append(bubble_id)
    return chats


def _split(ids: str, known: Container[str]) -> tuple[str, str]:
    """Either id may hold a colon."""
    at = ids.rfind(":")
    while at >= 0:
        if ids[:at] in known:
            return ids[:at], ids[at + 1 :]
        at = ids.rfind(":", 0, at)
    chat_id, _, bubble_id = ids.partition(":")
    return chat_id, bubble_id
