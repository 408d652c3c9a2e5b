"""Finds the rows that were added. They are only a hint: a row that is updated in place keeps its rowid."""

from collections.abc import Container, Iterable

from bridge.cursor.chunked_order import CHUNK_PREFIX
from bridge.cursor.database import CursorDatabase
from bridge.cursor.decoding import as_text
from bridge.cursor.roots import BUBBLE_PREFIX, ROOT_PREFIX

RowMark = list[tuple[int, bytes]]  # the last rows, of which there are several since a deleted rowid is used again
_MARK_LENGTH = 16


def read_row_mark(database: CursorDatabase) -> RowMark:
    """Return the rowids and keys of the newest rows, to compare with later."""
    return database.rows("SELECT rowid, key FROM cursorDiskKV ORDER BY rowid DESC LIMIT ?", (_MARK_LENGTH,))


def find_new_rows(
    database: CursorDatabase, last: RowMark, known: Container[str]
) -> tuple[dict[str, list[str]], RowMark]:
    """Return the chats with rows newer than `last`, each with the ids of its new bubbles, and the next mark."""
    with database.snapshot():
        current = read_row_mark(database)
        if current == last:
            return {}, last
        floor = last[-1][0] if len(last) == _MARK_LENGTH else 0
        added = {*database.rows("SELECT rowid, key FROM cursorDiskKV WHERE rowid >= ?", (floor,))} - {*last}
    return group_by_chat((as_text(key) for _, key in sorted(added)), known), current


def group_by_chat(keys: Iterable[str], known: Container[str]) -> dict[str, list[str]]:
    """Return the chats that these keys belong to, each with the ids of its bubbles among them."""
    chats: dict[str, list[str]] = {}
    for key in keys:
        if key.startswith(ROOT_PREFIX):
            chats.setdefault(key.removeprefix(ROOT_PREFIX), [])
        elif key.startswith(CHUNK_PREFIX):
            chats.setdefault(key.removeprefix(CHUNK_PREFIX).rpartition(":")[0], [])
        elif key.startswith(BUBBLE_PREFIX):
            chat_id, bubble_id = _split_bubble_key(key.removeprefix(BUBBLE_PREFIX), known)
            chats.setdefault(chat_id, []).append(bubble_id)
    return chats


def _split_bubble_key(ids: str, known: Container[str]) -> tuple[str, str]:
    """Split `<chat>:<bubble>` after a known chat id, since either id may hold a colon."""
    at = ids.rfind(":")
    while at >= 0:
        if ids[:at] in known:
            return ids[:at], ids[at + 1 :]
        at = ids.rfind(":", 0, at)
    chat_id, _, bubble_id = ids.partition(":")
    return chat_id, bubble_id
