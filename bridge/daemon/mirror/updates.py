"""One update of one chat: its admission, receipts, posts, name and archive flag, in that order."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from bridge.daemon.context import CoreContext
from bridge.daemon.mirror.admission import Admission, ReadChat
from bridge.daemon.mirror.binding import Binding
from bridge.daemon.mirror.mirroring import Mirroring
from bridge.daemon.mirror.planner import window_start
from bridge.daemon.mirror.posts import note
from bridge.daemon.mirror.rewinds import is_older_copy
from bridge.daemon.mirror.subagents import Subagents
from bridge.daemon.protocols import Snapshot
from bridge.daemon.replies.questions import add_asking
from bridge.daemon.replies.receipts import record_receipts, report_stray_paste
from bridge.daemon.turn import Turn

DELETED = "🗑️ This chat was deleted in Cursor."


@dataclass(frozen=True, slots=True)
class PendingUpdate:
    """A change to a chat that its thread does not yet show in full. With no snapshot, only its head has changed."""

    source_name: str
    snapshot: Snapshot | None = None
    is_trusted: bool = True
    is_deleted: bool = False

    def after(self, earlier: "PendingUpdate | None") -> "PendingUpdate":
        """Merge this with an earlier pending update. If that was untrusted, so is the result."""
        if earlier is None or self.is_deleted:
            return self
        snapshot = self.snapshot or earlier.snapshot
        return replace(self, snapshot=snapshot, is_trusted=self.is_trusted and earlier.is_trusted)


class Updates:
    """Writes a chat's changes to the store, and remembers each chat's turn as of its last update."""

    def __init__(self, context: CoreContext, admission: Admission, mirroring: Mirroring, read: ReadChat) -> None:
        self._context, self._store = context, context.store
        self._admission, self._mirroring, self._read = admission, mirroring, read
        self._subagents = Subagents(context)
        self.turns: dict[str, Turn] = {}
        self.on_turn: list[Callable[[str], None]] = []

    async def apply(self, chat_id: str, pending: PendingUpdate) -> bool:
        """Apply a pending update.

        Return whether all is done, so that nothing more can happen until the chat changes.
        """
        if pending.is_deleted:
            await self._end_thread(chat_id)
            return True
        is_done, is_trusted = True, pending.is_trusted
        if snapshot := pending.snapshot:
            binding = self._store.bindings.get_bound(chat_id)
            if binding and is_older_copy(snapshot.view, binding.mirror):  # swapped while we were not running
                is_trusted = False
            turn = add_asking(snapshot.view, snapshot.turn, snapshot.closing_words)
            is_done = await self._apply_snapshot(replace(snapshot, turn=turn, is_trusted=is_trusted))
        directory = self._context.directory
        binding, head = self._store.bindings.get_bound(chat_id), directory.heads.get(chat_id)
        if binding and head and directory.includes(chat_id) and (is_done or not self._awaits_gap(binding)):
            await self._store.follow(head, is_trusted)
        return is_done

    async def _end_thread(self, chat_id: str) -> None:
        self.turns.pop(chat_id, None)
        self._admission.pending_since.pop(chat_id, None)
        if (binding := self._store.bindings.get_bound(chat_id)) and not binding.is_chat_deleted:
            await self._store.end(chat_id, note("deleted", DELETED))

    async def _apply_snapshot(self, snapshot: Snapshot) -> bool:
        view, turn, chat_id = snapshot.view, snapshot.turn, snapshot.view.head.id
        binding, receipts = None, set[str]()
        if self._context.directory.includes(chat_id):
            binding = self._store.bindings.get_bound(chat_id) or await self._admission.consider(snapshot)
        if binding:
            if (start := window_start(view, binding.mirror)) < view.start:
                wider = await self._read(chat_id, start)
                if wider is None or wider.view.fingerprint != view.fingerprint:
                    return False  # if it has changed again, the next update has it
                view = wider.view
            receipts = await record_receipts(self._context, view)
            is_done = await self._mirroring.update(binding, view, turn, receipts, snapshot.is_trusted)
        elif view.head.is_subagent:
            is_done = await self._subagents.update(snapshot)
        else:
            is_done = chat_id not in self._admission.pending_since
        await report_stray_paste(self._context, view, turn, receipts)
        if turn != self.turns.get(chat_id):
            self.turns[chat_id] = turn
            for listener in self.on_turn:
                listener(chat_id)
        return is_done

    def _awaits_gap(self, binding: Binding) -> bool:
        """Return whether prose may be waiting behind a missing bubble. It must go out before an archive."""
        now, timeout = self._context.clock.now(), self._context.timings.gap_wait
        return any(now - since < timeout for since in binding.mirror.position.gaps.values())
