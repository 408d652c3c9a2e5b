"""Follows the chats: takes each scan's news, and keeps a chat's view while time alone can change its thread."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from bridge.daemon.hook_news import HookNews
from bridge.daemon.mirroring import Mirroring
from bridge.daemon.receipts import catch_stray, take_receipts
from bridge.daemon.sleep import SleepWatch
from bridge.daemon.source import Source
from bridge.daemon.subagents import Subagents
from bridge.errors import BridgeError
from bridge.model import ChatHead, ChatView, HookEvent, Scan
from bridge.settings import Settings
from bridge.store.facts import FIRST_START, HAS_ADOPTED
from bridge.store.store import Store
from bridge.sync import binding as rules
from bridge.sync.binding import Binding, Mirror
from bridge.sync.inbox import Reply
from bridge.sync.mirror import has_gone_back, window_start
from bridge.sync.posts import note
from bridge.sync.questions import add_asking
from bridge.sync.timings import Timings
from bridge.sync.turn import Pulse, Turn, is_long_ended, observe, turn_of, written

log = logging.getLogger(__name__)

DELETED = "🗑️ This chat was deleted in Cursor."
WAIT_IS_LIVE = 3600  # so that a forgotten approval does not keep the machine awake for ever


@dataclass(slots=True)
class Chat:
    view: ChatView | None = None  # held only while there is something to do
    pulse: Pulse | None = None
    turn: Turn | None = None
    fingerprint: str = ""
    pending_since: float | None = None
    is_trusted: bool = True  # False from when the database is swapped until the chat has been read again


class Tracker:
    def __init__(
        self, settings: Settings, store: Store, source: Source, mirroring: Mirroring, timings: Timings
    ) -> None:
        self._settings, self._store, self._source = settings, store, source
        self._mirroring, self._timings = mirroring, timings
        self._first_start = float(store.facts.get(FIRST_START))
        self._lock = asyncio.Lock()  # views are applied in the order in which they were read
        self._chats: dict[str, Chat] = {}
        self._hook_news = HookNews()
        self._held: set[str] = set()
        self._hints: set[str] = set()
        self._changed_heads: set[str] = set()
        self._deleted: set[str] = set()
        self._has_scanned = False
        self.heads: dict[str, ChatHead] = {}
        self._subagents = Subagents(settings, store, self.heads, timings)
        self.selected: dict[str, str | None] = {}  # open in a Cursor window, with that window's workspace
        self.failures: dict[str, str] = {}
        self.on_turn: list[Callable[[str], None]] = []
        self.on_prompt: list[Callable[[str], None]] = []
        self.sleep = SleepWatch(settings.sync.poll_interval)
        self.sleep.on_waking.append(self._woke_from_sleep)
        store.listeners.append(self._hint_if_owed_a_thread)

    def latest(self, chat_id: str) -> tuple[ChatHead, Turn] | None:
        chat = self._chats.get(chat_id)
        return (self.heads[chat_id], chat.turn) if chat and chat.turn and chat_id in self.heads else None

    def pending(self) -> set[str]:
        """New chats that have no thread yet."""
        waiting = {chat_id for chat_id in self._held if self._chats[chat_id].pending_since}
        return waiting | (self.selected.keys() - self.heads.keys())

    def has_live_turn(self) -> bool:
        mirrors = (binding.mirror for binding in map(self._store.bindings.get, self._held) if binding)
        return any(
            mirror.phase == "running" or (mirror.phase == "waiting" and time.time() - mirror.notice_at < WAIT_IS_LIVE)
            for mirror in mirrors
        )

    def hint(self, chat_id: str) -> None:
        self._hints.add(chat_id)

    def hear(self, event: HookEvent) -> None:
        self._hook_news.hear(event)
        self.hint(event.chat_id)

    def find_hooks_verdict(self, reply: Reply) -> str | None:
        news = self._hook_news[reply.chat_id]
        if not (news.last and news.reports(reply)):
            return None
        return "answered" if news.has_worked else news.last.status

    def forget_old_hook_news(self) -> None:
        self._hook_news.forget_old(time.time())

    async def prune_store(self) -> None:
        await self._store.prune_replies()
        for binding in self._store.bindings.all():
            async with self._lock:
                await self._store.prune_posts(binding.chat_id)

    def _hint_if_owed_a_thread(self, chat_id: str) -> None:
        binding = self._store.bindings[chat_id]
        if binding.is_unbound and not binding.mirror.prompt_id:
            self.hint(chat_id)

    def _woke_from_sleep(self) -> None:
        """The agents slept too, and have not stalled."""
        for chat in self._chats.values():
            if chat.pulse and chat.turn and chat.turn.phase == "running":
                chat.pulse = replace(chat.pulse, woke_at=time.time())

    async def poll(self, is_timed: bool) -> Scan:
        """One pass. A timed one also looks at what is waiting only for time to go by."""
        async with self._lock:
            self.sleep.check()
            hints, self._hints = self._hints, set()
            scan = await self._source.scan(self._follow(), hints, is_timed)
            if scan.health != "ok":
                return scan
            self._take(scan)
            changed = [view.head.id for view in scan.views]
            await self._update([*changed, *self._held] if is_timed else changed)
            return scan

    async def refresh(self, chat_id: str) -> ChatView | None:
        self._source.make_way()  # a pass may hold the lock
        async with self._lock:
            self.sleep.check()
            if view := await self._source.view(chat_id):
                self._hold(view)
                await self._update([chat_id])
            return view

    async def open(self, chat_id: str) -> Binding:
        """Give any chat a thread, or reopen the one that it has."""
        async with self._lock:
            before = self._store.bindings.get(chat_id)
            if before and not before.is_unbound:
                return await self._store.bindings.change(chat_id, lambda latest: rules.told(latest, "user_opens"))
            view = await self._source.view(chat_id)
            if view is None or not view.prompts:
                raise BridgeError("That chat is empty, or is not one of the editor's, so it cannot have a thread.")
            self._hold(view)
            await self._bind(view, before, Mirror(floor=rules.backfill_start(view), is_old_news=True))
            await self._update([chat_id])
            return self._store.bindings[chat_id]

    def _follow(self) -> dict[str, str]:
        return {
            binding.chat_id: (chat.fingerprint if (chat := self._chats.get(binding.chat_id)) else "")
            or binding.mirror.fingerprint
            for binding in self._store.bindings.all()
            if not binding.is_chat_deleted
        }

    def _take(self, scan: Scan) -> None:
        """Only into memory, so that a store that cannot be written loses no news."""
        for head in scan.heads:
            self.heads[head.id] = head
            self._changed_heads.add(head.id)
            is_since = max(head.created_at or 0, head.updated_at or 0) >= self._first_start
            if not self._has_scanned and is_since and not self._store.bindings.get(head.id):
                self.hint(head.id)  # it may have begun while we were not running
        for view in scan.views:
            self._hold(view)
        if scan.was_replaced:
            for chat_id in {*self._changed_heads, *(view.head.id for view in scan.views)}:
                self._chats.setdefault(chat_id, Chat()).is_trusted = False
        for chat_id in scan.deleted:
            self.heads.pop(chat_id, None)
            self._chats.pop(chat_id, None)
            self._held.discard(chat_id)
        self._deleted |= scan.deleted
        self._has_scanned = True

    def _hold(self, view: ChatView) -> None:
        chat_id = view.head.id
        if view.head.workspace is None and (workspace := self.selected.get(chat_id)):
            view = replace(view, head=replace(view.head, workspace=workspace))
        chat = self._chats.setdefault(chat_id, Chat())
        before, chat.pulse = chat.pulse, observe(chat.pulse, view, time.time())
        chat.view, chat.fingerprint = view, view.fingerprint
        self.heads[chat_id] = view.head
        self._held.add(chat_id)
        self._changed_heads.add(chat_id)
        binding = self._store.bindings.get(chat_id)
        known_prompt = before.prompt_id if before else binding.mirror.prompt_id if binding else None
        if view.prompts and known_prompt != chat.pulse.prompt_id:
            for listener in self.on_prompt:
                listener(chat_id)

    async def _update(self, chat_ids: Collection[str]) -> None:
        # Until threads from a lost store have been looked for, a chat could end up with two.
        if not self._store.facts.get(HAS_ADOPTED):
            return
        for chat_id in dict.fromkeys([*chat_ids, *self._changed_heads, *self._deleted]):
            try:
                await self._update_one(chat_id)
            except Exception as error:
                is_disk = isinstance(error, sqlite3.OperationalError)
                text = (
                    f"The bridge cannot write its own database ({error}): check the disk." if is_disk else repr(error)
                )
                if self.failures.get(chat_id) != text:
                    log.error("Chat %s cannot be mirrored: %s", chat_id, text, exc_info=not is_disk)
                self.failures[chat_id] = text
            else:
                self.failures.pop(chat_id, None)
                self._changed_heads.discard(chat_id)
                self._deleted.discard(chat_id)

    async def _update_one(self, chat_id: str) -> None:
        store, chat = self._store, self._chats.get(chat_id)
        if chat and chat.view and chat.pulse and await self._advance(chat, chat.view, chat.pulse):
            chat.view = None
            self._held.discard(chat_id)
        binding = store.bindings.get(chat_id)
        if binding and not binding.is_unbound:
            if chat_id in self._deleted and not binding.is_chat_deleted:
                await store.end(chat_id, note("deleted", DELETED))
            elif chat_id in self.heads and not (chat and chat.view and self._is_blocked(binding)):
                await store.follow(self.heads[chat_id], is_trusted=chat is None or chat.is_trusted)
        if chat:
            chat.is_trusted = True

    def _is_blocked(self, binding: Binding) -> bool:
        """Prose may be waiting behind a gap, and must go out before an archive."""
        return any(time.time() - since < self._timings.gap_wait for since in binding.mirror.gaps.values())

    async def _advance(self, chat: Chat, view: ChatView, pulse: Pulse) -> bool:
        """True when the view is no longer needed."""
        chat_id = view.head.id
        started_at = await self._source.cursor_started_at() if view.status == "running" else None
        news, now = self._hook_news[chat_id], time.time()
        turn = turn_of(view, pulse, news.last, started_at, now, self._timings)
        turn = add_asking(view, turn, news.answer, now, self._timings)
        binding = self._store.bindings.get(chat_id)
        is_mirrored = self._settings.mirrors(view.head.workspace or (binding.workspace if binding else None))
        if is_mirrored and (binding is None or binding.is_unbound):
            binding = await self._admit(chat, view, turn, pulse, binding)
        is_done = chat.pending_since is None
        receipts: set[str] = set()
        if is_mirrored and binding and not binding.is_unbound:
            chat.is_trusted &= not has_gone_back(view, binding.mirror)  # it was swapped while we were not running
            if (start := window_start(view, binding.mirror)) < view.start:
                wider = await self._source.view(chat_id, start)
                if wider is None:
                    return False
                self._hold(wider)
                if wider.fingerprint != view.fingerprint:
                    return False  # it has changed again, and the next pass has it
                view = wider
            receipts = await take_receipts(self._store, view)
            is_done = await self._mirroring.update(binding, view, turn, receipts, chat.is_trusted)
        elif view.head.is_subagent:
            is_done = await self._subagents.update(view.head, turn, pulse)
        await catch_stray(self._store, view, turn, receipts, self._settings.owner_id)
        if turn != chat.turn:
            chat.turn = turn
            for listener in self.on_turn:
                listener(chat_id)
        return is_done

    async def _admit(
        self, chat: Chat, view: ChatView, turn: Turn, pulse: Pulse, before: Binding | None
    ) -> Binding | None:
        since = chat.pending_since or time.monotonic()
        waited, needs_workspace = time.monotonic() - since, bool(self._settings.projects)
        verdict = rules.admission(view, turn, pulse, before, self._first_start, waited, needs_workspace, self._timings)
        binding = None
        if verdict in ("whole", "recent"):
            mirror = Mirror(0 if verdict == "whole" else rules.backfill_start(view))
            spares_owner = is_long_ended(turn.ended_at, time.time(), self._timings)
            binding = await self._bind(view, before, mirror, spares_owner)
        chat.pending_since = since if verdict == "pending" else None
        return binding

    async def _bind(
        self, view: ChatView, before: Binding | None, mirror: Mirror, spares_owner: bool = False
    ) -> Binding:
        head = view.head
        if not head.name and view.start > mirror.floor:
            view = await self._source.view(head.id, mirror.floor) or view
        prompt = next((bubble.text for bubble in written(view.entries) if bubble.role == "user"), "")
        binding = replace(
            before or Binding(head.id, 0, ""),
            channel_id=self._settings.channel_for(head.workspace),
            title=rules.thread_title(head, prompt),
            workspace=head.workspace,
            is_unbound=False,
            spares_owner=spares_owner,
            is_chat_archived=head.is_archived,
            mirror=mirror,
        )
        return await self._store.bindings.add(binding)
