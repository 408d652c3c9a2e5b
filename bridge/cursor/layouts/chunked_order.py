"""Layout F, from Cursor 3.26: the order list is split over rows of its own."""

from typing import Any
from zlib import crc32

from bridge.cursor.database import Database
from bridge.cursor.order import Order, Slot, parse

PREFIX = "composerConvHeaders:"
_MOST_CHUNKS = 100_000


def read(database: Database, chat_id: str, log: dict[str, Any], previous: Order | None = None) -> Order:
    """Reads from the end, and stops at the first chunk that `previous` already has."""
    chunk_count, count = log.get("chunkCount"), log.get("count")
    if not isinstance(chunk_count, int) or not 0 <= chunk_count <= _MOST_CHUNKS:
        return Order(is_partial=True, is_foreign=True)
    known = previous.chunks if previous and not previous.is_partial else []
    order = Order()
    for index in reversed(range(chunk_count)):
        raw = database.value(f"{PREFIX}{chat_id}:{index:06}") or b""
        checksum = crc32(raw)
        if index < len(known) and known[index][0] == checksum:
            order.chunks += reversed(known[: index + 1])
            break
        chunk = parse(raw)
        order.is_partial |= chunk.is_partial
        order.is_foreign |= chunk.is_foreign and bool(raw)
        order.chunks.append((checksum, chunk.slots))
    order.chunks.reverse()
    slots: list[Slot] = []
    for _, part in order.chunks:
        slots += part
    order.is_partial |= isinstance(count, int) and count != len(slots)
    order.is_foreign &= not slots
    order.slots = slots
    return order
