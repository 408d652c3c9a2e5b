"""The edits that a chat made to files, with where Cursor keeps each file's whole text before and after."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec

from bridge.base.model import Bubble
from bridge.cursor.context.changes import LARGEST_FILE, WRITTEN_WHOLE, code_changes, stored_content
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
    may_overwrite: bool  # nothing says whether there was a file before, so those lines need not be new


def list_edits(bubble: Bubble, stored: dict[str, Any]) -> Iterator[StoredEdit]:
    """Yield a bubble's edits, less those that failed or were rejected. `stored` is its `toolFormerData`."""
    result = record(stored.get("result"))
    for tool in bubble.tools:
        changes = code_changes(tool, stored, lambda key: None, None)
        keys = result if len(changes) == 1 else {}
        before_key, after_key = string(keys.get("beforeContentId")), string(keys.get("afterContentId"))
        for change in changes:
            if change.accepted is not False and change.type != "delete":
                is_whole, may_overwrite = change.type == "create", change.note == WRITTEN_WHOLE
                yield StoredEdit(change.file, tool.call_id, before_key, after_key, change.diff, is_whole, may_overwrite)


def read_file_text(reader: Reader, chat: StoredChat, key: str) -> bytes | None:
    """Return the whole text that one of a chat's edits names, or None if it is gone or too large to compare."""
    text = stored_content(key, partial(reader.read_row, chat))
    return text if text is None or len(text) <= LARGEST_FILE else None
