"""A chat's own record, `composerData:<id>`, and the list that orders its bubbles, in each layout."""

import logging
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Literal
from zlib import crc32

import msgspec

from bridge.cursor.database import CursorDatabase
from bridge.cursor.decoding import ANYTHING, array, decode, record, records, rich_text, string, to_epoch_seconds
from bridge.cursor.heads import HeadFields

if TYPE_CHECKING:  # `list` starts sooner without it
    from bridge.base.model import Role, Todo

log = logging.getLogger(__name__)


class OrderSlot(msgspec.Struct, gc=False):
    """One bubble's entry in the order list."""

    id: str = msgspec.field(name="bubbleId")
    type: Any = None

    @property
    def role(self) -> "Role":
        """Who wrote the bubble, according to the list."""
        return "user" if self.type in (1, "user") else "assistant"


class BubbleOrder(msgspec.Struct):
    """A chat's order list, and how much of it could be read."""

    slots: list[OrderSlot] = []
    is_partial: bool = False
    has_unknown_shape: bool = False  # there is a list, in a shape that we do not know
    chunks: list[tuple[int, list[OrderSlot]]] = []  # checksum and content, to reuse
    inline: dict[str, bytes] = {}  # layout B's bubbles


_SLOT = msgspec.json.Decoder(OrderSlot)
_SLOTS = msgspec.json.Decoder(list[OrderSlot])
RAW_LIST_DECODER = msgspec.json.Decoder(list[msgspec.Raw])


def parse_order(raw: bytes | msgspec.Raw) -> BubbleOrder:
    """Decode an order list. Entries that cannot be read are skipped, and make it partial."""
    if (slots := decode(raw, _SLOTS)) is not None:
        return BubbleOrder(slots)
    slots = [slot for member in decode(raw, RAW_LIST_DECODER) or () if (slot := decode(member, _SLOT))]
    return BubbleOrder(slots, is_partial=True, has_unknown_shape=not slots)


CHUNK_PREFIX = "composerConvHeaders:"
_MAX_CHUNKS = 100_000


def read_chunked_order(
    database: CursorDatabase, chat_id: str, log: dict[str, Any], previous: BubbleOrder | None = None
) -> BubbleOrder:
    """Read a chat's order from its chunks (Cursor 3.26 on), last first, until one that `previous` already has."""
    chunk_count, count = log.get("chunkCount"), log.get("count")
    if not isinstance(chunk_count, int) or not 0 <= chunk_count <= _MAX_CHUNKS:
        return BubbleOrder(is_partial=True, has_unknown_shape=True)
    known = previous.chunks if previous and not previous.is_partial else []
    order = BubbleOrder()
    for index in reversed(range(chunk_count)):
        raw = database.value(f"{CHUNK_PREFIX}{chat_id}:{index:06}") or b""
        checksum = crc32(raw)
        if index < len(known) and known[index][0] == checksum:
            order.chunks += reversed(known[: index + 1])
            break
        chunk = parse_order(raw)
        order.is_partial |= chunk.is_partial
        order.has_unknown_shape |= chunk.has_unknown_shape and bool(raw)
        order.chunks.append((checksum, chunk.slots))
    order.chunks.reverse()
    slots: list[OrderSlot] = []
    for _, part in order.chunks:
        slots += part
    order.is_partial |= isinstance(count, int) and count != len(slots)
    order.has_unknown_shape &= not slots
    order.slots = slots
    return order


_TOOL_CAPABILITY = 15


class _InlineBubble(msgspec.Struct, rename="camel", gc=False):
    """Enough of a bubble to place it. The rest is decoded only if it is shown."""

    bubble_id: Any = None
    type: Any = None


_INLINE_BUBBLE_DECODER = msgspec.json.Decoder(_InlineBubble)


def read_inline_order(conversation: msgspec.Raw, capabilities: msgspec.Raw) -> BubbleOrder:
    """Read the order and the bubbles from a root's `conversation` (Cursor 0.4x), and their calls in `capabilities`."""
    calls: dict[str, object] = {}
    for capability in records(decode(capabilities, ANYTHING)):
        if capability.get("type") == _TOOL_CAPABILITY:
            calls |= record(record(capability.get("data")).get("bubbleDataMap"))
    members = decode(conversation, RAW_LIST_DECODER)
    order = BubbleOrder(has_unknown_shape=members is None)
    for position, member in enumerate(members or ()):
        placed = decode(member, _INLINE_BUBBLE_DECODER) or _InlineBubble()
        bubble_id = string(placed.bubble_id)
        if not bubble_id or bubble_id in order.inline:
            bubble_id = str(position)
        bubble = record(decode(member, ANYTHING)) if bubble_id in calls else {}
        is_apart = bubble_id in calls and not bubble.get("toolFormerData")
        order.slots.append(OrderSlot(bubble_id, placed.type))
        order.inline[bubble_id] = (
            msgspec.json.encode(bubble | {"toolFormerData": calls[bubble_id]}) if is_apart else bytes(member)
        )
    return order


def add_mapped_bubbles(order: BubbleOrder, conversation_map: msgspec.Raw) -> None:
    """Add the bubbles of a root's `conversationMap` to the order. Some versions kept listed bubbles there, by id."""
    for bubble_id, bubble in record(decode(conversation_map, ANYTHING)).items():
        order.inline[bubble_id] = msgspec.json.encode(bubble)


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
    context_usage_percent: Any = None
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


def read_todos(root: ChatRoot) -> tuple["Todo", ...]:
    """Return the chat's to-do list."""
    from bridge.base.model import Todo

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
