"""Where each version of Cursor lists its chats, and the oldest layouts, whose lists hold the chats whole."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zlib import crc32

import msgspec

from bridge.base.head import ChatHead
from bridge.cursor.database import CursorDatabase, key_range, read_once
from bridge.cursor.decoding import (
    ANYTHING,
    array,
    as_bytes,
    as_text,
    decode,
    from_uri,
    record,
    records,
    recover,
    rich_text,
    string,
    to_epoch_seconds,
)
from bridge.cursor.heads import HEAD_DECODER, HeadFields, HeadVersion, StoredChat, build_head_version, split_chat_list
from bridge.cursor.roots import ROOT_DECODER, ChatRoot, has_bubbles, read_inline_order

if TYPE_CHECKING:  # `list` starts sooner without it
    from bridge.base.model import Bubble

# Layouts B and C, up to Cursor 2.6: each workspace's own database lists its chats.

_WORKSPACE_LIST_KEY = "composer.composerData"
_PANES = "workbench.panel.composerChatViewPane."
_PANE_CHAT = r'"workbench\.panel\.aichat\.view\.([^"\\]+)"'


def read_workspace_folder(storage: Path, workspace_id: str) -> str | None:
    """Return the project behind a storage folder: a folder or a `.code-workspace` file, which need not exist."""
    if os.path.basename(workspace_id) != workspace_id:
        return None
    try:
        with open(os.path.join(storage, workspace_id, "workspace.json"), "rb") as file:
            described = record(decode(file.read(), ANYTHING))
    except (OSError, ValueError):
        return None
    return from_uri(described.get("folder") or described.get("workspace") or described.get("configuration"))


def read_workspace_list(database: CursorDatabase) -> list[bytes]:
    """Return the undecoded entries of a workspace's chat list."""
    return split_chat_list(database.item(_WORKSPACE_LIST_KEY))


def read_shown_chats(database: CursorDatabase) -> list[str]:
    """Return the ids of the chats that this workspace has had on screen, which is all that it keeps once migrated."""
    if not database.has_table("ItemTable"):
        return []
    value = record(decode(database.item(_WORKSPACE_LIST_KEY) or b"", ANYTHING))
    found = [*array(value.get("selectedComposerIds")), *array(value.get("lastFocusedComposerIds"))]
    for (pane,) in database.rows("SELECT value FROM ItemTable WHERE key >= ? AND key < ?", key_range(_PANES)):
        found += re.findall(_PANE_CHAT, as_text(pane))
    return [chat_id for chat_id in found if string(chat_id)]


def read_focused_chat(database: CursorDatabase) -> str | None:
    """Return the id of the chat that last had the focus in this workspace."""
    focused = array(record(decode(database.item(_WORKSPACE_LIST_KEY) or b"", ANYTHING)).get("lastFocusedComposerIds"))
    return (string(focused[0]) or None) if focused else None


# Layout D, Cursor 3.0: one value in the global database lists the chats of every workspace.


def read_global_list(database: CursorDatabase) -> bytes | None:
    """Return the undecoded global chat list, for `split_chat_list`."""
    return database.item("composer.composerHeaders")


# Layout E, from Cursor 3.12: the chat list is a table.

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

_ROWS_PER_PAGE = 250

HeaderRow = tuple[Any, ...]  # begins with its rowid and its chat id


def build_header_query(database: CursorDatabase, condition: str = "rowid > ? ORDER BY rowid LIMIT ?") -> str | None:
    """Return SQL that selects the rows that meet a condition, by default a page, or None if there is no table.

    Columns come and go between versions.
    """
    if not database.has_table(HEADER_TABLE):
        return None
    present = {as_text(column[1]) for column in database.rows(f"PRAGMA table_info({HEADER_TABLE})")}
    columns = ", ".join(name if name in present else f"NULL AS {name}" for name in (*_HEADER_COLUMNS, "value"))
    return f"SELECT rowid AS id, {columns} FROM {HEADER_TABLE} WHERE {condition}"


class HeaderTable:
    """The header table, which may be missing. It keeps only checksums, since a listing needs few whole rows."""

    def __init__(self, database: CursorDatabase | None) -> None:
        self._database = database

    @cached_property
    def checksums(self) -> dict[str, int]:
        """The checksum of each chat's row, by the chat's id."""
        found: dict[str, int] = {}
        if self._database and (query := build_header_query(self._database)):
            after = -1
            while page := self._database.rows(query, (after, _ROWS_PER_PAGE)):
                found |= {as_text(row[1]): crc32(msgspec.msgpack.encode(row)) for row in page if row[1]}
                after = page[-1][0]
        return found

    @cached_property
    def _query_by_id(self) -> str | None:
        return build_header_query(self._database, "composerId IN (?, CAST(? AS BLOB))") if self._database else None

    def read(self, chat_id: str) -> HeadVersion | None:
        """Return a chat's head as the table has it now, or None if it has none."""
        rows = self._database.rows(self._query_by_id, (chat_id,) * 2) if self._database and self._query_by_id else []
        return decode_header_row(rows[0]) if rows else None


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


