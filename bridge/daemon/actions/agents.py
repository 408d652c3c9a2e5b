"""What Discord's commands and buttons can do on the Cursor side."""

from msgspec.structs import replace

from bridge.cursor.heads import last_active
from bridge.daemon.actions.new import NewChats
from bridge.daemon.actions.turns import Turns
from bridge.daemon.cursor_side import CursorSide
from bridge.discord.history.runner import History
from bridge.model import ChatHead
from bridge.settings import Settings
from bridge.status.health import Health
from bridge.status.phone import status_text
from bridge.store.facts import AWAY, PASTE_PAUSED
from bridge.store.store import Store
from bridge.sync.binding import Binding
from bridge.sync.timings import Timings


class Actions:
    def __init__(self, settings: Settings, store: Store, cursor: CursorSide, health: Health, timings: Timings) -> None:
        self._settings, self._store, self._cursor, self._health = settings, store, cursor, health
        self.turns = Turns(settings, store, cursor, timings)
        self.new_chats = NewChats(settings, cursor, timings)
        self.history = History(settings)

    def chats(self) -> list[ChatHead]:
        heads = [head for head in self._cursor.tracker.heads.values() if not (head.is_draft or head.is_subagent)]
        used = [head for head in heads if head.name or head.updated_at or self._store.bindings.get(head.id)]
        included = set(filter(self._settings.mirrors, {head.workspace for head in used}))
        return sorted((head for head in used if head.workspace in included), key=last_active, reverse=True)

    async def open(self, chat_id: str) -> None:
        await self._cursor.tracker.open(chat_id)

    async def out_of_reach(self) -> list[Binding]:
        return await self._cursor.reach.out_of_reach()

    async def status_text(self) -> str:
        tracker, mirrors = self._cursor.tracker, self._settings.mirrors
        report = replace(
            await self._health.report(),
            chats=len(self.chats()),
            threads=sum(bool(b.thread_id) and mirrors(b.workspace) for b in self._store.bindings.all()),
            pending_chats=sum(new in tracker.heads or mirrors(tracker.selected[new]) for new in tracker.pending()),
        )
        return status_text(report, await self.out_of_reach(), bool(self._store.facts.get(AWAY)))

    async def resume_paste(self) -> bool:
        was_paused = bool(self._store.facts.get(PASTE_PAUSED))
        await self._store.facts.set(PASTE_PAUSED, "")
        return was_paused
