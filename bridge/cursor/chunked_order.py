"""Layout F, from Cursor 3.26: the order list is split over rows of its own."""

from typing import Any
from zlib import crc32

from bridge.cursor.database import CursorDatabase
from bridge.cursor.order import BubbleOrder, OrderSlot, parse_order

CHUNK_PREFIX = "composerConvHeaders:"
_MAX_CHUNKS = 100_000


def read_chunked_order(
    database: CursorDatabase, chat_id: str, log: dict[str, Any], previous: BubbleOrder | None = None
) -> BubbleOrder:
    """Read a chat's order from its chunks, last first, stopping at the first that `previous` already has."""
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
