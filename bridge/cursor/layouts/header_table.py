"""Layout E, from Cursor 3.12: the chat list is a table."""

from typing import Any
from zlib import crc32

from bridge.cursor.database import CursorDatabase
from bridge.cursor.decoding import as_bytes, as_text, decode
from bridge.cursor.heads import HEAD_DECODER, HeadFields, HeadVersion, build_head_version

HEADER_TABLE = "composerHeaders"
_HEADER_COLUMNS = (
    "composerId",
    "workspaceId",
    "createdAt",
    "lastUpdatedAt",
    "checkpointAt",
    "isArchived",
    "isSubagent",
)

HeaderRow = tuple[Any, ...]  # begins with its rowid and its chat id


def build_header_query(database: CursorDatabase) -> str | None:
    """Return SQL that selects the rows after a rowid, up to a limit, or None if there is no table.

    Columns come and go between versions.
    """
    if not database.has_table(HEADER_TABLE):
        return None
    present = {as_text(column[1]) for column in database.rows(f"PRAGMA table_info({HEADER_TABLE})")}
    columns = ", ".join(name if name in present else f"NULL AS {name}" for name in (*_HEADER_COLUMNS, "value"))
    return f"SELECT rowid AS id, {columns} FROM {HEADER_TABLE} WHERE rowid > ? ORDER BY rowid LIMIT ?"


def digest_header_page(database: CursorDatabase, page_query: str, after: int, limit: int) -> tuple[int, int, int]:
    """Return a page's length, last rowid and hash, at a third of the cost of fetching it."""
    content = "group_concat(id), group_concat(isArchived), group_concat(lastUpdatedAt), group_concat(value)"
    sql = f"SELECT count(*), max(id), {content} FROM ({page_query})"
    count, last, *rest = database.rows(sql, (after, limit))[0]
    return count, last or 0, crc32(b"|".join(map(as_bytes, rest)))


def decode_header_row(row: HeaderRow) -> HeadVersion | None:
    """Decode a row of the table, or return None if it names no chat."""
    _, chat_id, workspace_id, created_at, updated_at, checkpoint_at, is_archived, is_subagent, value = row
    fields = decode(as_bytes(value), HEAD_DECODER) or HeadFields()
    fields.created_at = fields.created_at or created_at
    fields.last_updated_at = fields.last_updated_at or updated_at
    fields.conversation_checkpoint_last_updated_at = fields.conversation_checkpoint_last_updated_at or checkpoint_at
    fields.is_subagent = fields.is_subagent or is_subagent == 1
    if isinstance(is_archived, int):
        fields.is_archived = is_archived
    if not chat_id:
        return None
    return build_head_version(fields, as_text(chat_id), as_text(workspace_id) or None)
