"""Layouts B and C, up to Cursor 2.6: each workspace's own database lists its chats."""

import os
import re
from pathlib import Path

from bridge.cursor.database import CursorDatabase, key_range
from bridge.cursor.decoding import ANYTHING, array, as_text, decode, record, string
from bridge.cursor.heads import split_chat_list
from bridge.cursor.uris import from_uri

_WORKSPACE_LIST_KEY = "composer.composerData"
_PANES = "workbench.panel.composerChatViewPane."
_PANE_CHAT = re.compile(r'"workbench\.panel\.aichat\.view\.([^"\\]+)"')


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
        found += _PANE_CHAT.findall(as_text(pane))
    return [chat_id for chat_id in found if string(chat_id)]


def read_focused_chat(database: CursorDatabase) -> str | None:
    """Return the id of the chat that last had the focus in this workspace."""
    focused = array(record(decode(database.item(_WORKSPACE_LIST_KEY) or b"", ANYTHING)).get("lastFocusedComposerIds"))
    return (string(focused[0]) or None) if focused else None
