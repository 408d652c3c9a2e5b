"""The edits that a chat made to files, with where Cursor keeps each file's whole text before and after."""

from collections.abc import Iterator
from typing import Any

import msgspec

from bridge.base.model import Bubble
from bridge.cursor.context.changes import LARGEST_FILE, code_changes, stored_content
from bridge.cursor.decoding import record, string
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


def list_edits(bubble: Bubble, stored: dict[str, Any]) -> Iterator[StoredEdit]:
    """Yield a bubble's edits, less those that failed or were rejected. `stored` is its `toolFormerData`."""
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
