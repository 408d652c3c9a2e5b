"""What Discord's commands and buttons can do on the Cursor side."""

from bridge.daemon.cursor_side import CursorSide
from bridge.daemon.health import Health
from bridge.daemon.report import describe
from bridge.store.facts import PASTE_PAUSED
from bridge.store.store import Store


class Actions:
    def __init__(self, store: Store, cursor: CursorSide, health: Health) -> None:
        self._store, self._cursor, self._health = store, cursor, health

    async def status_lines(self) -> list[str]:
        return describe(await self._health.report())

    async def resume_paste(self) -> bool:
        was_paused = bool(self._store.facts.get(PASTE_PAUSED))
        await self._store.facts.set(PASTE_PAUSED, "")
        return was_paused
