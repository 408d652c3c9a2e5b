"""A chat's own record, `composerData:<id>`."""

import logging
from collections.abc import Sequence
from functools import cache
from typing import Any, Literal

import msgspec

from bridge.cursor import order as orders
from bridge.cursor.database import Database
from bridge.cursor.decoding import array, record, records, rich_text, seconds, string
from bridge.cursor.heads import HeadFields
from bridge.cursor.layouts import chunked_order, inline_conversation
from bridge.cursor.order import Order
from bridge.model import Todo

log = logging.getLogger(__name__)

PREFIX = "composerData:"
BUBBLE_PREFIX = "bubbleId:"
NEWEST_VERSION = 18

_TODO_STATES: dict[str, Literal["pending", "in_progress", "completed", "cancelled"]] = {
    "in_progress": "in_progress",
    "completed": "completed",
    "cancelled": "cancelled",
}


class Root(HeadFields, rename="camel", gc=False):
    """Its `Raw` fields keep the whole row alive, so a root is not for keeping."""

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


ROOT = msgspec.json.Decoder(Root)


def warn_if_newer(root: Root) -> None:
    if isinstance(root.version, int) and root.version > NEWEST_VERSION:
        _warn_once(root.version)


@cache
def _warn_once(version: int) -> None:
    log.warning("Cursor has saved chats in a newer format (version %d), so parts of them may be missing.", version)


def status(root: Root) -> Literal["none", "running", "completed", "aborted"]:
    # A running chat is saved as "aborted", which is what it will be if Cursor dies.
    if root.status == "generating" or (root.status == "aborted" and seconds(root.unfinished_run_at)):
        return "running"
    if root.status == "aborted":
        return "aborted"
    return "completed" if root.status == "completed" else "none"


def todos(root: Root) -> tuple[Todo, ...]:
    return tuple(
        Todo(text, _TODO_STATES.get(string(todo.get("status")).lower().removeprefix("todo_status_"), "pending"))
        for todo in records(root.todos)
        if (text := string(todo.get("content")))
    )


def draft(root: Root) -> str:
    return string(root.text) or rich_text(root.rich_text)


def queued_prompts(root: Root) -> int:
    return len(array(root.queue_items))


def has_bubbles(root: Root) -> bool:
    log = record(root.header_log)
    return bool(log.get("count") or log.get("chunkCount")) or any(
        map(_is_filled, (root.full_conversation_headers_only, root.conversation))
    )


def read_order(database: Database, chat_id: str, root: Root, previous: Order | None = None) -> Order:
    """Call it in the snapshot in which `root` was read."""
    order = Order()
    if root.header_log:
        order = chunked_order.read(database, chat_id, record(root.header_log), previous)
    if not order.slots and _is_filled(root.full_conversation_headers_only):
        order = orders.parse(root.full_conversation_headers_only)
        if _is_filled(root.conversation_map):
            inline_conversation.add_map(order, root.conversation_map)
    elif not order.slots and _is_filled(root.conversation):
        order = inline_conversation.read(root.conversation, root.capabilities)
    return order


def read_bubbles(database: Database, chat_id: str, order: Order, ids: Sequence[str]) -> dict[str, bytes]:
    """The undecoded rows of those that are written."""
    found = database.values(f"{BUBBLE_PREFIX}{chat_id}:", ids)
    if order.inline:
        return {bubble_id: order.inline[bubble_id] for bubble_id in ids if bubble_id in order.inline} | found
    return found


def _is_filled(raw: msgspec.Raw) -> bool:
    return len(raw) > 16 or b"".join(bytes(raw).split()) not in (b"", b"[]", b"{}", b"null")
