"""Layout A, up to Cursor 0.45: one value in a workspace's database holds its chats whole."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from zlib import crc32

import msgspec

from bridge.base.model import Bubble, ChatHead
from bridge.cursor.bubbles import decode_bubble
from bridge.cursor.database import CursorDatabase, read_once
from bridge.cursor.decoding import record, records, recover, rich_text, string, to_epoch_seconds
from bridge.cursor.stored import StoredChat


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


def read_aichat_bubbles(chat: StoredChat) -> Iterator[tuple[Bubble, dict[str, Any]]]:
    """Yield a tab's bubbles in order, each with the object that it was decoded from."""
    tab = next(
        (tab for tab in _decode_tabs(read_once(chat.path, read_aichat_value)) if tab["tabId"] == chat.head.id), {}
    )
    for position, stored in enumerate(records(tab.get("bubbles"))):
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
