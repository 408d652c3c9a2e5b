"""The list that alone gives a chat's bubbles their order."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from bridge.cursor.decoding import decode
from bridge.model import Role


class Slot(msgspec.Struct, gc=False):
    id: str = msgspec.field(name="bubbleId")
    type: Any = None

    @property
    def role(self) -> Role:
        return "user" if self.type in (1, "user") else "assistant"


@dataclass(slots=True)
class Order:
    slots: list[Slot] = field(default_factory=list)
    is_partial: bool = False
    is_foreign: bool = False  # there is a list, in a shape that we do not know
    chunks: list[tuple[int, list[Slot]]] = field(default_factory=list)  # checksum and content, to reuse
    inline: dict[str, bytes] = field(default_factory=dict)  # layout B's bubbles


_SLOT = msgspec.json.Decoder(Slot)
_SLOTS = msgspec.json.Decoder(list[Slot])
MEMBERS = msgspec.json.Decoder(list[msgspec.Raw])


def parse(raw: bytes | msgspec.Raw) -> Order:
    if (slots := decode(raw, _SLOTS)) is not None:
        return Order(slots)
    slots = [slot for member in decode(raw, MEMBERS) or () if (slot := decode(member, _SLOT))]
    return Order(slots, is_partial=True, is_foreign=not slots)
