"""The chats' side of the soak, once for each route that a reply can take."""

import asyncio
import random
from pathlib import Path
from typing import Any

from bridge.demo.cursor import DesktopBridge, Hooks, ScriptedChat

LOST_OUTPUT = 0.05  # the share of follow-ups that Cursor fails to read from their hook


class DesktopAgents:
    """Chats that the Desktop Bridge reaches, and that have no hooks."""

    def __init__(self, desktop: DesktopBridge) -> None:
        self._desktop = desktop

    async def prompt(self, chat: ScriptedChat, text: str) -> None:
        chat.prompt(text)

    def end_turn(self, chat: ScriptedChat) -> None:
        chat.finish()

    def is_reachable(self, chat: ScriptedChat) -> bool:
        return True

    def has_taken(self, text: str) -> bool:
        return any(text in sent.split("\n\n") for _, sent in self._desktop.sent)


class HookAgents(Hooks):
    """Chats that only their installed hooks reach."""

    def __init__(self, home: Path, chance: random.Random) -> None:
        super().__init__(home=home)
        self._chance = chance
        self._taken: set[str] = set()
        self._last_endings: dict[str, asyncio.Task[str | None]] = {}

    def end_turn(self, chat: ScriptedChat) -> None:
        self._last_endings[chat.id] = self.finish(chat)

    async def fire(self, event: str, payload: dict[str, Any]) -> dict[str, Any]:
        answer = await super().fire(event, payload)
        if followup := answer.get("followup_message"):
            if self._chance.random() < LOST_OUTPUT:
                return {}
            self._taken.update(followup.split("\n\n"))
        return answer

    def is_reachable(self, chat: ScriptedChat) -> bool:
        """A turn that ends while the daemon is down leaves no hook waiting."""
        return chat.id in self._last_endings and not self._last_endings[chat.id].done()

    def has_taken(self, text: str) -> bool:
        return text in self._taken
