"""Joins Discord's commands and buttons to the core."""

from msgspec.structs import replace

from bridge.base.model import ChatHead
from bridge.cursor.heads import last_active
from bridge.daemon.assembly import Core
from bridge.daemon.context import CoreContext
from bridge.daemon.discord.history.runner import HistoryRunner
from bridge.daemon.mirror.binding import Binding
from bridge.daemon.status.health import Health
from bridge.daemon.status.report import status_text
from bridge.daemon.store.database import AWAY, PASTE_PAUSED


class CoreAgents:
    """The `Agents` that the Discord side asks for."""

    def __init__(self, context: CoreContext, core: Core, health: Health, history: HistoryRunner) -> None:
        self._store, self._directory, self._health = context.store, context.directory, health
        self._chats, self._dispatch = core.chats, core.dispatch
        self.turns, self.new_chats, self.continuations = core.presses, core.new_chats, core.continuations
        self.history = history

    def chats(self) -> list[ChatHead]:
        heads = [head for head in self._directory.list_heads() if not (head.is_draft or head.is_subagent)]
        used = [head for head in heads if head.name or head.updated_at or self._store.bindings.get(head.id)]
        return sorted(used, key=last_active, reverse=True)

    def bindings(self) -> list[Binding]:
        return self._directory.list_bindings()

    def includes(self, chat_id: str) -> bool:
        return self._directory.includes(chat_id)

    def configured_projects(self) -> list[str]:
        return self._directory.list_configured_projects()

    async def open(self, chat_id: str) -> None:
        await self._chats.open(chat_id)

    async def out_of_reach(self) -> list[Binding]:
        return await self._dispatch.list_out_of_reach()

    async def status_text(self) -> str:
        report = replace(
            await self._health.report(),
            chats=len(self.chats()),
            threads=sum(bool(binding.thread_id) for binding in self.bindings()),
            pending_chats=sum([await self._directory.allows(each) for each in self._chats.list_pending().values()]),
        )
        stuck = (
            each for each in self._store.inbox.open() if each.hold.kind == "unreachable" and self.includes(each.chat_id)
        )
        obstacles = {self._store.bindings[each.chat_id].thread_id or 0: each.note.details for each in stuck}
        return status_text(report, await self.out_of_reach(), bool(self._store.facts.get(AWAY)), obstacles)

    async def resume_paste(self) -> bool:
        was_paused = bool(self._store.facts.get(PASTE_PAUSED))
        await self._store.facts.set(PASTE_PAUSED, "")
        return was_paused
