"""What a search by words hands to `/search`. The history process imports this too, so it loads no discord.py."""

from dataclasses import dataclass
from typing import Protocol

from bridge.model import ChatHead


@dataclass(frozen=True, slots=True)
class Found:
    chat: ChatHead
    excerpt: str  # redacted, and empty when only the title matches
    highlights: tuple[tuple[int, int], ...]
    missing: tuple[str, ...]  # of the query's words
    is_nearest: bool  # no chat has them all


class Finder(Protocol):
    async def find(self, query: str, workspace: str | None, most_chats: int) -> list[Found]: ...
