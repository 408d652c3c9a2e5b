"""The edits that a chat made to files, with where Cursor keeps each file's whole text before and after."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from bridge.base.model import Bubble
from bridge.cursor.context.changes import LARGEST_FILE, code_changes, stored_content
from bridge.cursor.decoding import record, recover, string
from bridge.cursor.heads import StoredChat
from bridge.cursor.reader import Reader


class StoredEdit(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """One call's change to one file, in each form that Cursor recorded."""

    path: str  # as the call named it
    call_id: str
    before_key: str  # of the row that holds the whole text, or ""
    after_key: str
    diff: str | None  # unified, as far as the call itself tells it
    is_whole: bool  # the diff's added lines are the whole file


def read_edits(reader: Reader, chat: StoredChat, bubbles: Sequence[Bubble]) -> Iterator[list[StoredEdit]]:
    """Yield the edits of each of those bubbles of a chat, without any that failed or were rejected."""
    calls: dict[str, dict[str, Any]] = {}
    if bubbles and chat.source == "editor":
        wanted = {bubble.id for bubble in bubbles}
        rows = ((slot.id, raw) for slot, raw in reader.rows(chat) if slot.id in wanted)
        calls = {bubble_id: record(recover(raw).get("toolFormerData")) for bubble_id, raw in rows}
    for bubble in bubbles:
        yield list(_list_edits(bubble, calls.get(bubble.id, {})))


def _list_edits(bubble: Bubble, stored: dict[str, Any]) -> Iterator[StoredEdit]:
    result = record(stored.get("result"))
    for tool in bubble.tools:
        changes = code_changes(tool, stored, lambda key: None, None)
        keys = result if len(changes) == 1 else {}
        before_key, after_key = string(keys.get("beforeContentId")), string(keys.get("afterContentId"))
        for change in changes:
            if change.accepted is not False and change.type != "delete":
                yield StoredEdit(change.file, tool.call_id, before_key, after_key, change.diff, change.type == "create")


def read_file_text(reader: Reader, chat: StoredChat, key: str) -> bytes | None:
    """Return the whole text that one of a chat's edits names, or None if it is gone or too large to compare."""
    database = reader.database_of(chat)
    text = stored_content(key, database.value) if database else None
    return text if text is None or len(text) <= LARGEST_FILE else None
