"""Layout B, Cursor 0.4x: the root holds the bubbles themselves."""

from typing import Any

import msgspec

from bridge.cursor.decoding import ANYTHING, decode, record, records, string
from bridge.cursor.order import RAW_LIST_DECODER, BubbleOrder, OrderSlot

_TOOL_CAPABILITY = 15


class _InlineBubble(msgspec.Struct, rename="camel", gc=False):
    """Enough of a bubble to place it. The rest is decoded only if it is shown."""

    bubble_id: Any = None
    type: Any = None


_INLINE_BUBBLE_DECODER = msgspec.json.Decoder(_InlineBubble)


def read_inline_order(conversation: msgspec.Raw, capabilities: msgspec.Raw) -> BubbleOrder:
    """Read the order and the bubbles from a root's `conversation`, with the tool calls kept in `capabilities`."""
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
