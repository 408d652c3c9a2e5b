"""Composer in late 2024: an entry of a workspace's list holds its chat whole, and there is no global root."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from zlib import crc32

from bridge.cursor import heads, roots
from bridge.cursor.bubbles import decode_bubble
from bridge.cursor.database import read_once
from bridge.cursor.decoding import ANYTHING, decode, record, string
from bridge.cursor.layouts import inline_conversation, workspace_list
from bridge.cursor.stored import StoredChat
from bridge.model import Bubble


def chats(entries: Iterable[bytes], path: Path) -> Iterator[StoredChat]:
    """The chats that the list in the database at `path` holds whole."""
    for entry, root in _whole_entries(entries):
        head = heads.sighting(root, root.composer_id).head
        head = replace(head, workspace=workspace_list.folder_of(path.parents[1], path.parent.name))
        yield StoredChat(head, "workspace", path, f"{crc32(entry):x}", workspace_id=path.parent.name)


def bubbles(chat: StoredChat) -> Iterator[tuple[Bubble, dict[str, Any]]]:
    entries = _whole_entries(read_once(chat.path, workspace_list.entries))
    if root := next((root for _, root in entries if root.composer_id == chat.head.id), None):
        order = inline_conversation.read(root.conversation, root.capabilities)
        for slot in order.slots:
            raw = order.inline[slot.id]
            yield decode_bubble(raw, slot.id, slot.role), record(decode(raw, ANYTHING))


def _whole_entries(entries: Iterable[bytes]) -> Iterator[tuple[bytes, roots.Root]]:
    for entry in entries:
        root = decode(entry, roots.ROOT) if b'"conversation"' in entry else None
        if root and string(root.composer_id) and roots.has_bubbles(root):
            yield entry, root
