"""Reads a chat's root: its own record, `composerData:<id>`."""

import logging
from collections.abc import Sequence
from functools import cache
from typing import Any, Literal

import msgspec

from bridge.base.model import Todo
from bridge.cursor.chunked_order import read_chunked_order
from bridge.cursor.database import CursorDatabase
from bridge.cursor.decoding import array, record, records, rich_text, string, to_epoch_seconds
from bridge.cursor.heads import HeadFields
from bridge.cursor.inline_conversation import add_mapped_bubbles, read_inline_order
from bridge.cursor.order import BubbleOrder, parse_order

log = logging.getLogger(__name__)

ROOT_PREFIX = "composerData:"
BUBBLE_PREFIX = "bubbleId:"
NEWEST_VERSION = 18

_TODO_STATES: dict[str, Literal["pending", "in_progress", "completed", "cancelled"]] = {
    "in_progress": "in_progress",
    "completed": "completed",
    "cancelled": "cancelled",
}


class ChatRoot(HeadFields, rename="camel", gc=False):
    """A chat's decoded root. Its `Raw` fields keep the whole row alive, so do not keep it."""

    version: Any = msgspec.field(name="_v", default=None)
    status: Any = None
    unfinished_run_at: Any = None
    created_from_background_agent: Any = None
    text: Any = None
    rich_text: Any = None
    todos: Any = None
    queue_items: Any = None
    model_config: Any = None
    unified_mode: Any = None
    header_log: Any = None
    full_conversation_headers_only: msgspec.Raw = msgspec.Raw()
    conversation: msgspec.Raw = msgspec.Raw()
    conversation_map: msgspec.Raw = msgspec.Raw()
    capabilities: msgspec.Raw = msgspec.Raw()


ROOT_DECODER = msgspec.json.Decoder(ChatRoot)


@cache
def warn_of_newer_format(version: int) -> None:
    """Log, once for each version, that chats are in a newer format than we know."""
    log.warning("Cursor has saved chats in a newer format (version %d), so parts of them may be missing.", version)


def read_run_status(root: ChatRoot) -> Literal["none", "running", "completed", "aborted"]:
    """Return the state of the chat's latest run."""
    # A running chat is saved as "aborted", which is what it will be if Cursor dies.
    if root.status == "generating" or (root.status == "aborted" and to_epoch_seconds(root.unfinished_run_at)):
        return "running"
    if root.status == "aborted":
        return "aborted"
    return "completed" if root.status == "completed" else "none"


def read_todos(root: ChatRoot) -> tuple[Todo, ...]:
    """Return the chat's to-do list."""
    return tuple(
        Todo(text, _TODO_STATES.get(string(todo.get("status")).lower().removeprefix("todo_status_"), "pending"))
        for todo in records(root.todos)
        if (text := string(todo.get("content")))
    )


def read_draft(root: ChatRoot) -> str:
    """Return the unsent text in the chat's input box."""
    return string(root.text) or rich_text(root.rich_text)


def count_queued_prompts(root: ChatRoot) -> int:
    """Count the prompts that wait in the chat's queue."""
    return len(array(root.queue_items))


def has_bubbles(root: ChatRoot) -> bool:
    """Return whether the root lists any bubble, in any layout."""
    log = record(root.header_log)
    return bool(log.get("count") or log.get("chunkCount")) or any(
        map(_is_filled, (root.full_conversation_headers_only, root.conversation))
    )


def read_order(
    database: CursorDatabase, chat_id: str, root: ChatRoot, previous: BubbleOrder | None = None
) -> BubbleOrder:
    """Read the order of a chat's bubbles, in any layout. Call it in the snapshot in which `root` was read."""
    order = BubbleOrder()
    if root.header_log:
        order = read_chunked_order(database, chat_id, record(root.header_log), previous)
    if not order.slots and _is_filled(root.full_conversation_headers_only):
        order = parse_order(root.full_conversation_headers_only)
        if _is_filled(root.conversation_map):
            add_mapped_bubbles(order, root.conversation_map)
    elif not order.slots and _is_filled(root.conversation):
        order = read_inline_order(root.conversation, root.capabilities)
    return order


def read_bubble_rows(
    database: CursorDatabase, chat_id: str, order: BubbleOrder, ids: Sequence[str]
) -> dict[str, bytes]:
    """Return the undecoded rows of those bubbles that have been written, by id."""
    found = database.values(f"{BUBBLE_PREFIX}{chat_id}:", ids)
    if order.inline:
        return {bubble_id: order.inline[bubble_id] for bubble_id in ids if bubble_id in order.inline} | found
    return found


def _is_filled(raw: msgspec.Raw) -> bool:
    """Return whether undecoded JSON is neither missing, null nor empty."""
    return len(raw) > 16 or b"".join(bytes(raw).split()) not in (b"", b"[]", b"{}", b"null")
