"""Composer in late 2024: an entry of a workspace's list holds its chat whole, and there is no global root."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from zlib import crc32

from bridge.base.model import Bubble
from bridge.cursor.bubbles import decode_bubble
from bridge.cursor.database import read_once
from bridge.cursor.decoding import ANYTHING, decode, record, string
from bridge.cursor.heads import build_head_version
from bridge.cursor.inline_conversation import read_inline_order
from bridge.cursor.layouts.lists import read_workspace_folder, read_workspace_list
from bridge.cursor.roots import ROOT_DECODER, ChatRoot, has_bubbles
from bridge.cursor.stored import StoredChat


def list_inline_chats(entries: Iterable[bytes], path: Path) -> Iterator[StoredChat]:
    """Yield the chats that the list in the database at `path` holds whole."""
    for entry, root in _whole_entries(entries):
        head = build_head_version(root, root.composer_id).head
        head = replace(head, workspace=read_workspace_folder(path.parents[1], path.parent.name))
        yield StoredChat(head, "workspace", path, f"{crc32(entry):x}", workspace_id=path.parent.name)


def read_inline_bubbles(chat: StoredChat) -> Iterator[tuple[Bubble, dict[str, Any]]]:
    """Yield such a chat's bubbles in order, each with the object that it was decoded from."""
    entries = _whole_entries(read_once(chat.path, read_workspace_list))
    if root := next((root for _, root in entries if root.composer_id == chat.head.id), None):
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
