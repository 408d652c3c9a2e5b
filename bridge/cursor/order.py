"""The list that alone gives a chat's bubbles their order."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from bridge.base.model import Role
from bridge.cursor.decoding import decode


class OrderSlot(msgspec.Struct, gc=False):
    """One bubble's entry in the order list."""

    id: str = msgspec.field(name="bubbleId")
    type: Any = None

    @property
    def role(self) -> Role:
        """Who wrote the bubble, according to the list."""
        return "user" if self.type in (1, "user") else "assistant"


@dataclass(slots=True)
class BubbleOrder:
    """A chat's order list, and how much of it could be read."""

    slots: list[OrderSlot] = field(default_factory=list)
    is_partial: bool = False
    has_unknown_shape: bool = False  # there is a list, in a shape that we do not know
    chunks: list[tuple[int, list[OrderSlot]]] = field(default_factory=list)  # checksum and content, to reuse
    inline: dict[str, bytes] = field(default_factory=dict)  # layout B's bubbles


_SLOT = msgspec.json.Decoder(OrderSlot)
_SLOTS = msgspec.json.Decoder(list[OrderSlot])
RAW_LIST_DECODER = msgspec.json.Decoder(list[msgspec.Raw])


def parse_order(raw: bytes | msgspec.Raw) -> BubbleOrder:
    """Decode an order list. Entries that cannot be read are skipped, and make it partial."""
    if (slots := decode(raw, _SLOTS)) is not None:
        return BubbleOrder(slots)
    slots = [slot for member in decode(raw, RAW_LIST_DECODER) or () if (slot := decode(member, _SLOT))]
    return BubbleOrder(slots, is_partial=True, has_unknown_shape=not slots)
