"""Wires together all that faces Cursor: the reader, the poller, the routes and the inbox worker."""

import time

from bridge.daemon.mirroring import Mirroring
from bridge.daemon.poller import Poller
from bridge.daemon.reach import Reachability
from bridge.daemon.source import Source
from bridge.daemon.tracker import Tracker
from bridge.delivery.route import Route
from bridge.delivery.worker import Delivery
from bridge.desk.awake import KeepAwake
from bridge.editor.windows import Companion
from bridge.model import HookEvent, RouteName
from bridge.routes.desktop import DesktopRoute
from bridge.routes.hook import HookRoute
from bridge.routes.paste.route import PasteRoute
from bridge.settings import Settings
from bridge.store.store import Store
from bridge.sync.timings import Timings
from bridge.workers import Workers

TIDY_SECONDS = 60
PRUNE_SECONDS = 24 * 3600


class CursorSide:
    def __init__(self, settings: Settings, store: Store, source: Source, timings: Timings) -> None:
        self._settings, self._store = settings, store
        self.source = source
        self.companion = Companion()
        self._awake = KeepAwake()
        uses_hook = "hook" in settings.delivery.routes
        self.hook = HookRoute(
            settings.delivery.hook_wait_minutes,
            self._hear,
            has_queued=lambda chat_id: bool(store.inbox.open(chat_id)),
            is_mirrored=lambda chat_id: uses_hook and self._could_get_a_reply(chat_id),
            on_reattach=self._wake_deliveries,
        )
        self._paste = PasteRoute(source, self.companion, settings.delivery.submit_key, timings.paste_idle)
        routes: dict[RouteName, Route] = {"desktop": DesktopRoute(), "hook": self.hook, "paste": self._paste}

        mirroring = Mirroring(
            settings,
            store,
            source,
            lambda *ask: self.reach.situation(*ask),
            lambda view: self.reach.was_launched(view),
            timings,
        )
        self.tracker = Tracker(settings, store, source, mirroring, timings)
        self.delivery = Delivery(settings, store, self.tracker, [routes[n] for n in settings.delivery.routes], timings)
        self.reach: Reachability = Reachability(settings, store, self.delivery, self.hook, self.companion, timings)
        self.poller = Poller(self.tracker, settings.sync.poll_interval)
        # Apart from the poll, so that a window or a program that hangs holds up no chat.
        self._jobs = {"open tabs": self._note_open_tabs, "staying awake": self._keep_awake, "tidying": self._tidy}
        self._tidied_at = self._pruned_at = 0.0
        self._asides = Workers("A look", lambda name: self._jobs[name](), timings.retry_first, timings.retry_most)
        self.poller.on_timed_poll.append(self._look_around)
        self.tracker.on_turn.append(self.delivery.wake)
        self.tracker.on_prompt.append(self.hook.release)

    async def close(self) -> None:
        for part in (self._asides, self.delivery.workers, self.hook, self._paste, self._awake):
            await part.close()

    def _could_get_a_reply(self, chat_id: str) -> bool:
        head = self.tracker.heads.get(chat_id)
        if head is None:
            return self._store.bindings.get(chat_id) is not None or self.poller.last is None
        return not head.is_subagent and self._settings.mirrors(head.workspace)

    def _hear(self, event: HookEvent) -> None:
        self.tracker.hear(event)
        self.poller.wake()

    def _wake_deliveries(self) -> None:
        for reply in self._store.inbox.open():
            self.delivery.wake(reply.chat_id)

    async def _look_around(self, _: int) -> None:
        for name in self._jobs:
            self._asides.wake(name)

    async def _note_open_tabs(self) -> None:
        selected = await self.companion.selected_chats()
        # A chat that leaves this list has only lost its tab.
        for chat_id in selected.keys() - self.tracker.selected.keys():
            self.tracker.hint(chat_id)
        self.tracker.selected = selected

    async def _tidy(self) -> None:
        now = time.time()
        if now - self._tidied_at > TIDY_SECONDS:
            self._tidied_at = now
            self.tracker.forget_old_hook_news()
        if now - self._pruned_at > PRUNE_SECONDS:
            self._pruned_at = now
            await self.tracker.prune_store()

    async def _keep_awake(self) -> None:
        await self._awake.set(self.tracker.has_live_turn() or bool(self.hook.waiting_chats()))