# Composer in late 2024: an entry of a workspace's list holds its chat whole, and there is no global root.


def list_inline_chats(entries: Iterable[bytes], path: Path) -> Iterator[StoredChat]:
    """Yield the chats that the list in the database at `path` holds whole."""
    for entry, root in _whole_entries(entries):
        head = build_head_version(root, root.composer_id).head
        head = replace(head, workspace=read_workspace_folder(path.parents[1], path.parent.name))
        yield StoredChat(head, "workspace", path, f"{crc32(entry):x}", workspace_id=path.parent.name)


def read_inline_entry(chat: StoredChat) -> list[bytes]:
    """Return such a chat's undecoded list entry as the only item, or [] if it has gone."""
    entries = _whole_entries(read_once(chat.path, read_workspace_list))
    return [entry for entry, root in entries if root.composer_id == chat.head.id][:1]


def decode_inline_chat(entries: Iterable[bytes]) -> Iterator[tuple["Bubble", dict[str, Any]]]:
    """Yield such a chat's bubbles in order, each with the object that it was decoded from."""
    from bridge.cursor.bubbles import decode_bubble  # `list` starts sooner without it

    for _, root in _whole_entries(entries):
        order = read_inline_order(root.conversation, root.capabilities)
        for slot in order.slots:
            raw = order.inline[slot.id]
            yield decode_bubble(raw, slot.id, slot.role), record(decode(raw, ANYTHING))


def _whole_entries(entries: Iterable[bytes]) -> Iterator[tuple[bytes, ChatRoot]]:
    """Yield the list entries that hold their own bubbles, each with its decoded root."""
    for entry in entries:
        root = decode(entry, ROOT_DECODER) if b'"conversation"' in entry else None
        if root and string(root.composer_id) and has_bubbles(root):
            yield entry, root


# Layout A, up to Cursor 0.45: one value in a workspace's database holds its chats whole.


def read_aichat_value(database: CursorDatabase) -> bytes:
    """Return the undecoded value that holds a workspace's chats in this layout."""
    return database.item("workbench.panel.aichat.view.aichat.chatdata") or b""


def list_aichat_chats(raw: bytes, path: Path, workspace: str | None) -> Iterator[StoredChat]:
    """Yield a chat for each tab in that value."""
    stamp = f"{crc32(raw):x}"
    for tab in _decode_tabs(raw):
        name = string(tab.get("chatTitle")).strip() or None
        head = ChatHead(tab["tabId"], name, workspace, updated_at=to_epoch_seconds(tab.get("lastSendTime")))
        is_empty = not any(map(_read_aichat_text, records(tab.get("bubbles"))))  # a new tab has one blank prompt
        yield StoredChat(head, "aichat", path, stamp, is_empty, workspace_id=path.parent.name)


def read_aichat_bubbles(chat: StoredChat) -> list[bytes]:
    """Return a tab's bubbles in order, each as JSON."""
    tabs = _decode_tabs(read_once(chat.path, read_aichat_value))
    tab = next((tab for tab in tabs if tab["tabId"] == chat.head.id), {})
    return [msgspec.json.encode(stored) for stored in records(tab.get("bubbles"))]


def decode_aichat(bubbles: Iterable[bytes]) -> Iterator[tuple["Bubble", dict[str, Any]]]:
    """Yield a tab's bubbles in order, each with the object that it was decoded from."""
    from bridge.cursor.bubbles import decode_bubble  # `list` starts sooner without it

    for position, stored in enumerate(map(recover, bubbles)):
        if text := _read_aichat_text(stored):
            raw = msgspec.json.encode(stored | {"text": text})
            yield decode_bubble(raw, string(stored.get("id")) or str(position), "assistant"), stored


def _decode_tabs(raw: bytes) -> list[dict[str, Any]]:
    tabs = records(recover(raw).get("tabs"))
    return [tab for tab in tabs if string(tab.get("tabId"))]


def _read_aichat_text(stored: dict[str, Any]) -> str:
    return (
        string(stored.get("text"))
        or string(stored.get("rawText"))
        or string(record(stored.get("delegate")).get("a"))
        or rich_text(stored.get("initText") or stored.get("richText"))
    )
