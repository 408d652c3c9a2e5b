"""The `editor` source: polls Cursor's databases, and listens to its hooks and windows for hints."""

import asyncio
from dataclasses import replace

from bridge.base.live import ChatView, HookEvent, Scan
from bridge.base.model import ChatHead, ToolUse
from bridge.base.worktrees import Worktrees
from bridge.daemon.agents.editor.hook_news import HookHistory
from bridge.daemon.agents.editor.hooks.hook_turns import StoredStatus
from bridge.daemon.agents.editor.late_saves import find_stored_status
from bridge.daemon.agents.editor.poller import Poller
from bridge.daemon.agents.editor.process_list import ProcessList
from bridge.daemon.agents.editor.trouble import ScanHealth
from bridge.daemon.agents.editor.turns import TurnTracker
from bridge.daemon.agents.editor.watcher import Watcher
from bridge.daemon.parts import Parts
from bridge.daemon.protocols import Condition, Deleted, Event, Listed, Snapshot, Source, Tell, Verdict
from bridge.daemon.turn import last_turn, written_bubbles
from bridge.daemon.workers import Workers

TIDY_SECONDS = 60


class EditorSource(Source):
    """The chats that run in Cursor's own windows."""

    def __init__(self, parts: Parts) -> None:
        self._parts, self._disk = parts, parts.disk
        self._hook_history, self._processes = HookHistory(), ProcessList()
        self._turns = TurnTracker(parts, self._hook_history)
        self._poller = Poller(parts.settings.sync.poll_interval)
        self._watcher = Watcher(parts.disk, self._poller.wake, parts.settings.sync.poll_interval)
        self._health = ScanHealth(parts, self._poller)
        self._reading = asyncio.Lock()  # so that snapshots leave in the order in which they were read
        self._hints: set[str] = set()
        self._open_tabs: dict[str, str | None] = {}  # with each window's workspace
        self._placed_by_tab: dict[str, str] = {}  # the workspaces of chats that had none on disk
        self._tidied_at = 0.0
        # Apart from the poll, so that a window that hangs holds up no chat.
        self._tab_checks = Workers("A look", self._look_at_tabs, parts.timings.retry_first, parts.timings.retry_max)
        parts.hooks.on_event.append(self._on_hook_event)
        parts.hooks.status_readers.append(self._read_stored_status)

    async def run(self, emit: Tell) -> None:
        async def poll(is_timed: bool) -> None:
            events = await self._scan(is_timed)
            self._watch_running_turns()
            await emit(events)

        async with asyncio.TaskGroup() as group:
            group.create_task(self._poller.run(poll))
            group.create_task(self._watcher.run())

    async def close(self) -> None:
        await self._tab_checks.close()

    async def read(self, chat_id: str, start: int | None = None) -> Snapshot | None:
        self._disk.make_way()  # a pass may hold the lock
        async with self._reading:
            view = await self._disk.view(chat_id, start)
            if view is None:
                return None
            snapshot = await self._make_snapshot(view, await self._find_cursor_start([view]))
            self._watch_running_turns()
            return snapshot

    def hint(self, chat_id: str) -> None:
        self._hints.add(chat_id)

    def find_condition(self) -> Condition:
        return replace(self._health.find_condition(), path=str(self._disk.user_dir()), unsaved_chats=self._open_tabs)

    def find_verdict(self, chat_id: str, prompt: str, since: float) -> Verdict | None:
        return self._hook_history[chat_id].find_verdict(prompt, since)

    async def has_moved_past(self, view: ChatView, call: ToolUse) -> bool:
        """Return whether a hook or a later bubble shows that a call which seems to wait was settled at the desk."""
        asked_at = next(bubble.created_at for bubble in written_bubbles(last_turn(view)) if call in bubble.tools)
        since = max(asked_at or 0, self._parts.clock.now() - self._parts.timings.gap_wait)
        if await self._disk.has_bubble_beyond(view, since):
            return True
        return call.ask is not None and self._parts.hooks.has_run(view.head.id, call.ask.text, since)

    async def _scan(self, is_timed: bool) -> list[Event]:
        """Make one pass, and return its events. A timed one also looks at the turns that time alone can change."""
        async with self._reading:
            self._parts.sleep.check()
            hints, self._hints = self._hints, set()
            followed = self._parts.known.list_followed().items()
            follow = {chat_id: self._turns.find_fingerprint(chat_id) or stored for chat_id, stored in followed}
            scan = await self._disk.scan(follow, hints, is_timed)
            self._health.record_scan(scan)
            if is_timed:
                self._tidy()
            return await self._list_events(scan, is_timed) if scan.health == "ok" else []

    async def _list_events(self, scan: Scan, is_timed: bool) -> list[Event]:
        started_at = await self._find_cursor_start(list(scan.views))
        is_trusted = not scan.was_replaced
        events: list[Event] = []
        for listed in scan.heads:
            head = await self._place_by_tab(listed)
            self._turns.record_head(head)
            events.append(Listed(head, is_trusted))
        events += [replace(await self._make_snapshot(view, started_at), is_trusted=is_trusted) for view in scan.views]
        for chat_id in scan.deleted:
            self._turns.forget(chat_id)
            events.append(Deleted(chat_id))
        if is_timed:
            events += self._turns.find_changed_by_time(started_at)
        return events

    def _watch_running_turns(self) -> None:
        if self._turns.has_running_turn() and self._health.find_condition().is_current:
            self._watcher.expect_writes()

    async def _make_snapshot(self, view: ChatView, cursor_started_at: float | None) -> Snapshot:
        return self._turns.record_view(replace(view, head=await self._place_by_tab(view.head)), cursor_started_at)

    async def _place_by_tab(self, head: ChatHead) -> ChatHead:
        """Fill in a head's workspace from the window that shows it, since Cursor can save that a minute late."""
        workspace = self._open_tabs.get(head.id) or self._placed_by_tab.pop(head.id, None)
        if head.workspace or not workspace:
            return head
        self._placed_by_tab[head.id] = workspace
        worktree = None if head.worktree and head.worktree.is_guess else head.worktree
        return await asyncio.to_thread(Worktrees().place, replace(head, workspace=workspace, worktree=worktree))

    async def _find_cursor_start(self, views: list[ChatView]) -> float | None:
        """Return when Cursor was started. The process list is read only while a turn is flagged as running."""
        is_needed = any(view.status == "running" for view in views) or self._turns.has_run_flag()
        return await self._processes.find_cursor_start() if is_needed else None

    def _on_hook_event(self, event: HookEvent) -> None:
        self._hook_history.record(event)
        self.hint(event.chat_id)
        self._watcher.expect_writes()
        self._poller.wake()

    async def _read_stored_status(self, stop: HookEvent) -> StoredStatus | None:
        view = await self._disk.view(stop.chat_id)
        return find_stored_status(view, self._hook_history[stop.chat_id]) if view else None

    def _tidy(self) -> None:
        self._tab_checks.wake("open tabs")
        if (now := self._parts.clock.now()) - self._tidied_at > TIDY_SECONDS:
            self._tidied_at = now
            self._hook_history.forget_old(now)

    async def _look_at_tabs(self, _: str) -> None:
        open_tabs = await self._parts.companion.selected_chats()
        # A chat that leaves this list has only lost its tab.
        self._hints |= open_tabs.keys() - self._open_tabs.keys()
        self._open_tabs = open_tabs
