"""Layouts B and C, up to Cursor 2.6: each workspace's own database lists its chats."""

import os
import re
from pathlib import Path

from bridge.cursor import heads
from bridge.cursor.database import Database, key_range
from bridge.cursor.decoding import ANYTHING, array, as_text, decode, record, string
from bridge.cursor.uris import from_uri

KEY = "composer.composerData"
_PANES = "workbench.panel.composerChatViewPane."
_PANE_CHAT = re.compile(r'"workbench\.panel\.aichat\.view\.([^"\\]+)"')


def folder_of(storage: Path, workspace_id: str) -> str | None:
    """The project behind a storage folder: a folder or a `.code-workspace` file, which need not exist."""
    if os.path.basename(workspace_id) != workspace_id:
        return None
    try:
        with open(os.path.join(storage, workspace_id, "workspace.json"), "rb") as file:
            described = record(decode(file.read(), ANYTHING))
    except (OSError, ValueError):
        return None
    return from_uri(described.get("folder") or described.get("workspace") or described.get("configuration"))


def entries(database: Database) -> list[bytes]:
    return heads.entries(database.item(KEY))


def shown_chats(database: Database) -> list[str]:
    """Chats that this workspace has had on screen, which is all that it still says once migrated."""
    if not database.has_table("ItemTable"):
        return []
    value = record(decode(database.item(KEY) or b"", ANYTHING))
    found = [*array(value.get("selectedComposerIds")), *array(value.get("lastFocusedComposerIds"))]
    for (pane,) in database.rows("SELECT value FROM ItemTable WHERE key >= ? AND key < ?", key_range(_PANES)):
        found += _PANE_CHAT.findall(as_text(pane))
    return [chat_id for chat_id in found if string(chat_id)]


def focused_chat(database: Database) -> str | None:
    focused = array(record(decode(database.item(KEY) or b"", ANYTHING)).get("lastFocusedComposerIds"))
    return (string(focused[0]) or None) if focused else None
