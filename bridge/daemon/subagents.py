"""A subagent has no thread, so its call that waits for approval is told in the thread of the chat that began it."""

import time
from collections.abc import Mapping

from bridge.model import ChatHead
from bridge.settings import Settings
from bridge.store.store import Store
from bridge.sync import notices
from bridge.sync.binding import Binding
from bridge.sync.posts import Item
from bridge.sync.timings import Timings
from bridge.sync.turn import Pulse, Turn

MOST_NESTED = 5


class Subagents:
    def __init__(self, settings: Settings, store: Store, heads: Mapping[str, ChatHead], timings: Timings) -> None:
        self._settings, self._store, self._heads, self._timings = settings, store, heads, timings
        self._told: dict[str, str] = {}  # the key of each subagent's standing notice

    async def update(self, head: ChatHead, turn: Turn, pulse: Pulse) -> bool:
        """True when nothing more will happen until the subagent changes."""
        binding = self._binding_above(head)
        if binding is None or binding.is_chat_deleted or not self._settings.mirrors(binding.workspace):
            return True
        notice = notices.subagent_notice(binding, head, turn, pulse, self._settings.owner_id)
        if (told := self._told.get(head.id)) and (notice is None or notice.key != told):
            await self._store.outbox.add(binding.chat_id, Item(told, ()))
            del self._told[head.id]
        if notice is None or head.id in self._told:
            return turn.is_settled and head.id not in self._told  # a restart of Cursor ends a wait, and writes no row
        # Someone at the desk answers sooner, and Cursor takes about this long to save that they have.
        if time.time() - max(pulse.grew_at, pulse.status_at) >= self._timings.desk_wait:
            await self._store.outbox.add(binding.chat_id, notice)
            self._told[head.id] = notice.key
        return False

    def _binding_above(self, head: ChatHead | None) -> Binding | None:
        for _ in range(MOST_NESTED):
            if head is None or head.parent_id is None:
                break
            if (binding := self._store.bindings.get(head.parent_id)) and not binding.is_unbound:
                return binding
            head = self._heads.get(head.parent_id)
        return None
