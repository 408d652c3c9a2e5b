"""A subagent has no thread, so its call that waits for approval is told in the thread of the chat that began it."""

from bridge.core.context import CoreContext
from bridge.model import ChatHead
from bridge.ports import Snapshot
from bridge.sync import notices
from bridge.sync.binding import Binding
from bridge.sync.posts import Item

MOST_NESTED = 5


class Subagents:
    def __init__(self, context: CoreContext) -> None:
        self._context, self._store = context, context.store
        self._told: dict[str, str] = {}  # the key of each subagent's standing notice

    async def update(self, snapshot: Snapshot) -> bool:
        """Post or take back a subagent's notice. Returns whether the snapshot can be dropped."""
        context, head, turn = self._context, snapshot.view.head, snapshot.turn
        binding = self._binding_above(head)
        if binding is None or binding.is_chat_deleted or not context.directory.includes(binding.chat_id):
            return True
        if head.workspace and not context.directory.includes(head.id):
            return True
        notice = notices.subagent_notice(binding, head, turn, bool(snapshot.grew_at), context.settings.owner_id)
        if (told := self._told.get(head.id)) and (notice is None or notice.key != told):
            await self._store.outbox.add(binding.chat_id, Item(told, ()))
            del self._told[head.id]
        if notice is None or head.id in self._told:
            return turn.is_settled and head.id not in self._told  # a restart of Cursor ends a wait, and writes no row
        # Someone at the desk answers sooner, and Cursor takes about this long to save that they have.
        if context.clock.now() - snapshot.changed_at >= context.timings.desk_wait:
            await self._store.outbox.add(binding.chat_id, notice)
            self._told[head.id] = notice.key
        return False

    def _binding_above(self, head: ChatHead | None) -> Binding | None:
        for _ in range(MOST_NESTED):
            if head is None or head.parent_id is None:
                break
            if binding := self._store.bindings.get_bound(head.parent_id):
                return binding
            head = self._context.directory.heads.get(head.parent_id)
        return None
