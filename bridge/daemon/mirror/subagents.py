"""A subagent has no thread, so its wait for approval is announced in the thread of the chat that began it."""

from bridge.base.model import ChatHead
from bridge.daemon.context import CoreContext
from bridge.daemon.mirror import notices
from bridge.daemon.mirror.binding import Binding
from bridge.daemon.mirror.posts import Item
from bridge.daemon.protocols import Snapshot

MAX_SUBAGENT_DEPTH = 5


class Subagents:
    """Keeps the notice of each subagent that waits for approval in its parent's thread."""

    def __init__(self, context: CoreContext) -> None:
        self._context, self._store = context, context.store
        self._notice_keys: dict[str, str] = {}  # the key of each subagent's standing notice

    async def update(self, snapshot: Snapshot) -> bool:
        """Post or take back a subagent's notice. Returns whether the snapshot can be dropped."""
        context, head, turn = self._context, snapshot.view.head, snapshot.turn
        binding = self._binding_above(head)
        if binding is None or binding.is_chat_deleted or not context.directory.includes(binding.chat_id):
            return True
        if head.workspace and not context.directory.includes(head.id):
            return True
        notice = notices.subagent_notice(binding, head, turn, bool(snapshot.grew_at), context.settings.owner_id)
        if (posted_key := self._notice_keys.get(head.id)) and (notice is None or notice.key != posted_key):
            await self._store.outbox.add(binding.chat_id, Item(posted_key, ()))
            del self._notice_keys[head.id]
        if notice is None or head.id in self._notice_keys:
            return (
                turn.is_settled and head.id not in self._notice_keys
            )  # a restart of Cursor ends a wait, and writes no row
        # Someone at the desk answers sooner, and Cursor takes about this long to save that they have.
        if context.clock.now() - snapshot.changed_at >= context.timings.desk_wait:
            await self._store.outbox.add(binding.chat_id, notice)
            self._notice_keys[head.id] = notice.key
        return False

    def _binding_above(self, head: ChatHead | None) -> Binding | None:
        for _ in range(MAX_SUBAGENT_DEPTH):
            if head is None or head.parent_id is None:
                break
            if binding := self._store.bindings.get_bound(head.parent_id):
                return binding
            head = self._context.directory.heads.get(head.parent_id)
        return None
