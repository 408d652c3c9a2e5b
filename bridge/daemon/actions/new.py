"""Starts an agent through the companion, and finds its chat on disk."""

import asyncio
import time

from bridge.daemon.cursor_side import CursorSide
from bridge.daemon.reach import Launch
from bridge.errors import BridgeError
from bridge.model import Outcome
from bridge.settings import Settings
from bridge.sync.timings import Timings

LEFT_OUT = "That folder is open as part of a workspace that the config leaves out, so this needs the desk."
UNSEEN = (
    "❓ Cursor was asked to start the agent, but has not saved a chat with this prompt. "
    "If it did start, its thread will appear by itself: look at `/chats` before you try again."
)


class NewChats:
    def __init__(self, settings: Settings, cursor: CursorSide, timings: Timings) -> None:
        self._settings, self._cursor, self._timings = settings, cursor, timings
        self._lock = asyncio.Lock()  # the companion tells a new chat by the tab that appears

    async def open_projects(self) -> list[str]:
        places = (window.workspace for window in await self._cursor.companion.windows())
        return list(dict.fromkeys(place for place in places if place and self._settings.mirrors(place)))

    async def obstacle(self, workspace: str) -> str | None:
        window = await self._cursor.companion.window_for(workspace, "create")
        if isinstance(window, Outcome):
            return window.reason
        return None if self._settings.mirrors(window.workspace) else LEFT_OUT

    async def start(self, workspace: str, prompt: str) -> str:
        cursor = self._cursor
        async with self._lock:
            if obstacle := await self.obstacle(workspace):
                raise BridgeError(f"No agent was started. {obstacle}")
            known = {chat_id for chat_id, head in cursor.tracker.heads.items() if head.updated_at}
            launch = Launch.of(prompt, time.time())
            await cursor.reach.expect(launch)  # first, since a short turn can end before Cursor answers
            outcome, chat_id = await cursor.companion.create(workspace, prompt)
        if outcome.kind in ("unsent", "refused"):
            raise BridgeError(f"No agent was started. {outcome.reason}")
        chat_id = None if chat_id in known else chat_id  # an old chat, whose tab was opened at that moment
        deadline = time.monotonic() + self._timings.gap_wait
        while time.monotonic() < deadline:
            heads = cursor.tracker.heads
            arrivals = [new for new in heads.keys() - known if (heads[new].updated_at or 0) >= launch.at - 1]
            for candidate in [chat_id] if chat_id else arrivals:
                view = await cursor.tracker.refresh(candidate)
                if view and view.prompts and (chat_id or launch.began(view)):
                    return candidate
            await asyncio.sleep(min(self._settings.sync.poll_interval, 1))
        raise BridgeError(f"{UNSEEN} {outcome.reason}".strip())
