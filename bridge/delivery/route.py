"""What the inbox worker asks of a route, and what a route may ask about Cursor."""

from typing import Protocol

from bridge.model import ChatHead, ChatView, Outcome, RouteName


class Route(Protocol):
    @property
    def name(self) -> RouteName: ...

    async def obstacle(self, chat: ChatHead | None) -> str | None:
        """Why this route cannot reach `chat` now (with None: any chat), and the fix. Cheap, and changes nothing."""

    async def send(self, chat: ChatHead, text: str, interrupt: bool = False) -> Outcome:
        """Hand `text` over, at most once; with `interrupt`, ahead of a running turn. Exceptions are for bugs."""

    async def settle(self, chat_id: str) -> None:
        """The receipt for the last send to this chat has come, or has timed out."""


class Chats(Protocol):
    """Fresh reads of Cursor's disk. None means that we cannot tell."""

    async def view(self, chat_id: str) -> ChatView | None: ...

    async def focused_chat(self, workspace: str) -> str | None: ...
